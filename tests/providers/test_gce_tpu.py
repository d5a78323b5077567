"""The `gce` provider on the Cloud TPU API, against a stand-in that Google's description checks."""

import pytest

from slurmhelper.providers.conformance import Conformance, create, orders_for
from slurmhelper.providers.contract import ProviderError, Status
from tests.harness.cluster import TPU, dynamic
from tests.providers.platforms.google import ZONES, fixture_of
from tests.providers.platforms.hosts import lab_on, run_a_job_and_idle_out
from tests.providers.platforms.tpu import CloudTpu

pytestmark = pytest.mark.emulators


platform = fixture_of(CloudTpu)


class TestConformance(Conformance):
    pass


async def one_slice(platform, **options):
    provider = platform.provider(**options)
    made = await create(provider, orders_for(provider, 1))
    return provider, platform.slices[made[0].id]


async def test_each_host_has_the_address_of_its_worker(platform):
    platform.full = {ZONES[0]}
    provider, tpu = await one_slice(platform, provisioning="spot")
    assert tpu["schedulingConfig"]["spot"]
    tpu["networkEndpoints"] = [{"ipAddress": "10.0.0.9"}, {"ipAddress": "10.0.0.2"}]
    hosts = [(each.node, each.address) for each in await provider.list()]
    assert hosts == [("work-0", "10.0.0.9"), ("work-1", "10.0.0.2")]


@pytest.mark.parametrize(
    ("change", "status", "preemption"),
    [
        ({"state": "PREEMPTED"}, Status.STOPPED, "delete"),
        ({"state": "TERMINATED"}, Status.FAILED, None),
        ({"state": "UNKNOWN"}, Status.FAILED, None),
        ({"state": "CREATING", "networkEndpoints": []}, Status.STARTING, None),
        ({"health": "UNHEALTHY_MAINTENANCE"}, Status.REPAIRING, None),
        ({"state": "HIDDEN"}, Status.UNKNOWN, None),
    ],
)
async def test_every_host_shares_the_state_of_its_slice(platform, change, status, preemption):
    provider, tpu = await one_slice(platform)
    tpu.update(change)
    assert [(e.status, e.preemption) for e in await provider.list()] == [(status, preemption)] * 2


async def test_an_unreachable_location_fails_the_listing(platform):
    platform.unreachable = [ZONES[0]]
    with pytest.raises(ProviderError, match="cannot reach"):
        await platform.provider().list()


def test_a_job_runs_on_a_slice_that_is_deleted_when_it_ends(platform, lab):
    cluster = lab_on(lab, platform, dynamic(TPU, 2))
    run_a_job_and_idle_out(cluster, platform, ["work-0", "work-1"])


async def test_a_zone_that_is_named_twice_lists_its_slices_once(platform):
    provider = platform.provider(zones=["us-central1-a"] * 2)
    made = await create(provider, orders_for(provider, 1))
    assert len(await provider.list()) == len(made)


async def test_hosts_get_the_sites_account_or_else_a_token_that_can_only_write_logs(platform):
    _, tpu = await one_slice(platform)
    scopes = {each.rpartition("/")[2] for each in tpu["serviceAccount"]["scope"]}
    assert scopes == {"logging.write", "monitoring.write"}

    email = "training@project.iam.gserviceaccount.com"
    _, tpu = await one_slice(platform, tpu=platform.options()["tpu"] | {"service_account": email})
    assert tpu["serviceAccount"] == {"email": email}
