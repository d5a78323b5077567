"""How often the queue is read, and with what."""

import pytest

from slurmhelper.model.reading import Fields, Need
from tests.runtime.rig import Feature


def add(rig, *needs):
    features = [Feature(f"feature {index}", need) for index, need in enumerate(needs)]
    for feature in features:
        rig.runner.add_reconciler(feature)
    return features


def test_features_share_one_reading_of_the_union_of_their_needs(rig):
    features = add(rig, Need(Fields.COMMENT, frozenset("a")), Need(Fields.REQUEST, frozenset("b")))
    rig.run_for(8)
    before = [feature.turns for feature in features]
    rig.readings.clear()
    rig.run_for(51)
    assert rig.readings == [(Fields.COMMENT | Fields.REQUEST, frozenset("ab"))] * 10
    assert [feature.turns for feature in features] == [turns + 10 for turns in before]


@pytest.mark.parametrize(
    ("need", "readings"), [(Need(), 4), (Need(max_age=20), 10), (Need(urgent=True), 20)]
)
def test_a_dear_queue_is_read_less_often_but_as_often_as_a_feature_insists(rig, need, readings):
    rig.cost = 0.5
    add(rig, Need(), need)
    rig.run_for(199)
    assert len(rig.readings) == readings


def test_one_job_is_read_without_the_queue(rig):
    (feature,) = add(rig, Need(jobs=frozenset([2])))
    rig.run_for(12)
    assert (feature.turns, rig.readings) == (3, [])


def test_a_reading_is_offered_only_while_it_is_fresh_and_has_what_is_needed(rig):
    add(rig, need := Need(Fields.COMMENT))
    rig.run_for(0.5)
    assert rig.do(rig.feed.shared(need, -1, wait=False))
    assert not rig.do(rig.feed.shared(need, 0.2, wait=False))
    assert not rig.do(rig.feed.shared(Need(Fields.ALL), -1, wait=False))
    rig.run_for(2)
    assert not rig.do(rig.feed.shared(need, -1, wait=False))
