"""Checking a backup, and putting it in the store's place."""

import contextlib
import json
import os
import sqlite3
import time
from dataclasses import asdict, dataclass
from datetime import UTC
from pathlib import Path

from slurmhelper import atomic
from slurmhelper.errors import BadInput, Failure
from slurmhelper.store import backup, files, installation
from slurmhelper.store.database import Database
from slurmhelper.store.files import FILE_NAME, InUse, StoreError

_COMPANIONS = ("-wal", "-shm", "-journal")


@dataclass(frozen=True)
class Restored:
    last_event: int
    made_at: float | None  # An earlier release's backup does not say.
    paused: bool
    replaced: Path | None  # where the store that was there is now


def restore(source: Path, state_dir: Path, cluster: str, *, take_over: bool) -> Restored:
    """Nothing is changed unless the whole backup can be loaded, and no daemon runs."""
    store, draft = state_dir / FILE_NAME, state_dir / f".restoring/{FILE_NAME}"
    _check_source(source, store)
    try:
        with files.locked(state_dir), contextlib.ExitStack() as stack:
            _clear(draft)
            stack.callback(_clear, draft)
            origin = _copy(source, draft)
            last_event, paused = _load(source, draft, cluster)
            if origin and origin.installation and not take_over:
                _check_origin(source, origin, state_dir)
            if origin and origin.installation:
                installation.write(state_dir, origin.installation)
            replaced = _set_aside(store)
            _give_away(draft, state_dir)
            atomic.put_in_place(draft, store)
    except InUse:
        raise Failure(
            f"a daemon uses {state_dir}. Stop it on every controller first: "
            "systemctl stop slurmhelper.socket slurmhelper.service"
        ) from None
    except OSError as error:
        hint = "; run this as root or SlurmUser" if isinstance(error, PermissionError) else ""
        raise StoreError(f"cannot restore into {state_dir}: {error.strerror}{hint}") from None
    return Restored(last_event, origin.made_at if origin else None, paused, replaced)


def _check_source(source: Path, store: Path) -> None:
    try:
        if not source.is_file():
            raise BadInput(f"expected the file of a backup, and {source} is none")
        if store.exists() and source.samefile(store):
            raise BadInput(f"{source} is the store itself: name a backup")
        with source.open("rb") as file:
            if file.read(len(backup.MAGIC)) != backup.MAGIC:
                raise BadInput(f"{source} is not a backup. If it is compressed, unpack it first.")
    except OSError as error:
        raise BadInput(f"cannot read {source}: {error.strerror}") from None


def _copy(source: Path, draft: Path) -> backup.Origin | None:
    draft.parent.mkdir(0o700)
    draft.touch(0o640)
    uri = f"{source.absolute().as_uri()}?mode=ro"
    try:
        with contextlib.closing(sqlite3.connect(draft)) as copy:
            with contextlib.closing(sqlite3.connect(uri, uri=True)) as original:
                original.execute(
                    "PRAGMA schema_version"
                )  # `backup` would wait for a lock for ever.
                original.backup(copy)
            (verdict,) = copy.execute("PRAGMA integrity_check(1)").fetchone()
            facts = dict(copy.execute("SELECT name, value FROM facts"))
            if verdict == "ok" and "origin" not in facts:
                _date_by_content(copy)
        if verdict != "ok" or "cluster" not in facts:
            raise ValueError(verdict if verdict != "ok" else "it names no cluster")
        return backup.Origin(**json.loads(facts["origin"])) if "origin" in facts else None
    except (sqlite3.Error, ValueError, TypeError) as error:
        raise BadInput(f"{source} cannot be restored, so nothing was changed: {error}") from None


def _date_by_content(copy: sqlite3.Connection) -> None:
    """Gives a copy that does not say when it was made the time of its last event."""
    (made_at,) = copy.execute("SELECT coalesce(max(time), 0) FROM events").fetchone()
    with copy:
        copy.execute(
            "INSERT INTO facts VALUES ('origin', ?)",
            [json.dumps(asdict(backup.Origin(None, "", made_at)))],
        )


def _load(source: Path, draft: Path, cluster: str) -> tuple[int, bool]:
    """Opens it as the daemon will. Returns its last event, and whether it is paused."""
    try:
        with contextlib.closing(Database(draft, cluster, time.time())) as database:
            paused = database.read(time.time(), UTC).facts.paused
            return database.last_sequence(), paused
    except StoreError as error:
        # The advice after the cause is for the store in use.
        why = str(error).removeprefix(f"the store {draft} ").split(". ")[0].split(": give ")[0]
        raise BadInput(f"{source} {why}, so nothing was changed") from None


def _check_origin(source: Path, origin: backup.Origin, state_dir: Path) -> None:
    """On a staging controller, production's records would have production's instances deleted."""
    try:
        own = installation.read(state_dir)
    except StoreError:  # The backup mends it.
        own = None
    if own != origin.installation and origin.place != backup.place_of(state_dir):
        raise Failure(
            f"{source} is from another installation, at {origin.place}. This one would then own "
            "and delete its instances. If that one is gone for good, pass --take-over."
        )


def _set_aside(store: Path) -> Path | None:
    """With its journal, which SQLite would otherwise apply to the restored file."""
    kept = store.parent / backup.FOLDER / f"replaced-{backup.stamp(time.time())}-{os.getpid()}.db"
    existed = store.exists()
    files.make_folder(kept.parent)
    for suffix in ("", *_COMPANIONS):
        with contextlib.suppress(FileNotFoundError):
            os.rename(f"{store}{suffix}", f"{kept}{suffix}")
    return kept if existed else None


def _give_away(draft: Path, state_dir: Path) -> None:
    if os.geteuid() == 0:
        folder = state_dir.stat()
        os.chown(draft, folder.st_uid, folder.st_gid)


def _clear(draft: Path) -> None:
    for suffix in ("", *_COMPANIONS):
        Path(f"{draft}{suffix}").unlink(missing_ok=True)
    with contextlib.suppress(FileNotFoundError):
        draft.parent.rmdir()
