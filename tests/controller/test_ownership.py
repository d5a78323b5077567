"""Only what is shown to be this installation's is deleted."""

from dataclasses import replace

import pytest

from slurmhelper.api import orphans
from slurmhelper.controller.changes import Stored
from slurmhelper.controller.inputs import (
    CallsEnded,
    Decide,
    Listing,
    NodeAction,
    SetManaged,
    SettleOrphans,
    SlurmReading,
)
from slurmhelper.errors import Failure
from slurmhelper.lifecycle.outcome import Outcome
from slurmhelper.model.effects import NodeState
from slurmhelper.model.instance import Call, Fault, FaultKind, Instance, Status
from slurmhelper.model.jobs import Allocation
from slurmhelper.model.nodes import Inspection, node_view
from slurmhelper.model.phases import Serving, Stopped
from slurmhelper.model.record import Action, Claim, Host, Record
from slurmhelper.model.states import Cause, State
from tests.harness.driver import OFF, UP, Driver, settings

BOOTING = node_view("ALLOCATED+CLOUD+POWERING_UP", "")
BUSY = node_view("ALLOCATED+CLOUD", "")
JOB = [Allocation(7, True, ("n-0",))]


def instance(id="i", owner="theirs", node="n-0", status=Status.RUNNING, **fields):
    return Instance(id, node, "n", status, installation=owner, **fields)


class Cluster(Driver):
    def __init__(self, *, recorded=None, fixed=False, **keys):
        chosen = settings(1, price={"compute": 3, "disks": 0.5}, **keys)
        claim = Claim("t", hosts=(Host("n-0", recorded),))
        records = [Record(chosen.groups[0], Serving(), 0, claim=claim, generation=1)]
        super().__init__(chosen, Stored(records if recorded else []))
        self.fixed, self.now, self.events = fixed, 1000, []

    def turn(self, view, *instances, jobs=(), slurmd=None):
        self.now += 100
        listing = Listing.of("p", next(self.tickets), self.now, instances)
        listing = replace(listing, installation="ours", fixed_machines=self.fixed)
        reading = SlurmReading({"n-0": view}, jobs, inspections={"n-0": slurmd} if slurmd else {})
        changes, effects = self.give(listing, reading, Decide(), now=self.now)
        self.events += (each.type for each in changes.events)
        self.deleted = [i.id for c in effects.calls if c.call is Call.DELETE for i in c.instances]
        return effects

    def answer(self, *outcome):
        self.give(CallsEnded(next(self.tickets), {"n-0": Outcome(*outcome)}), now=self.now)

    @property
    def record(self):
        return self.state.groups.records["n-0"]

    @property
    def orphans(self):
        return [each.instance_id for each in orphans.views(self.state)]


@pytest.mark.parametrize("owner", ["theirs", ""])
@pytest.mark.parametrize("node", ["n-0", "unknown-9"])
def test_anothers_instance_is_reported_once_with_its_cost_and_only_our_leak_goes(owner, node):
    cluster, theirs = Cluster(), instance("theirs", owner, node)
    for _ in range(5):
        assert not cluster.turn(OFF, theirs).calls
    assert cluster.events.count("cluster.orphans_found") == 1
    assert [each.cost_per_hour for each in orphans.views(cluster.state)] == [3.5]
    cluster.turn(OFF, replace(theirs, status=Status.STOPPED), instance("leak", "ours"))
    assert cluster.deleted == ["leak"]
    assert [each.cost_per_hour for each in orphans.views(cluster.state)] == [0.5]


def test_a_node_gets_its_own_instance_beside_anothers_of_the_same_name():
    cluster = Cluster()
    cluster.turn(OFF, instance())
    waiting = [replace(JOB[0], started=False)]
    assert [each.call for each in cluster.turn(BOOTING, instance(), jobs=waiting).calls] == [
        "create"
    ]
    cluster.answer(Call.CREATE, (own := instance("own", "ours"),))
    for view in (UP, UP, OFF):
        cluster.turn(view, instance(), own, slurmd=Inspection(True))
    assert (cluster.deleted, cluster.orphans) == (["own"], ["i"])


def test_an_earlier_releases_instance_is_ours_because_its_record_names_it():
    cluster, listed = Cluster(recorded="old"), (instance("old", ""), instance("other", ""))
    cluster.turn(UP, *listed)
    assert (cluster.record.state, cluster.orphans) == (State.ACTIVE, ["other"])
    cluster.turn(OFF, *listed)
    assert cluster.deleted == ["old"]


@pytest.mark.parametrize(
    ("slurmd", "listed", "adopted"),
    [
        (Inspection(True), [instance("a", "")], "a"),
        (Inspection(True), [instance("a")], "a"),
        (Inspection(False), [instance("a")], None),
        (Inspection(True), [instance("a"), instance("b")], None),
        (Inspection(True, instance_id="b"), [instance("a"), instance("b")], "b"),
        (Inspection(True, instance_id="b"), [instance("a")], None),
        (Inspection(True, address="10.0.0.2"), [instance("a", address="10.0.0.1")], None),
        (
            Inspection(True, address="10.0.0.2"),
            [instance("a", address="10.0.0.1"), instance("b", address="10.0.0.2")],
            "b",
        ),
    ],
)
def test_with_everything_lost_a_slurmd_shows_which_instance_is_ours(slurmd, listed, adopted):
    cluster = Cluster()
    for _ in range(3):  # Nothing is decided before the slurmd has been looked at.
        assert not cluster.turn(UP, *listed).updates
    cluster.turn(UP, *listed, slurmd=slurmd)
    assert cluster.record.instance_id("n-0") == adopted
    assert cluster.orphans == [each.id for each in listed if each.id != adopted]


def test_a_listing_that_misses_our_instance_does_not_make_anothers_ours():
    cluster, theirs = Cluster(recorded="own"), instance("theirs", "")
    cluster.turn(BUSY, instance("own", ""), theirs, jobs=JOB)
    cluster.turn(BUSY, theirs, jobs=JOB, slurmd=Inspection(True))
    assert (cluster.record.instance_id("n-0"), cluster.orphans) == ("own", ["theirs"])


def test_without_labels_what_appears_during_an_unanswered_creation_is_ours():
    cluster, before, late = Cluster(), instance("before", ""), instance("late", "")
    cluster.turn(OFF, before)
    cluster.turn(BOOTING, before, jobs=[replace(JOB[0], started=False)])
    cluster.answer(Call.CREATE, (), Fault(FaultKind.TRANSIENT, "no answer"))
    deleted = []
    for _ in range(3):
        cluster.turn(node_view("IDLE+CLOUD+POWERED_DOWN+DRAIN", "slurmhelper: x"), before, late)
        deleted += cluster.deleted
    assert (deleted, cluster.orphans) == (["late"], ["before"])


def test_an_adopted_orphan_is_treated_as_ours():
    cluster = Cluster()
    listed = instance("kept", status=Status.STOPPED, held=True), instance("spare", node="x-1")
    cluster.turn(OFF, *listed)
    with pytest.raises(Failure, match="changed meanwhile"):
        cluster.give(SettleOrphans({("n-0", "gone")}, delete=False))
    cluster.give(SettleOrphans({("n-0", "kept"), ("x-1", "spare")}, delete=False))
    cluster.turn(OFF, *listed)
    assert (cluster.record.state, cluster.orphans) == (State.SUSPENDED, [])


def test_an_orphan_that_may_run_our_job_is_not_deleted():
    cluster = Cluster()
    cluster.turn(BUSY, instance("a"), instance("b"), jobs=JOB, slurmd=Inspection(True))
    with pytest.raises(Failure, match="a job may be running"):
        cluster.give(SettleOrphans({("n-0", "a")}, delete=True))


def test_a_server_that_someone_has_switched_on_is_kept_from_jobs_and_left_on():
    cluster, server = Cluster(fixed=True), instance("n-0", "")
    effects = cluster.turn(OFF, server)
    assert ([each.state for each in effects.updates], effects.calls) == ([NodeState.DRAIN], [])
    drained = node_view("IDLE+CLOUD+DRAIN", effects.updates[0].reason)
    for _ in range(3):  # Its slurmd registers.
        assert not cluster.turn(drained, server, slurmd=Inspection(True)).calls
    off = node_view("IDLE+CLOUD+POWERED_DOWN+DRAIN", drained.reason)
    assert [each.state for each in cluster.turn(off).updates] == [NodeState.IDLE]


def test_a_stopped_server_that_someone_switches_on_is_not_stopped_again():
    cluster, server = Cluster(recorded="n-0", fixed=True), instance("n-0", "ours", held=True)
    cluster.state.amend(replace(cluster.record, phase=Stopped(), cause=Cause.OPERATOR))
    for _ in range(20):
        assert not cluster.turn(node_view("IDLE+CLOUD+POWERED_DOWN+DRAIN", "x"), server).calls


def test_a_stopped_instance_that_is_newer_than_a_restored_store_keeps_its_disks():
    cluster = Cluster(recorded="old")
    newer = instance("newer", "ours", status=Status.STOPPED, held=True)
    for _ in range(3):
        assert not cluster.turn(node_view("IDLE+CLOUD+POWERED_DOWN+DRAIN", "x"), newer).calls
    assert (cluster.record.state, cluster.record.instance_id("n-0")) == (State.SUSPENDED, "newer")


@pytest.mark.parametrize("held", [True, False])
def test_an_instance_that_a_person_stops_on_the_platform_outlasts_the_idle_timeout(held):
    cluster, deleted = Cluster(recorded="own", idle_timeout=300), []
    cluster.turn(UP, instance("own", "ours"))
    stopped, view = instance("own", "ours", status=Status.STOPPED, held=held), UP
    for _ in range(10):
        for update in cluster.turn(view, stopped).updates:
            view = node_view("IDLE+CLOUD+POWERED_DOWN+DRAIN", update.reason or view.reason)
        deleted += cluster.deleted
    assert (cluster.record.state is State.SUSPENDED, not deleted) == (held, held)


def test_a_degraded_server_is_drained_and_fails_only_once_its_job_has_ended():
    cluster, server = Cluster(recorded="n-0"), instance("n-0", "ours", degraded="a lost supply")
    (update,) = cluster.turn(BUSY, server, jobs=JOB).updates
    assert update.state is NodeState.DRAIN
    effects = cluster.turn(node_view("ALLOCATED+CLOUD+DRAIN", update.reason), server, jobs=JOB)
    assert (effects.updates, effects.calls, cluster.record.state) == ([], [], State.ACTIVE)
    cluster.turn(node_view("IDLE+CLOUD+DRAIN", update.reason), server)
    assert cluster.record.state is State.FAILED


@pytest.mark.parametrize("status", list(Status))
@pytest.mark.parametrize("view", [UP, OFF, BOOTING, node_view("DOWN+CLOUD", "Not responding")])
def test_no_provider_is_called_for_an_unmanaged_node(view, status):
    cluster = Cluster(recorded="own")
    cluster.give(SetManaged(["n-0"], on=False))
    listed = instance("own", "ours", status=status), instance("second", "ours")
    for _ in range(3):
        assert not cluster.turn(view, *listed).calls
    with pytest.raises(Failure, match="node manage"):
        cluster.give(NodeAction(Action.DELETE, ["n-0"], True, {"p": set(Call)}))


def test_a_drain_on_an_unmanaged_node_outlasts_a_power_down_that_was_pending():
    cluster, own = Cluster(recorded="own"), instance("own", "ours")
    cluster.give(SetManaged(["n-0"], on=False))
    cluster.turn(node_view("ALLOCATED+CLOUD+DRAIN+POWER_DOWN", "firmware"), own, jobs=JOB)
    updates = cluster.turn(node_view("IDLE+CLOUD+POWERING_DOWN", ""), own).updates
    assert [(each.state, each.reason) for each in updates] == [(NodeState.DRAIN, "firmware")]
