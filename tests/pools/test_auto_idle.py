"""`idle_timeout: auto` against five minutes, on made-up streams."""

import random
from datetime import UTC

import pytest

from slurmhelper.config.nodeset import Nodeset
from slurmhelper.controller.inputs import Decide, SlurmReading
from slurmhelper.model.jobs import Allocation
from slurmhelper.model.nodes import NodeView
from slurmhelper.model.pools import AutoMode
from slurmhelper.pools.auto_idle import AutoIdle, Start
from slurmhelper.replay.engine import replay
from slurmhelper.replay.log import LoggedJob
from slurmhelper.store.database import Database
from tests.harness.driver import UP, Driver, settings


def stream(count, gap, widths, seed=1):
    draw, at = random.Random(seed), 0
    arrivals = [at := at + draw.expovariate(1 / gap) for _ in range(count)]
    return [LoggedJob(each, draw.expovariate(1 / 900), draw.choice(widths)) for each in arrivals]


def outcome(jobs, idle_timeout, **keys):
    keys = {"max_dynamic_node_count": 10_000, "idle_timeout": idle_timeout} | keys
    result = replay(jobs, Nodeset(cpus=1, memory="1G", **keys), 180, UTC)
    return result.paid_node_hours - result.used_node_hours, result.cold_starts


def test_it_is_five_minutes_until_it_has_seen_enough():
    jobs = stream(100, 600, [1, 1, 2, 64])
    assert outcome(jobs, "auto") == outcome(jobs, 300)


def test_it_lets_wide_jobs_nodes_go_and_keeps_a_few_for_the_narrow_ones():
    jobs = stream(1500, 600, [1, 1, 1, 2, 2, 64])
    (waste, cold), (usual_waste, usual_cold) = outcome(jobs, "auto"), outcome(jobs, 300)
    assert waste < 0.8 * usual_waste
    assert cold <= usual_cold


@pytest.mark.parametrize("gap", [30, 600, 20_000])
def test_where_nothing_can_be_learned_it_costs_no_more(gap):
    jobs = stream(1500, gap, [1])
    (waste, cold), (usual_waste, usual_cold) = outcome(jobs, "auto"), outcome(jobs, 300)
    assert waste < 1.02 * usual_waste
    assert cold <= usual_cold


@pytest.mark.parametrize("size", [8, 16])
def test_it_has_no_more_cold_starts_where_jobs_queue_for_a_full_nodeset(size):
    jobs, keys = stream(2000, 500, [1, 1, 1, 2, 4, 8]), {"max_dynamic_node_count": size}
    waste, cold = outcome(jobs, "auto", **keys)
    usual_waste, usual_cold = outcome(jobs, 300, **keys)
    assert waste < 1.02 * usual_waste
    assert cold <= usual_cold


@pytest.mark.parametrize(("queued", "saved"), [(0, 5), (30, 1), (900, 0)])
def test_it_claims_no_cold_start_saved_for_a_job_that_waited_for_another(queued, saved):
    rules = Nodeset(cpus=1, memory="1G", idle_timeout="auto")
    auto = AutoIdle(None, rules, 0)
    auto.score.mode, auto.score.allowance, auto.score.price = AutoMode.LEARNED, 1e6, 600
    for at in range(1000, 6000, 1000):  # With five minutes, no node is up for the first.
        auto.see_start(start := Start(at, 1, False, submitted=at - queued))
        auto.see_end(at + 998, 1, start)
    auto.plan(7000, 1, 0, 180)
    assert auto.score.cold_starts_saved == saved


def test_its_bounds_hold():
    jobs = stream(600, 600, [1, 1, 2, 64])
    pinned = outcome(jobs, "auto", min_idle_timeout=60, max_idle_timeout=60)
    assert pinned == pytest.approx(outcome(jobs, 60))


def test_it_falls_back_when_it_costs_more_and_tries_again_later():
    auto = AutoIdle(None, Nodeset(cpus=1, memory="1G", idle_timeout="auto"), 0)
    modes = []
    for number in range(400):
        auto.see_start(start := Start(number * 1000, 1, True, 180))
        auto.see_end(start.at + 200, 1, start)
        auto.see_unused(1500 if number == 150 else 480)  # A boot and five minutes are 480.
        plan = auto.plan(start.at + 200, 1, 0, 180)
        if auto.score.mode is AutoMode.FALLBACK:
            assert plan.deadline(0, 1, 0) == 300
        modes += [auto.score.mode] if [auto.score.mode] != modes[-1:] else []
    assert modes == ["learning", "learned", "fallback", "learned"]


def test_the_daemon_learns_from_its_readings_and_the_store_keeps_that(tmp_path):
    store, chosen = Database(tmp_path / "db", "c", 0), settings(1, idle_timeout="auto")
    driver, busy, events = Driver(chosen), NodeView("MIXED", frozenset({"CLOUD"})), []
    driver.give(driver.listing("n-0"), driver.reading(UP), Decide())
    for job in range(1, 120):
        for view, jobs, now in (
            (busy, [Allocation(job, True, ("n-0",))], 1000 + 60 * job),
            (UP, [], 1055 + 60 * job),
        ):
            reading = SlurmReading({"n-0": view}, jobs, last_busy={"n-0": now})
            changes, _ = driver.give(reading, Decide(), now=now)
            store.commit(changes)
            events += [each.data["mode"] for each in changes.events if "auto" in each.type]
    assert events == ["learned"]
    before = driver.state.pools["n"].timer.auto
    restarted = Driver(chosen, store.load(now, UTC))
    restarted.give(restarted.listing("n-0"), restarted.reading(UP), Decide(), now=now)
    after = restarted.state.pools["n"].timer.auto
    assert after.memory() == before.memory()
    assert after.plan(now, 1, 0, 0).steps
    store.close()
