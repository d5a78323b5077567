"""Seeded runs with random faults."""

import re
from collections import Counter

import pytest

from slurmhelper.controller.observed import ObservedState
from slurmhelper.lifecycle import instances, slurm_nodes
from slurmhelper.lifecycle.decision import Draft
from slurmhelper.store.database import Database
from tests.simulation.audit import LEGAL, Violation
from tests.simulation.world import World

# Beside ten labs, a worker can get a small share of a core.
pytestmark = [pytest.mark.simulation, pytest.mark.timeout(900)]

STEPS = 10_000


def run(seed):
    with World(seed) as world:
        world.run(STEPS)
    return world


@pytest.mark.parametrize("seed", range(100, 103))
def test_the_invariants_hold(seed):
    assert run(seed).audit.edges


@pytest.mark.long
def test_the_invariants_hold_and_the_run_takes_every_edge():
    edges = Counter()
    legal = {(before, after) for before, targets in LEGAL.items() for after in targets}
    for seed in range(100):
        edges += run(seed).audit.edges
        if seed >= 9 and edges.keys() == legal:
            break
    assert edges.keys() == legal


@pytest.mark.long
def test_a_seed_gives_the_same_run():
    one, other = run(7), run(7)
    assert (one.steps, one.audit.edges) == (other.steps, other.audit.edges)


def drain_without_waiting_for_jobs(patch):
    real = slurm_nodes.drain
    patch.setattr(slurm_nodes, "drain", lambda d, message: real(d, message) or True)
    patch.setattr(Draft, "runs_a_job", False)


def trust_a_listing_from_before_the_call(patch):
    patch.setattr(ObservedState, "call_ended", lambda self, group, _: self.calling.discard(group))
    patch.setattr(Draft, "lag_is_over", lambda self, since: True)


def forget_to_delete(patch):
    patch.setattr(instances, "remove", lambda d, accepted: not d.seen.calling)
    patch.setattr(instances, "sweep", lambda d, orphans: None)


def skip_an_event_when_publishing(patch):
    real = Database.events_after
    patch.setattr(Database, "events_after", lambda self, *page: real(self, *page)[::2])


def let_a_slice_serve_on(patch):
    patch.setattr(slurm_nodes, "power_down_when_idle", lambda d: True)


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
@pytest.mark.long
def test_it_catches_a_rule_that_is_broken_on_purpose(monkeypatch, sabotage, complaint):
    sabotage(monkeypatch)
    for seed in range(100):
        try:
            run(seed)
        except Violation as violation:
            if re.search(complaint, str(violation)):
                return
    pytest.fail("no run noticed")
