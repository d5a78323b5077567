import re
from collections import Counter

import pytest

from slurmhelper.daemon.fleet.sightings import Sightings
from slurmhelper.lifecycle import machines, service
from slurmhelper.lifecycle.decision import Draft
from slurmhelper.lifecycle.record import Action
from slurmhelper.store.database import Store
from tests.simulation.audit import LEGAL, Violation
from tests.simulation.world import ADMIN, World

STEPS = 10_000


def test_the_invariants_hold_and_the_run_takes_every_edge():
    edges = Counter()
    legal = {(before, after) for before, targets in LEGAL.items() for after in targets}
    for seed in range(300):
        edges += World(seed).run(STEPS).audit.edges
        if seed >= 40 and edges.keys() == legal:
            break
    assert edges.keys() == legal


def test_a_seed_gives_the_same_run():
    one, other = World(7).run(STEPS), World(7).run(STEPS)
    assert (one.steps, one.audit.edges) == (other.steps, other.audit.edges)


def test_a_hold_that_is_set_and_loses_its_reason_during_a_pause_survives():
    world = World(0)
    world.faulty = False
    fleet, node = world.daemon.fleet, world.slurm.nodes["cpu-0"]
    world.wait(200)
    world.request(fleet.roster.of(node.name), Action.STOP)
    world.wait(200)
    assert fleet.entry(node.name)["state"] == "SUSPENDED"

    fleet.switch("paused", True)
    world.slurm.update(node.name, "drain", ADMIN, world.now)
    world.wait(30)
    node.reason = ""
    world.wait(30)
    assert node.reason == ""
    fleet.switch("paused", False)
    world.wait(30)
    assert node.reason == ADMIN
    world.store.close()


def drain_without_waiting_for_jobs(patch):
    real = service.drain
    patch.setattr(service, "drain", lambda d, message: real(d, message) or True)


def trust_a_listing_from_before_the_call(patch):
    patch.setattr(Sightings, "call_ended", lambda self, group: self.calling.discard(group))
    patch.setattr(Draft, "lag_is_over", lambda self, since: True)


def forget_to_delete(patch):
    patch.setattr(machines, "remove", lambda d: not d.seen.calling)
    patch.setattr(machines, "sweep", lambda d, orphans: None)


def skip_an_event_when_publishing(patch):
    real = Store.events_after
    patch.setattr(Store, "events_after", lambda self, after, limit: real(self, after, limit)[::2])


def let_a_slice_serve_on(patch):
    patch.setattr(service, "flag", lambda d: True)


@pytest.mark.parametrize(
    ("sabotage", "complaint"),
    [
        (drain_without_waiting_for_jobs, "running job"),
        (trust_a_listing_from_before_the_call, "two instances"),
        (forget_to_delete, "leaked|stuck"),
        (skip_an_event_when_publishing, "a gap"),
        (let_a_slice_serve_on, "a second job"),
    ],
)
def test_it_catches_a_rule_that_is_broken_on_purpose(monkeypatch, sabotage, complaint):
    sabotage(monkeypatch)
    for seed in range(100):
        try:
            World(seed).run(STEPS)
        except Violation as violation:
            if re.search(complaint, str(violation)):
                return
    pytest.fail("no run noticed")
