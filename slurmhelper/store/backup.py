"""Consistent copies of the store: on request, with or without a daemon, and once a day."""

import contextlib
import json
import os
import re
import shutil
import socket
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from pathlib import Path

from slurmhelper import atomic
from slurmhelper.errors import BadInput
from slurmhelper.store import files, installation
from slurmhelper.store.files import FILE_NAME, StoreError

MAGIC = b"SQLite format 3\0"
FOLDER = "backups"  # in state_dir
_DAY = 86_400

# Gives a connection that sees one moment of the store.
Snapshot = Callable[[], AbstractContextManager[sqlite3.Connection]]


@dataclass(frozen=True)
class Origin:
    """What a backup says about itself, in its table of facts."""

    installation: str | None
    place: str
    made_at: float


def place_of(state_dir: Path) -> str:
    return f"{socket.gethostname()}:{state_dir}"


def stamp(moment: float) -> str:
    return time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(moment))


def back_up(state_dir: Path, target: Path) -> int:
    """Returns the last event that the copy has. An earlier copy stays until this one is whole."""
    store, target = state_dir / FILE_NAME, target.resolve()
    try:
        if not store.exists():
            raise StoreError(f"there is no store yet: {store} is missing")
        _check_target(store, target)
        return _copy(lambda: _opened(store), state_dir, target, time.time())
    except (OSError, sqlite3.Error) as error:
        hint = "" if os.access(store, os.R_OK) else "; run this as root or SlurmUser"
        raise StoreError(f"cannot copy {store} to {target}: {_why(error)}{hint}") from None


@dataclass(frozen=True)
class Daily:
    """The daemon's own backups. Nothing else in their folder is ever removed."""

    folder: Path
    cluster: str
    keep: int

    def make_if_due(self, snapshot: Snapshot, state_dir: Path, now: float) -> Path | None:
        """Returns the new backup, unless there is one from the last 24 hours."""
        target, a_day_ago = self._path(now), self._path(now - _DAY)
        try:
            files.make_folder(self.folder)
            # One from the future was made by a wrong clock, and must not put off the others.
            if any(a_day_ago < each <= target for each in self._existing()):
                return None
            for left in self.folder.glob(f".{self.cluster}-*.db.*"):  # by a daemon that was killed
                shutil.rmtree(left, ignore_errors=True)
            # A full disk would stop the daemon, which matters more than its backup.
            if shutil.disk_usage(self.folder).free < 2 * (state_dir / FILE_NAME).stat().st_size:
                raise StoreError(f"{self.folder} has too little room for a backup")
            _copy(snapshot, state_dir, target, now)
            others = [each for each in self._existing() if each != target]
            surplus = others[: max(len(others) + 1 - self.keep, 0)]
            for old, following in zip(surplus, [*others[1:], target], strict=False):
                _retire(old, following)
        except (OSError, sqlite3.Error) as error:
            raise StoreError(f"cannot write a backup in {self.folder}: {_why(error)}") from None
        return target

    def newest(self) -> Path | None:
        with contextlib.suppress(OSError):
            return max(self._existing(), default=None)
        return None

    def _path(self, moment: float) -> Path:
        return self.folder / f"{self.cluster}-{stamp(moment)}.db"

    def _existing(self) -> list[Path]:
        """Oldest first."""
        name = re.compile(rf"{re.escape(self.cluster)}-[0-9]{{8}}T[0-9]{{6}}Z\.db")
        return sorted(each for each in self.folder.iterdir() if name.fullmatch(each.name))


def _retire(old: Path, following: Path) -> None:
    """Removes a daily backup, unless it is the last one of a store that was then lost."""
    if _store_id(old) in (None, _store_id(following)):
        old.unlink()
    else:
        old.rename(old.with_name(f"lost-{old.name}"))


def _store_id(path: Path) -> str | None:
    uri = f"{path.absolute().as_uri()}?mode=ro&immutable=1"
    with (
        contextlib.suppress(sqlite3.Error),
        contextlib.closing(sqlite3.connect(uri, uri=True)) as db,
    ):
        return dict(db.execute("SELECT name, value FROM facts")).get("id")
    return None


def _why(error: Exception) -> object:
    return error.strerror if isinstance(error, OSError) else error


def _check_target(store: Path, target: Path) -> None:
    if target.parent == store.resolve().parent:
        raise BadInput(f"{target} is in state_dir: keep the copy somewhere else")
    if target.is_file():
        with target.open("rb") as file:
            if file.read(len(MAGIC)) not in (b"", MAGIC):
                raise BadInput(f"{target} exists and is not a backup: choose another name")
    elif target.exists():
        raise BadInput(f"expected the name of a file, and {target} is none")


@contextlib.contextmanager
def _opened(store: Path) -> Iterator[sqlite3.Connection]:
    # Not read-only: the journal of a commit that was cut short must be rolled back first.
    uri = f"{store.absolute().as_uri()}?mode=rw"
    with contextlib.closing(sqlite3.connect(uri, uri=True, timeout=60)) as source:
        source.execute("BEGIN")
        yield source


def _copy(snapshot: Snapshot, state_dir: Path, target: Path, now: float) -> int:
    origin = Origin(installation.read(state_dir), place_of(state_dir), now)
    with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as folder:
        (draft := Path(folder, "draft")).touch(0o600)
        with contextlib.closing(sqlite3.connect(draft, isolation_level=None)) as copy:
            with snapshot() as source:
                source.execute("PRAGMA schema_version")  # `backup` would wait for a lock for ever.
                source.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")
            (verdict,) = copy.execute("PRAGMA quick_check(1)").fetchone()
            if verdict != "ok":
                store = state_dir / FILE_NAME
                raise StoreError(f"the store {store} is damaged ({verdict}), so no copy was kept")
            noted = [json.dumps(asdict(origin))]
            copy.execute("INSERT OR REPLACE INTO facts VALUES ('origin', ?)", noted)
            row = copy.execute("SELECT seq FROM sqlite_sequence WHERE name = 'events'").fetchone()
        atomic.put_in_place(draft, target)
    return int(row[0]) if row else 0
