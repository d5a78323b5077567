"""Many groups at once: batches, trials, listings, and failures that stay with their group."""

import pytest

from slurmhelper.controller import decisions
from slurmhelper.controller.changes import Stored
from slurmhelper.controller.inputs import Decide, NodeAction, SetLeaving, SlurmReading, Tick
from slurmhelper.errors import Failure
from slurmhelper.model.facts import BootHealth, Facts
from slurmhelper.model.instance import Call
from slurmhelper.model.jobs import Allocation
from slurmhelper.model.nodes import NodeView
from slurmhelper.model.record import Action, Condition
from slurmhelper.model.states import Cause
from slurmhelper.model.timestamps import timestamp
from tests.harness.driver import OFF, UP, Driver, settings

BOOTING = NodeView("ALLOCATED", frozenset({"CLOUD", "POWERING_UP"}))


def asked_for(job_sizes, batch_size=500, stored=None):
    """A cluster whose every node Slurm is powering up, and the calls that it decides on."""
    driver = Driver(settings(sum(job_sizes), batch_size), stored)
    names, sizes = iter(driver.state.groups.owners), enumerate(job_sizes, 1)
    jobs = [Allocation(job, False, tuple(next(names) for _ in range(n))) for job, n in sizes]
    _, effects = driver.give(driver.listing(), driver.reading(BOOTING, jobs), Decide())
    return driver, list(effects.batches(driver.state.settings.providers))


def called(batches):
    return [item.group.name for batch in batches for item in batch.items]


def serving(count, **keys):
    driver = Driver(settings(count, **keys))
    driver.give(driver.listing(*driver.state.groups.owners), driver.reading(UP), Decide())
    return driver


def types(changes):
    return [event.type for event in changes.events]


def test_a_large_array_is_batched_across_its_jobs():
    _, batches = asked_for([1] * 1200)
    assert [len(batch.items) for batch in batches] == [500, 500, 200]


def test_a_job_is_split_between_batches_only_if_it_is_larger_than_one():
    _, batches = asked_for([3, 3, 1, 6], batch_size=4)
    jobs = [[item.claim.jobs[0] for item in batch.items] for batch in batches]
    assert jobs == [[1, 1, 1], [2, 2, 2, 3], [4, 4, 4, 4], [4, 4]]


def test_an_open_breaker_lets_one_jobs_nodes_try():
    facts = Facts(health={"n": BootHealth(failures=3, trips=1, until=999)})
    assert called(asked_for([2, 1, 1], stored=Stored(facts=facts))[1]) == ["n-0", "n-1"]


def test_a_group_at_rest_is_not_decided_again(monkeypatch):
    driver = serving(1)
    monkeypatch.setattr(decisions, "decide", None)
    driver.give(driver.listing("n-0"), driver.reading(UP), Decide(), now=2000)
    assert not driver.state.errors


def test_an_exception_stops_only_its_own_group_until_it_passes(monkeypatch):
    real = decisions.decide
    with monkeypatch.context() as patch:
        patch.setattr(
            decisions, "decide", lambda r, seen: real(r, seen) if r.group.name != "n-0" else 1 / 0
        )
        driver, batches = asked_for([1, 1])
    assert called(batches) == ["n-1"]
    assert "ZeroDivisionError" in str(driver.state.unavailable["n-0"])
    changes, effects = driver.give(Decide(), now=1010)
    assert [each.group.name for each in effects.calls] == ["n-0"]
    assert "node.available" in types(changes)
    assert not driver.state.errors


def test_a_damaged_record_stops_its_group_until_an_operator_gives_it_up():
    driver = Driver(settings(2), Stored(damaged={"n-0": "cut short"}))
    changes, effects = driver.give(driver.listing("n-0", "n-1"), driver.reading(OFF), Decide())
    assert [each.group.name for each in effects.calls] == ["n-1"]
    assert "n-0" not in changes.records
    assert driver.state.unavailable["n-0"].condition is Condition.ERROR
    with pytest.raises(Failure, match="node resume"):
        driver.give(NodeAction(Action.DELETE, ["n-0"], False, {"p": set(Call)}))
    changes, _ = driver.give(
        NodeAction(Action.RESUME, ["n-0"], False, {}), driver.reading(UP), Decide()
    )
    assert changes.records["n-0"].instance_id("n-0") == "i-n-0"


def test_a_listing_that_lost_the_fleet_is_a_fault_even_if_it_began_before_the_fleet_was_up():
    driver = serving(2)
    early, _ = driver.give(driver.listing(now=999))
    later, _ = driver.give(driver.listing(now=1001), now=1001)
    assert (types(early), types(later)) == ([], ["cluster.provider_error"])


@pytest.mark.parametrize(("id", "swept"), [("i-{}", []), ("other-{}", ["q"])])
def test_another_providers_instance_is_swept_unless_both_list_the_same_one(id, swept):
    driver = serving(1)
    _, effects = driver.give(driver.listing("n-0", provider="q", id=id), Decide())
    assert [each.provider for each in effects.calls] == swept


def test_a_step_of_the_wall_clock_costs_no_money_and_moves_the_times_that_are_shown():
    driver = serving(1, price={"compute": 3600})
    driver.give(Tick(), now=1010, offset=3600)
    driver.give(Tick(), now=1015, offset=3600)
    assert driver.state.costs.meter.spent_by["n"] == pytest.approx(15)
    assert driver.state.entry("n-0").since == timestamp(4600)


def test_the_end_of_a_reservation_goes_by_the_wall_clock():
    driver = serving(1, reservation_end="1970-01-01T01:00:00Z")
    changes, _ = driver.give(Decide(), now=1010, offset=3600)
    assert changes.events[0].data["cause"] is Cause.EXPIRED


def test_an_id_that_the_nodes_own_provider_once_had_does_not_hide_anothers_instance_for_ever():
    driver = Driver(settings(1))
    driver.give(driver.listing("n-0"), driver.listing("n-0", provider="q"), driver.reading(OFF))
    for now, swept in ((1010, []), (9000, ["q"])):
        listings = driver.listing(now=now), driver.listing("n-0", provider="q", now=now)
        _, effects = driver.give(*listings, Decide(), now=now)
        assert [each.provider for each in effects.calls] == swept


def test_a_stop_is_refused_for_a_node_that_slurm_does_not_list():
    driver = serving(1)
    driver.give(SlurmReading({"other": UP}, []))
    with pytest.raises(Failure, match="Slurm does not list it"):
        driver.give(NodeAction(Action.STOP, ["n-0"], False, {"p": set(Call)}))


def test_a_node_that_was_let_go_of_stays_so_while_a_job_begins_on_it():
    driver = Driver(settings(1))
    driver.give(SetLeaving(1, ["n-0"]), driver.listing(), driver.reading(OFF), Decide())
    assert driver.state.entry("n-0") is None
    changes, effects = driver.give(driver.reading(UP, [Allocation(7, False, ("n-0",))]), Decide())
    assert (changes.events, effects.updates) == ([], [])
