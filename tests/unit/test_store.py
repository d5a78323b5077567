"""Migrations, and the retention of events."""

import contextlib
import sqlite3

import pytest

from slurmhelper.config.settings import Settings
from slurmhelper.daemon.journal import prune
from slurmhelper.events.envelope import cluster_event
from slurmhelper.store.database import Changes, Store, StoreError
from slurmhelper.store.migrations import STEPS, migrate


@pytest.fixture
def store(tmp_path):
    """With 150 events, one a second from time 1."""
    with contextlib.closing(Store(tmp_path / "db", "test", 0)) as made:
        made.commit(Changes(events=[cluster_event("paused", "test", t, "") for t in range(1, 151)]))
        yield made


@pytest.fixture
def db(store):
    with contextlib.closing(sqlite3.connect(store.path, isolation_level=None)) as opened:
        yield opened


def settings(**keys):
    return Settings(cluster="test", nodesets={"cpu": {"cpus": 1, "memory": "1G"}}, **keys)


def sequences(store):
    return [each.sequence for each in store.events_after(0, 1000)]


def test_a_store_from_a_newer_release_is_refused_and_left_alone(store, db):
    migrate(db, [*STEPS, ["ALTER TABLE events ADD COLUMN later TEXT"]])
    with pytest.raises(StoreError, match="is from a newer release"):
        Store(store.path, "test", 0)
    assert db.execute("SELECT count(*), max(later) FROM events").fetchone() == (150, None)


def test_a_step_that_fails_changes_nothing(store, db):
    with pytest.raises(sqlite3.OperationalError):
        migrate(db, [*STEPS, ["DELETE FROM events", "NOT SQL"]])
    assert db.execute("PRAGMA user_version").fetchone() == (len(STEPS),)
    assert len(sequences(store)) == 150


def test_another_clusters_store_is_refused(store):
    with pytest.raises(StoreError, match="belongs to the cluster test, not other"):
        Store(store.path, "other", 0)


@pytest.mark.parametrize(("events", "first"), [({"retention": 20}, 130), ({"max_stored": 100}, 51)])
def test_without_a_broker_old_events_go_in_silence(store, events, first):
    assert not prune(store, settings(events=events), 0, 150)
    assert sequences(store) == list(range(first, 151))


def test_events_that_the_broker_never_had_are_counted_and_announced(store):
    chosen = settings(events={"retention": 20}, mqtt={"url": "mqtt://localhost"})
    assert not prune(store, chosen, 100, 110)
    prune(store, chosen, 100, 150)
    prune(store, chosen, store.facts()["delivered"], 160)
    told = [each.event for each in store.events_after(150, 10)]
    assert {each.type for each in told} == {"cluster.events_dropped"}
    figures = [[each.data[key] for key in ("first", "last", "count", "total")] for each in told]
    assert figures == [[101, 129, 29, 29], [130, 139, 10, 39]]


def test_a_sequence_number_is_never_used_again(store):
    prune(store, settings(events={"retention": 1}), 0, 1000)
    store.commit(Changes(events=[cluster_event("paused", "test", 1000, "")]))
    assert sequences(store) == [151]
