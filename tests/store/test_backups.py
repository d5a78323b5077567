"""Daily backups, and `restore`."""

import contextlib
import shutil
import sqlite3
from datetime import UTC
from pathlib import Path

import pytest

from slurmhelper.controller.changes import Changes
from slurmhelper.errors import BadInput, Failure
from slurmhelper.model.facts import Facts
from slurmhelper.store import installation
from slurmhelper.store.backup import Daily, back_up
from slurmhelper.store.database import Database
from slurmhelper.store.files import FILE_NAME, StoreError, locked
from slurmhelper.store.restore import restore

DAY = 86_400
FACTS = Facts(paused=True, faulty_npus={"npu-0": (3,)})


def opened(state, cluster="c", **options):
    return contextlib.closing(Database(state / FILE_NAME, cluster, 0, **options))


def facts_in(state):
    with opened(state) as store:
        return store.load(0, UTC).facts


def contents(folder):
    files = (each for each in folder.rglob("*") if each.is_file() and each.name != "daemon.lock")
    return {each: each.read_bytes() for each in files}


@pytest.fixture
def state(tmp_path):
    installation.establish(folder := tmp_path / "state")
    with opened(folder) as store:
        store.commit(Changes(facts=FACTS))
    return folder


@pytest.fixture
def copy(state, tmp_path):
    back_up(state, path := tmp_path / "a copy?.db")
    return path


@pytest.mark.parametrize("shared", [False, True])
def test_one_is_made_a_day_and_only_our_oldest_are_removed(state, shared):
    daily = Daily(state / "backups", "c", keep=3)
    daily.folder.mkdir()
    others = [daily.folder / name for name in ("c-mine.db", "d-19700101T000000Z.db")]
    for each in others:
        each.touch()
    with opened(state, shared=shared) as store:
        made = [daily.make_if_due(store.snapshot, state, DAY + n * DAY / 2) for n in range(10)]
    assert made[1::2] == [None] * 5
    assert set(daily.folder.iterdir()) == {*others, *made[4::2]}
    assert made[-2].stat().st_mode & 0o077 == 0
    assert restore(made[-2], state, "c", take_over=False).paused


@pytest.mark.parametrize("keep", [1, 3])
def test_the_last_backup_of_a_lost_store_outlasts_those_of_the_new_one(state, keep):
    daily = Daily(state / "backups", "c", keep)
    for day in range(1, 9):
        if day == 3:
            (state / FILE_NAME).unlink()
        with opened(state) as store:
            daily.make_if_due(store.snapshot, state, day * DAY)
    (lost,) = daily.folder.glob("lost-*")
    assert (lost.name, len(contents(daily.folder))) == ("lost-c-19700103T000000Z.db", keep + 1)
    restore(lost, state, "c", take_over=False)
    assert facts_in(state) == FACTS


def test_a_backup_from_a_wrong_clock_does_not_put_off_the_others(state):
    daily = Daily(state / "backups", "c", keep=1)
    with opened(state) as store:
        daily.make_if_due(store.snapshot, state, 900 * DAY)
        assert daily.make_if_due(store.snapshot, state, 2 * DAY).exists()


def test_after_the_whole_folder_is_lost_the_installation_comes_back_too(state, copy):
    id = installation.read(state)
    shutil.rmtree(state)
    installation.establish(state)  # A daemon has started meanwhile.
    assert facts_in(state) == Facts()
    done = restore(copy, state, "c", take_over=False)
    assert (facts_in(state), installation.read(state)) == (FACTS, id)
    assert done.replaced.exists()


def test_the_journal_of_a_killed_daemon_is_not_applied_to_the_backup(state, copy, tmp_path):
    with opened(state) as store:
        store.commit(Changes(facts=Facts(deleted=True)))
        shutil.copytree(state, killed := tmp_path / "killed")
    done = restore(copy, killed, "c", take_over=False)
    assert facts_in(killed) == FACTS
    restore(done.replaced, killed, "c", take_over=False)
    assert facts_in(killed).deleted


@pytest.mark.parametrize("has_run", [True, False])
def test_another_installations_backup_needs_a_flag(copy, tmp_path, has_run):
    staging = tmp_path / "staging"
    own = installation.establish(staging) if has_run else None
    with pytest.raises(Failure, match="--take-over"):
        restore(copy, staging, "c", take_over=False)
    assert installation.read(staging) == own
    restore(copy, staging, "c", take_over=True)
    assert installation.read(staging) != own


def test_a_backup_of_an_earlier_release_is_restored(state, tmp_path):
    with contextlib.closing(sqlite3.connect(old := tmp_path / "old.db")) as db:
        db.executescript((Path(__file__).with_name("stores") / "1.sql").read_text())
    before = old.read_bytes()
    assert restore(old, state, "test", take_over=False).last_event > 0
    assert old.read_bytes() == before


def run(path, statement):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute(statement)


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (Path.unlink, "is none"),
        (lambda path: path.write_bytes(b""), "not a backup"),
        (lambda path: path.write_bytes(b"\x1f\x8b" * 99), "unpack"),
        (lambda path: path.write_bytes(path.read_bytes()[:9000]), "cannot be restored"),
        (lambda path: run(path, "DROP TABLE facts"), "cannot be restored"),
        (lambda path: run(path, "PRAGMA user_version = 99"), "newer release"),
        (lambda path: run(path, "UPDATE facts SET value = '7' WHERE name = 'paused'"), "damaged"),
        (
            lambda path: run(path, """UPDATE facts SET value = '"d"' WHERE name = 'cluster'"""),
            "belongs to the cluster d",
        ),
    ],
)
def test_a_bad_file_is_named_and_changes_nothing(state, copy, spoil, complaint):
    spoil(copy)
    before = contents(state)
    with pytest.raises(BadInput, match=complaint) as raised:
        restore(copy, state, "c", take_over=False)
    assert (contents(state), copy.name in str(raised.value)) == (before, True)


def test_nothing_is_restored_under_a_daemon(state, copy):
    with locked(state, shared=True), pytest.raises(Failure, match="Stop it"):
        restore(copy, state, "c", take_over=False)


def test_the_installations_id_is_kept_as_an_editor_saves_it_and_damage_is_named(state):
    id, path = installation.read(state), state / installation.FILE_NAME
    path.write_text(f"\ufeff{id} \r\n")
    assert installation.establish(state) == id
    path.write_text("")
    with pytest.raises(StoreError, match="installation is damaged"):
        installation.establish(state)


def test_a_folder_follows_its_controllers_as_they_change_one_at_a_time(state):
    for hosts in (["ctl1"], ["CTL1.example.org"], ["ctl2", "ctl1"], ["ctl3", "ctl2"]):
        installation.check_not_a_copy(state, hosts)
    with pytest.raises(StoreError, match="last used on ctl2 and ctl3"):
        installation.check_not_a_copy(state, ["ctl1"])
