"""A provider's way into the store. It has a connection of its own, since it also runs without
the daemon, in `doctor` and `provider test`."""

import contextlib
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path

from slurmhelper.store import files
from slurmhelper.store.files import FILE_NAME, InUse, StoreError
from slurmhelper.store.migrations import STEPS, NewerSchema, migrate, version
from slurmhelper.store.text import Connection

_upgrading = threading.Lock()
_lent: list[tuple[Path, sqlite3.Connection, threading.Lock]] = []


@contextlib.contextmanager
def lending(path: Path, db: sqlite3.Connection, lock: threading.Lock) -> Iterator[None]:
    """Has this process's providers use the store's own connection, each while it holds `lock`.

    SQLite begins a copy again whenever another connection writes, so it might never end.
    """
    _lent.append(loan := (path, db, lock))
    try:
        yield
    finally:
        _lent.remove(loan)


@contextlib.contextmanager
def _connection(path: Path) -> Iterator[sqlite3.Connection]:
    for lent_for, db, lock in list(_lent):
        if lent_for == path:
            with lock:
                yield db
            return
    db = sqlite3.connect(path, timeout=60, isolation_level=None, factory=Connection)
    with contextlib.closing(db):
        yield db


@contextlib.contextmanager
def transaction(state_dir: Path, *, writes: bool = True) -> Iterator[sqlite3.Connection]:
    """It blocks. Raises StoreError."""
    path = state_dir / FILE_NAME
    try:
        if not path.exists():
            with _upgrading, files.locked(state_dir):
                files.create(path)
        with _connection(path) as db:
            if version(db) != len(STEPS):
                with _upgrading, files.locked(state_dir):
                    migrate(db, state_dir)
            with db:
                db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                yield db
    except InUse:
        why = "the daemon is of another release" if path.exists() else f"{path} has been deleted"
        raise StoreError(f"{why}: restart the daemon") from None
    except (OSError, sqlite3.Error, NewerSchema) as error:
        raise StoreError(f"cannot use {path}: {error}") from None
