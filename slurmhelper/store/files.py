"""The files of the state directory."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from slurmhelper.errors import Failure

FILE_NAME = "slurmhelper.db"

_held: set[Path] = set()


class StoreError(Failure):
    pass


class InUse(StoreError):
    pass


class Superseded(StoreError):
    """Another daemon leads now."""


def create(path: Path) -> None:
    """A file that root makes, as in `sudo slurmhelper doctor`, must not shut the daemon out."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError), path.open("x") as file:
        if os.geteuid() == 0:
            folder = path.parent.stat()
            os.fchown(file.fileno(), folder.st_uid, folder.st_gid)


def make_folder(path: Path) -> None:
    """For private files. As in `create`, one that root makes belongs to its parent's owner."""
    with contextlib.suppress(FileExistsError):
        path.mkdir(0o750)
        if os.geteuid() == 0:
            parent = path.parent.stat()
            os.chown(path, parent.st_uid, parent.st_gid)


def keep_private(store: Path) -> None:
    """Costs and console logs are for administrators. SQLite's other files take this mode."""
    with contextlib.suppress(OSError):  # Opening it will say what is wrong.
        create(store)
        for path in store.parent.glob(f"{store.name}*"):
            path.chmod(path.stat().st_mode & 0o770)


@contextlib.contextmanager
def locked(state_dir: Path, *, shared: bool = False) -> Iterator[None]:
    """A daemon holds this lock for as long as it runs. A leader and its standby share it."""
    if state_dir in _held:  # The lock's file may have vanished, and must not be made anew.
        raise InUse(f"this daemon already uses the state directory {state_dir}")
    try:
        create(path := state_dir / "daemon.lock")
        lock = path.open("a+")
    except OSError as error:
        raise StoreError(f"cannot use the state directory {state_dir}: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InUse(f"another daemon already uses the state directory {state_dir}") from None
        _held.add(state_dir)
        try:
            yield
        finally:
            _held.remove(state_dir)
