"""Budgets, charges, comments and booting ahead, together and under random faults."""

from collections import Counter

import pytest

from slurmhelper.controller import account_stops
from slurmhelper.cost import chargeback
from slurmhelper.waiting import comments
from tests.simulation.audit import Violation
from tests.simulation.job_audit import LIMITED
from tests.simulation.job_world import AMPLE, JobWorld

pytestmark = pytest.mark.simulation


@pytest.mark.long
def test_the_invariants_hold_with_every_feature_on():
    seen = Counter()
    for seed in range(3):
        with JobWorld(seed) as world:
            world.run(10_000)
        seen += world.audit.seen
    assert seen.keys() >= {"commented", "given back", "dependent started"}


def stop_an_account_and_raise_its_budget(world):
    world.wait(60)
    running = world.submit("gpu", 2, 250, account=LIMITED)
    timed = world.submit("cpu", 4, 10, account=LIMITED, begin=int(world.wall() + 250))
    dependent = world.submit("npu", 2, 10, account=LIMITED, after=running, admin_comment="theirs")
    world.until(lambda: world.audit.stop_is_due, 200)
    created = world.cloud.created
    late = world.submit("cpu", 2, 10, account=LIMITED)
    others = [world.submit(nodeset, 1, 20, account="other") for nodeset in ("cpu", "gpu")]
    world.wait(200)
    assert {job.state for job in (running, *others)} == {"COMPLETED"}
    assert {job.state for job in (timed, dependent, late)} == {"PENDING"}
    assert world.cloud.created == created
    assert "budget of the account limited is used up" in timed.admin_comment
    assert world.audit.bill()[running.id] == pytest.approx(500, abs=4)

    world.set_budget(AMPLE)
    world.until(lambda: not world.audit.unsettled(), 400, world.audit.unsettled)
    assert [job.admin_comment for job in (timed, dependent, late)] == ["", "theirs", ""]


def test_a_stopped_account_gets_no_instance_and_then_its_jobs_back_as_they_were():
    with JobWorld(0) as world:
        stop_an_account_and_raise_its_budget(world)


def test_nodes_boot_just_before_a_begin_time_and_a_reservation():
    with JobWorld(0) as world:
        due, wanted = world.now + 250, {"cpu-3", "gpu-1"}
        world.submit("cpu", 4, 10, account="other", begin=int(world.wall() + 250))
        world.slurm.reservations["class"] = ("gpu-1",), due, due + 100
        world.wait(100)
        assert world.answering().isdisjoint(wanted)
        world.until(lambda: all("POWERED_DOWN" not in world.slurm.nodes[n].flags for n in wanted))
        assert world.now < due - 1


def never_defer(patch):
    patch.setattr(account_stops, "update_for", lambda *_, **__: ())


def defer_everyone(patch):
    def any_stop(state, *_):
        return next(iter(state.account_budgets.stops.values()), None)

    patch.setattr(account_stops, "stop_of", any_stop)


def charge_whole_nodes(patch):
    patch.setattr(chargeback, "share", lambda *_: 1)


def charge_nothing(patch):
    patch.setattr(chargeback, "share", lambda *_: 0)


def overwrite_comments(patch):
    real = comments.with_sentence
    patch.setattr(comments, "with_sentence", lambda _, sentence: real("", sentence))


@pytest.mark.parametrize(
    ("sabotage", "complaint"),
    [
        (never_defer, "of a stopped account got nodes"),
        (defer_everyone, "deferred within its budget"),
        (charge_whole_nodes, "paid .* and held"),
        (charge_nothing, "of a stopped account got nodes"),
        (overwrite_comments, "lost the site's comment"),
    ],
)
def test_the_audit_catches_a_feature_that_is_broken_on_purpose(monkeypatch, sabotage, complaint):
    sabotage(monkeypatch)
    with JobWorld(0) as world, pytest.raises(Violation, match=complaint):
        stop_an_account_and_raise_its_budget(world)
