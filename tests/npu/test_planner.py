import itertools
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurmhelper.model.topology import ATLAS_800
from slurmhelper.npu.demand import Demand
from slurmhelper.npu.explanation import booked, explain
from slurmhelper.npu.planner import BACKFILL_DEPTH, plan
from slurmhelper.npu.ranking import NO_LIMIT, NpuNode, best_first


def node(name, free=range(8), **keys):
    return NpuNode(name, ATLAS_800, frozenset(free), **{"cpus": 16, "memory": 1000} | keys)


def job(npus, name="j", **keys):
    return Demand(name, npus, **{"choices": ATLAS_800.choices(npus)} | keys)


def where(nodes, *demands):
    named = [replace(demand, job=str(number)) for number, demand in enumerate(demands)]
    placements = sorted(plan(nodes, named), key=lambda each: int(each.demand.job))
    return [(each.ring, *(spot.node.name for spot in each.spots)) for each in placements]


ORDERS = sorted({*itertools.permutations([3, 4, 1]), *itertools.permutations([4, 2, 1, 1])})


@pytest.mark.parametrize("running", [True, False])
@pytest.mark.parametrize("sizes", ORDERS)
def test_a_burst_fills_one_node_in_every_order(sizes, running):
    nodes = [node(name, running=running) for name in "abc"]
    assert {name for _, name in where(nodes, *map(job, sizes))} == {"a"}


@pytest.mark.parametrize("sizes", ORDERS)
def test_so_it_does_job_by_job_if_those_that_would_spoil_a_ring_wait_for_the_rest(sizes):
    nodes, gathered = [node("a"), node("b")], []
    for size in sizes:
        gathered.append(job(size))
        placements = plan(nodes, gathered)
        if not any(each.spoils_a_ring for each in placements):
            nodes, gathered = booked(nodes, placements), []
    assert not booked(nodes, plan(nodes, gathered))[0].free


def test_without_room_for_all_priority_decides_and_not_size():
    assert where([node("a", range(4))], job(1), job(4)) == [(0, "a"), (0,)]


def test_a_job_that_was_sent_somewhere_stays_while_it_fits():
    nodes = [node("a", [0, 1]), node("b")]
    assert where(nodes, job(2, sent_to=("b",), sent_rings=(1,))) == [(1, "b")]
    assert where(nodes, job(2, sent_to=("a",), sent_rings=(1,))) == [(0, "a")]
    assert where(nodes, job(2, sent_to=("a",), sent_rings=(1,), fixed_rings=(1,))) == [(1, "b")]


def test_a_job_that_a_limit_holds_back_books_nothing():
    assert where([node("a", range(4))], job(4, startable=False), job(4)) == [(0, "a"), (0, "a")]


def test_booked_cpus_and_memory_count_and_cpus_come_in_whole_cores():
    nodes = [node("a", threads_per_core=2), node("b")]
    assert where(nodes, job(1, cpus=15), job(1, cpus=1))[1][1] == "b"
    assert where(nodes, job(1, cpus=1, memory_per_cpu=400), job(1, memory=300))[1][1] == "b"


def test_a_wide_job_takes_a_ring_that_is_free_on_enough_nodes():
    nodes = [node("a", [0, 1, 4, 5, 6]), node("b", [4, 5, 6]), node("c", [])]
    assert where(nodes, job(2, nodes=2)) == [(1, "b", "a")]
    assert where(nodes, job(2, nodes=3)) == [(0,)]


def test_waiting_jobs_take_turns_at_the_rings_and_whole_node_jobs_get_none():
    assert where([node("a", [])], job(2), job(2), job(8), job(2)) == [(0,), (1,), (None,), (0,)]


def test_only_the_head_of_a_long_queue_follows_a_ring_that_comes_free():
    found = where([node("a", range(4, 8))], *[job(4, sent_rings=(0,))] * 500)
    assert found[0] == (1, "a")
    assert found[1:] == [(1,)] * BACKFILL_DEPTH + [(0,)] * (499 - BACKFILL_DEPTH)


def test_thrifty_takes_the_node_whose_life_the_job_extends_least():
    lives = {"a": 600, "b": 4000, "c": 90_000}
    nodes = [node(n, range(1, 8), policy="thrifty", busy_for=life) for n, life in lives.items()]
    chosen = [where(nodes, job(1, duration=each))[0][1] for each in (60, 1800, 7200, 100_000)]
    assert chosen == ["a", "b", "c", "c"]
    placement = plan(nodes, [job(1, duration=7200)])[0]
    assert explain(nodes, placement, {}).decided_by == "shortest extension"


def thrifty(name, free, minutes, **keys):
    return node(name, free, policy="thrifty", busy_for=60 * minutes, **keys)


@pytest.mark.parametrize(
    ("other", "minutes", "chosen", "rule"),
    [
        pytest.param(thrifty("b", range(4), 120), 40, "a", "ring affinity", id="spares a ring"),
        pytest.param(thrifty("b", range(4), 120), 90, "b", "shortest extension", id="opens one"),
        pytest.param(thrifty("b", [3], 120), 60, "b", "shortest extension", id="doubts limits"),
        pytest.param(thrifty("b", [3], 6000), 20, "a", "closest end", id="keeps room"),
        pytest.param(thrifty("b", [3], 120, faulty=frozenset({7})), 90, "a", "capacity", id="ill"),
    ],
)
def test_thrifty_weighs_time_against_the_ring_and_says_which_decided(other, minutes, chosen, rule):
    nodes = [thrifty("a", [3], 60), other]
    placement = plan(nodes, [job(1, duration=60 * minutes)])[0]
    assert placement.spots[0].node.name == chosen
    assert explain(nodes, placement, {}).decided_by == rule


@pytest.mark.parametrize("sizes", [(4, 3, 1), (4, 2, 1, 1)])
def test_under_thrifty_a_burst_fills_one_of_the_idle_nodes_whatever_its_limits(sizes):
    nodes = [thrifty(name, range(8), 0) for name in "abc"]
    for limits in itertools.product([60, 3600, NO_LIMIT], repeat=len(sizes)):
        jobs = [job(size, duration=limit) for size, limit in zip(sizes, limits, strict=True)]
        assert {name for _, name in where(nodes, *jobs)} == {"a"}


def test_thrifty_shows_what_a_nodes_points_are_for():
    spot = plan([thrifty("a", range(8), 0)], [job(1, duration=3600)])[0].spots[0]
    assert spot.reason.startswith("10.15 points (extension 7.75, ring 2.40); ")


def test_thrifty_packs_like_ascend_when_every_job_has_the_same_long_limit():
    week = 7 * 86_400
    older = node("a", [3], policy="thrifty", busy_for=week - 3600)
    newer = node("b", range(1, 8), policy="thrifty", busy_for=week - 10)
    assert where([older, newer], job(1, duration=week)) == [(0, "a")]


NODES = st.lists(
    st.fixed_dictionaries(
        {
            "free": st.sets(st.integers(0, 7), min_size=2),
            "faulty": st.sampled_from([frozenset(), frozenset(), frozenset({2})]),
            "running": st.booleans(),
            "busy_for": st.sampled_from([0, 100, 200, 900, 5000, 90_000]),
            "cpus": st.sampled_from([1, 4, 16]),
            "memory": st.sampled_from([100, 1000]),
            "nodeset": st.sampled_from(["ascend", "thrifty", "heavy"]),
        }
    ),
    min_size=1,
    max_size=25,
)
JOBS = st.builds(
    job,
    st.sampled_from([1, 2, 3, 4, 8]),
    cpus=st.integers(1, 5),
    memory=st.sampled_from([50, 500]),
    duration=st.sampled_from([50, 200, 500, 2000]),
    fixed_rings=st.sampled_from([(), (), (1,)]),
)


@given(NODES, st.lists(JOBS, max_size=20))
def test_each_choice_is_the_one_that_looking_at_every_node_would_give(shapes, demands):
    nodes = [
        node(
            f"n{number}",
            policy="thrifty" if shape["nodeset"] == "thrifty" else "ascend",
            weight=5 if shape["nodeset"] == "heavy" else 1,
            **shape,
        )
        for number, shape in enumerate(shapes)
    ]
    placements = plan(nodes, demands)
    assert len(placements) == len(demands)
    for placement in placements:
        demand = placement.demand
        fits = best_first(filter(None, (demand.fit(each, demand.fixed_rings) for each in nodes)))
        assert list(placement.spots) == fits[:1]
        nodes = booked(nodes, [placement])
