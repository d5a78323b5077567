"""Whatever a record or a listing says, a job that runs keeps its instance."""

from dataclasses import replace

import pytest

from slurmhelper.lifecycle.decide import decide
from slurmhelper.model.phases import (
    Deleting,
    Failed,
    Preparing,
    Serving,
    Stopping,
    UnderRepair,
    Unprovisioned,
)
from slurmhelper.model.record import Action, Request
from slurmhelper.model.states import Cause, State
from tests.harness.decisions import (
    INSTANCE,
    NODE,
    RUNNING,
    WAITING,
    call,
    orders,
    record,
    seeing,
)


def test_a_node_with_only_a_suspended_job_is_busy():
    asked = record(Serving(), request=Request(Action.DELETE))
    seen = seeing("IDLE+DRAIN", (INSTANCE,), reason="slurmhelper: delete", jobs=RUNNING)
    assert decide(asked, seen).record.state is State.ACTIVE


def test_a_job_that_starts_on_a_boot_that_was_given_up_may_finish():
    given_up = record(Failed(), cause=Cause.BOOT_TIMEOUT)
    decision = decide(given_up, seeing("MIXED", (INSTANCE,), jobs=RUNNING))
    assert (orders(decision), call(decision)) == (["drain"], None)


@pytest.mark.parametrize(
    "state", [Failed(), Stopping(), Stopping(True), UnderRepair(), Deleting(), Deleting(True)]
)
def test_a_stale_record_does_nothing_to_a_running_job_and_adopts_its_instance(state):
    early = decide(record(state), seeing("MIXED", None, jobs=RUNNING, listed_at=0))
    assert (orders(early), call(early)) == ([], None)
    newer = (replace(INSTANCE, id="i-2"),)
    later = decide(early.record, seeing("MIXED", newer, jobs=RUNNING))
    assert (later.record.state, later.record.instance_id("n")) == (State.ACTIVE, "i-2")
    assert (orders(later), call(later)) == ([], None)


def test_an_instance_under_a_running_job_is_no_orphan_whatever_the_power_state():
    seen = seeing("MIXED+POWERED_DOWN", (INSTANCE,), jobs=RUNNING)
    assert call(decide(record(Unprovisioned()), seen)) is None


@pytest.mark.parametrize(("runs", "sent"), [("7", []), ("6", ["drain"])])
def test_a_node_that_seems_to_boot_is_drained_only_if_its_job_is_not_the_one_that_runs(runs, sent):
    seen = seeing("MIXED+POWERING_UP", (INSTANCE,), jobs=WAITING)
    nodes = {"n": replace(seen.nodes["n"], forgotten_jobs=frozenset({runs}))}
    decision = decide(record(Serving()), replace(seen, nodes=nodes))
    assert (orders(decision), call(decision)) == (sent, None)


def test_a_drain_that_slurmctld_has_lost_is_not_put_back_under_a_running_job():
    drained = seeing("MIXED+DRAIN", (INSTANCE,), reason="bad dimm", jobs=RUNNING)
    lost = seeing("MIXED+POWERED_DOWN", (INSTANCE,), jobs=RUNNING)
    decision = decide(decide(record(Serving()), drained).record, lost)
    assert (orders(decision), len(decision.record.holds)) == ([], 1)


def test_a_stale_record_spares_a_running_job_under_an_embargo_and_under_a_reused_id():
    preparing = record(Preparing(), replace(NODE, static=True), claim=None)
    assert orders(decide(preparing, seeing("MIXED", None, jobs=RUNNING, embargo="wait"))) == []
    decision = decide(record(Deleting(True)), seeing("MIXED", (INSTANCE,), jobs=RUNNING))
    assert (orders(decision), call(decision)) == (["drain"], None)


@pytest.mark.parametrize(
    ("phase", "state"),
    [(Deleting(True), "MIXED"), (Deleting(), "MIXED+POWERING_UP+NOT_RESPONDING")],
)
def test_neither_an_empty_listing_nor_a_power_up_lets_a_stale_deletion_end_a_job(phase, state):
    decision = decide(record(phase), seeing(state, (), jobs=RUNNING))
    assert ("down" in orders(decision), call(decision)) == (False, None)
