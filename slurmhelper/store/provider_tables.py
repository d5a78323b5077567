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


@contextlib.contextmanager
def transaction(state_dir: Path, *, writes: bool = True) -> Iterator[sqlite3.Connection]:
    """It blocks. Raises StoreError."""
    path = state_dir / FILE_NAME
    try:
        if not path.exists():
            with _upgrading, files.locked(state_dir):
                files.create(path)
        db = sqlite3.connect(path, timeout=60, isolation_level=None, factory=Connection)
        with contextlib.closing(db):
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
