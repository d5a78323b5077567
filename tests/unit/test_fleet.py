"""Many groups at once: batches, trials, and failures that stay with their group."""

import asyncio

from slurmhelper.config.settings import Settings
from slurmhelper.daemon.calls import Calls
from slurmhelper.daemon.fleet.fleet import Fleet
from slurmhelper.daemon.fleet.sightings import Listing
from slurmhelper.daemon.fleet.work import Work
from slurmhelper.lifecycle.observation import Allocation, NodeView
from slurmhelper.providers.contract import Created, Instance, Provider, Status

BOOTING = NodeView("ALLOCATED", frozenset({"CLOUD", "POWERING_UP"}))


def asked_for(job_sizes, batch_size=500, facts=None, now=1000):
    """A fleet whose every node Slurm is powering up, and the work that it decides on."""
    shape = {"cpus": 1, "memory": "1G", "max_dynamic_node_count": sum(job_sizes)}
    providers = {"p": {"type": "local", "batch_size": batch_size}}
    settings = Settings.model_validate(
        {"cluster": "c", "providers": providers, "nodesets": {"n": shape}}
    )
    fleet = Fleet(settings, [], facts or {}, now)
    fleet.see_listing("p", Listing(fleet.sightings.ticket(), now), now)
    fleet.see_nodes(dict.fromkeys(fleet.roster.owners, BOOTING))
    names = iter(fleet.roster.owners)
    jobs = enumerate(job_sizes, 1)
    fleet.see_jobs(
        [Allocation(j, False, tuple(next(names) for _ in range(n))) for j, n in jobs], now
    )
    list(fleet.round(work := Work(), now))
    return fleet, list(work.batches(settings.providers))


def test_a_large_array_is_batched_across_its_jobs():
    _, batches = asked_for([1] * 1200)
    assert [len(batch.items) for batch in batches] == [500, 500, 200]


def test_a_job_is_split_between_batches_only_if_it_is_larger_than_one():
    _, batches = asked_for([3, 3, 1, 6], batch_size=4)
    jobs = [[record.jobs[0] for record, _ in batch.items] for batch in batches]
    assert jobs == [[1, 1, 1], [2, 2, 2, 3], [4, 4, 4, 4], [4, 4]]


def test_an_open_breaker_lets_one_jobs_nodes_try():
    facts = {"health": {"n": {"failures": 3, "trips": 1, "until": 999}}}
    _, (batch,) = asked_for([2, 1, 1], facts=facts)
    assert [record.group.name for record, _ in batch.items] == ["n-0", "n-1"]


def test_a_group_at_rest_is_not_decided_again():
    fleet, _ = asked_for([1])
    fleet.call_began(["n-0"])
    list(fleet.round(Work(), 1002))
    fleet.see_nodes({"n-0": BOOTING})
    assert list(fleet.round(Work(), 1003)) == []


async def test_a_call_that_raises_costs_only_its_own_groups():
    class Brittle(Provider):
        async def create(self, nodeset, orders):
            if orders[0].nodes == ("n-0",):
                raise ZeroDivisionError("a bug in the provider")
            return Created([Instance("i", orders[0].nodes[0], nodeset, Status.RUNNING)])

        async def delete(self, instances):
            pass

        async def list(self):
            return []

    fleet, batches = asked_for([1, 1], batch_size=1)
    calls = Calls(fleet, lambda: None)
    calls.use({"p": Brittle("p", fleet.settings.providers["p"], fleet.settings)})
    for batch in batches:
        calls.start(batch)
    while fleet.sightings.calling:
        await asyncio.sleep(0)
    await calls.close()
    broken, fine = fleet.roster.of("n-0"), fleet.roster.of("n-1")
    assert (broken.fault.passing, fine.instance_id("n-1")) == (True, "i")
    assert "a bug in the provider" in broken.fault.message
