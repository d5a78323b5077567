"""Migrations, and the retention of events."""

import contextlib
import sqlite3
from datetime import UTC

import pytest

from slurmhelper.config.settings import Settings
from slurmhelper.controller.changes import Changes
from slurmhelper.controller.inputs import EventsDelivered, EventsExpired
from slurmhelper.controller.state import ClusterState
from slurmhelper.controller.step import step
from slurmhelper.events.envelope import cloud_event
from slurmhelper.model.events import cluster_event
from slurmhelper.model.group import Group
from slurmhelper.model.phases import Failed
from slurmhelper.model.record import Record
from slurmhelper.model.timestamps import Now
from slurmhelper.store import mounts
from slurmhelper.store.database import Database
from slurmhelper.store.files import FILE_NAME, StoreError, locked
from slurmhelper.store.migrations import STEPS, migrate
from slurmhelper.store.provider_tables import transaction


@pytest.fixture
def store(tmp_path):
    """With 150 events, one a second from time 1."""
    with contextlib.closing(Database(tmp_path / "db", "test", 0)) as made:
        made.commit(Changes(events=[cluster_event("paused", "test", t, "") for t in range(1, 151)]))
        yield made


@pytest.fixture
def db(store):
    with contextlib.closing(sqlite3.connect(store.path, isolation_level=None)) as opened:
        yield opened


def settings(**keys):
    return Settings(cluster="test", nodesets={"cpu": {"cpus": 1, "memory": "1G"}}, **keys)


def prune(store, settings, delivered, now):
    """Returns the events that announce a loss."""
    state = ClusterState(settings, store.load(now, UTC), Now(now))
    old = store.expired(now - settings.events.retention, settings.events.max_stored)
    changes, _ = step(state, [EventsDelivered(delivered), EventsExpired(old)], Now(now))
    store.commit(changes)
    return changes.events


def sequences(store):
    return [each.sequence for each in store.events_after(0, 1000)]


def test_a_store_from_a_newer_release_is_refused_and_left_alone(store, db):
    migrate(db, None, [*STEPS, ["ALTER TABLE events ADD COLUMN later TEXT"]])
    with pytest.raises(StoreError, match="is from a newer release"):
        Database(store.path, "test", 0)
    assert db.execute("SELECT count(*), max(later) FROM events").fetchone() == (150, None)


def test_a_step_that_fails_changes_nothing(store, db):
    with pytest.raises(sqlite3.OperationalError):
        migrate(db, None, [*STEPS, ["DELETE FROM events", "NOT SQL"]])
    assert db.execute("PRAGMA user_version").fetchone() == (len(STEPS),)
    assert len(sequences(store)) == 150


def test_another_clusters_store_is_refused(store):
    with pytest.raises(StoreError, match="belongs to the cluster test, not other"):
        Database(store.path, "other", 0)


@pytest.mark.parametrize(("events", "first"), [({"retention": 20}, 130), ({"max_stored": 100}, 51)])
def test_without_a_broker_old_events_go_in_silence(store, events, first):
    assert not prune(store, settings(events=events), 0, 150)
    assert sequences(store) == list(range(first, 151))


def test_events_that_the_broker_never_had_are_counted_and_announced(store):
    chosen = settings(events={"retention": 20}, mqtt={"url": "mqtt://localhost"})
    assert not prune(store, chosen, 100, 110)
    prune(store, chosen, 100, 150)
    prune(store, chosen, 0, 160)
    told = [each.event for each in store.events_after(150, 10)]
    assert {each.type for each in told} == {"cluster.events_dropped"}
    figures = [[each.data[key] for key in ("first", "last", "count", "total")] for each in told]
    assert figures == [[101, 129, 29, 29], [130, 139, 10, 39]]


def test_a_sequence_number_is_never_used_again(store):
    prune(store, settings(events={"retention": 1}), 0, 1000)
    store.commit(Changes(events=[cluster_event("paused", "test", 1000, "")]))
    assert sequences(store) == [151]


def test_a_restored_store_gives_no_event_the_id_of_another(store):
    def ids_after_one_more_event():
        with contextlib.closing(Database(store.path, "test", 0)) as opened:
            opened.commit(Changes(events=[cluster_event("paused", "test", 200, "")]))
            return [cloud_event(each, "test", opened.id).id for each in opened.events_after(149, 9)]

    store.close()
    backup = store.path.read_bytes()
    old, lost = ids_after_one_more_event()
    store.path.write_bytes(backup)
    old_again, new = ids_after_one_more_event()
    assert (old_again, new.startswith(f"{store.id}-151")) == (old, True)
    assert new != lost


@pytest.mark.parametrize("damage", ["{", "[]", '{"phase": {"kind": "new"}}', b"\xff", 7])
def test_a_damaged_record_costs_only_its_own_group(store, db, damage):
    groups = [Group(name, "cpu", "here", "cpu", (name,), False) for name in "ab"]
    records = {group.name: Record(group, Failed(), 0, message="\ud800") for group in groups}
    store.commit(Changes(records=records))
    db.execute("UPDATE groups SET record = ? WHERE name = 'a'", [damage])
    stored = store.load(0, UTC)
    assert (stored.records, list(stored.damaged)) == ([records["b"]], ["a"])


def test_a_provider_does_not_make_a_new_store_where_the_daemons_was_deleted(tmp_path):
    with locked(tmp_path), pytest.raises(StoreError, match="deleted"), transaction(tmp_path):
        pass
    assert not (tmp_path / FILE_NAME).exists()


@pytest.mark.parametrize(
    ("kind", "mode"),
    [("ext4", "wal"), ("nfs4", "delete"), ("lustre", "delete"), ("fuse.x", "delete")],
)
def test_a_lone_daemon_keeps_a_write_ahead_log_only_on_a_local_disk(
    store, tmp_path, monkeypatch, kind, mode
):
    store.close()  # An earlier release has left it with such a log.
    monkeypatch.setattr(mounts, "MOUNTS", tmp_path / "mounts")
    mounts.MOUNTS.write_text(f"/dev/a / ext4 rw 0 0\nit {tmp_path} {kind} rw 0 0\n")
    with contextlib.closing(Database(store.path, "test", 0)) as again:
        with again.snapshot() as report:
            reading = report.execute("SELECT sequence FROM events")
            again.commit(Changes(events=[cluster_event("paused", "test", 151, "")]))
            assert len(reading.fetchall()) == 150
        with contextlib.closing(sqlite3.connect(store.path)) as other:
            assert other.execute("PRAGMA journal_mode").fetchone() == (mode,)
