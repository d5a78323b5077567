"""The note that each controller's daemon keeps in the shared state directory.

A standby reads only these. If it read the store and froze there, it would hold up the leader.
"""

import contextlib
import fcntl
import os
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from slurmhelper.store import files
from slurmhelper.store.files import FILE_NAME, StoreError

_PREFIX = "daemon-on-"
_SIZE = 1024  # It is written in place, which also works on a full disk.


@dataclass(frozen=True)
class Note:
    beat: str  # differs at each writing
    lease: str | None = None  # A leader's. It differs at each renewal.
    settings: str = ""  # their digest
    problem: str | None = None


_NOTE = TypeAdapter(Note)


def _path(state_dir: Path, host: str) -> Path:
    return state_dir / f"{_PREFIX}{host}"


def hosts(state_dir: Path) -> list[str]:
    """Those that have ever left a note. Raises OSError."""
    return [
        name.removeprefix(_PREFIX) for name in os.listdir(state_dir) if name.startswith(_PREFIX)
    ]


def is_unshared(state_dir: Path) -> bool:
    """Whether it has a store that only a single daemon has used so far."""
    try:
        return (state_dir / FILE_NAME).exists() and not hosts(state_dir)
    except OSError:
        return False


def read(state_dir: Path, host: str) -> Note | None:
    """None if that daemon has never run here."""
    try:
        text = _path(state_dir, host).read_bytes()
    except FileNotFoundError:
        return None
    try:
        return _NOTE.validate_json(text)
    except ValidationError:  # It is being written, perhaps by a leader.
        return Note(repr(text), repr(text))


def is_locked(state_dir: Path, host: str) -> bool:
    """For a daemon that runs on another host, this shows whether locks reach across."""
    with _path(state_dir, host).open("rb") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return True
    return False


def leader(state_dir: Path) -> str | None:
    """For a command that finds no daemon on its own host."""
    with contextlib.suppress(OSError):
        for host in hosts(state_dir):
            if (note := read(state_dir, host)) and note.lease and is_locked(state_dir, host):
                return host
    return None


class Presence:
    """Its methods block for as long as the storage hangs."""

    def __init__(self, state_dir: Path, host: str, *, had_store: bool, primary: bool) -> None:
        self.had_store = had_store
        self._primary = primary
        self._state_dir = state_dir
        self._path = _path(state_dir, host)
        self._held = contextlib.ExitStack()
        self._descriptor: int | None = None

    def exchange(self, note: Note, others: list[str]) -> dict[str, Note | None]:
        """Writes ours, and reads theirs. Raises StoreError."""
        try:
            self._check_in_place()
            descriptor = self._descriptor or self._open()
            os.pwrite(descriptor, _NOTE.dump_json(note).ljust(_SIZE), 0)
            os.fsync(descriptor)
            return {host: read(self._state_dir, host) for host in others}
        except (OSError, StoreError) as error:
            self._descriptor = None
            with contextlib.suppress(OSError):
                self._held.close()
            if isinstance(error, StoreError):
                raise
            raise StoreError(f"cannot use {self._state_dir}: {error.strerror}") from None

    def _check_in_place(self) -> None:
        """Storage that is not mounted must not be taken for a new, empty cluster."""
        if not self._state_dir.is_dir():
            raise StoreError(
                f"the folder {self._state_dir} is missing: is the shared storage mounted?"
            )
        if (store := self._state_dir / FILE_NAME).exists():
            self.had_store = True
        elif self.had_store:
            raise StoreError(
                f"{store} has vanished: is the shared storage mounted? "
                "To begin with an empty store, restart the daemon"
            )
        elif not self._primary and not hosts(self._state_dir):
            # With a store of its own, it could act beside a daemon that runs alone on the primary.
            raise StoreError(
                f"the primary's daemon has not used {self._state_dir}: "
                "start that one, with the same state_dir on storage that both hosts share"
            )
        if self._descriptor and not os.path.samestat(os.stat(self._descriptor), self._path.stat()):
            raise StoreError(f"{self._state_dir} has been replaced")

    def _open(self) -> int:
        files.create(self._path)  # A daemon that runs alone lets go of the lock when it sees this.
        self._held.enter_context(files.locked(self._state_dir, shared=True))
        descriptor = os.open(self._path, os.O_RDWR)
        self._held.callback(os.close, descriptor)
        fcntl.lockf(descriptor, fcntl.LOCK_EX)
        os.ftruncate(descriptor, _SIZE)
        self._descriptor = descriptor
        return descriptor
