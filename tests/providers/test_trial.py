"""What `provider test` makes of listings that come after a creation was accepted."""

from dataclasses import replace

import pytest

from slurmhelper.errors import Failure
from slurmhelper.providers import trial
from slurmhelper.providers.contract import Created, Fault, FaultKind, Instance, Provider, Status
from tests.providers.platforms.site import Site

pytestmark = pytest.mark.emulators


MADE = Instance("i-1", "work-0", "work", Status.STARTING)


class Scripted(Provider):
    """Each listing takes a minute, and shows the next of `later` while the instance exists."""

    now, exists, later = 0, False, ()

    async def create(self, nodeset, orders):
        self.exists = True
        return Created([MADE])

    async def delete(self, instances):
        self.exists = False

    async def list(self):
        self.now += 60
        if not self.exists:
            return []
        return [self.later.pop(0) if self.later else MADE]

    async def console_log(self, instance):
        assert self.exists
        return "Kernel panic"


class NeverRegisters:
    waits_for = "slurmd did not register"
    unregistered = ("work-0",)

    async def has_run_a_job(self, addresses):
        return False


@pytest.fixture
def provider(folder, monkeypatch):
    real = Site(folder).provider()
    made = Scripted("it", real.options, real.settings)
    monkeypatch.setattr(trial, "time", type("Clock", (), {"monotonic": lambda: made.now}))
    monkeypatch.setattr(trial, "_PAUSE", 0)
    return made


async def failure_of(provider, said):
    test = trial.Trial(provider, provider.settings.groups[0], said.append, NeverRegisters())
    with pytest.raises(Failure) as caught:
        await test.run()
    assert (provider.exists, test.is_clean) == (False, True)
    return str(caught.value)


async def test_a_wait_for_capacity_is_not_counted_as_a_boot(provider):
    provider.later, said = [replace(MADE, status=Status.QUEUED)] * 100, []
    assert (await failure_of(provider, said)).startswith("slurmd did not register within")
    assert provider.now > 100 * 60 + provider.settings.nodesets["work"].boot_timeout
    assert said[-4:-1] == [
        "Waiting for capacity...",
        "Waiting for slurmd to register...",
        "--- The console of work-0:\nKernel panic\n---",
    ]


async def test_a_late_refusal_is_told_as_that_of_the_creation(provider):
    fault = Fault(FaultKind.NO_CAPACITY, "No valid host")
    provider.later = [MADE, replace(MADE, status=Status.FAILED, fault=fault)]
    assert await failure_of(provider, []) == "create failed (no_capacity): No valid host"
