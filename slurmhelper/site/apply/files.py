"""Changing the files, keeping what they held, and putting that back."""

import contextlib
import fcntl
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from slurmhelper.errors import Failure
from slurmhelper.site.apply.plan import Change, current_text
from slurmhelper.site.render.output import replace_file


@contextlib.contextmanager
def only_apply(slurm_conf: Path) -> Iterator[None]:
    try:
        folder = os.open(slurm_conf.parent, os.O_RDONLY)
    except OSError as error:
        raise Failure(f"cannot open {slurm_conf.parent}: {error.strerror}") from None
    try:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Failure(f"another `slurmhelper apply` is at work on {slurm_conf}") from None
        except OSError:
            pass  # NFS locks no folders.
        yield
    finally:
        os.close(folder)


def check_writable(changes: Sequence[Change]) -> None:
    for change in changes:
        folder = next(each for each in change.path.resolve().parents if os.path.exists(each))
        if not os.access(folder, os.W_OK):
            raise Failure(f"cannot write in {folder}: run this as root")


def write(change: Change) -> None:
    _put(change.path, change.after, change.mode)


def _put(path: Path, text: str | None, mode: int | None) -> None:
    """A link stays a link, and a file of the site's keeps its owner and mode."""
    path = path.resolve()
    if text is None:
        path.unlink(missing_ok=True)
    elif path.exists():
        found = path.stat()
        replace_file(path, text, mode or stat.S_IMODE(found.st_mode), (found.st_uid, found.st_gid))
    else:
        replace_file(path, text, mode or 0o644)


class Transaction:
    def __init__(self, folder: Path, changes: Sequence[Change]) -> None:
        self.backup: Path | None = None
        self._folder = folder
        self._changes = changes
        self._written: list[tuple[Change, int | None]] = []  # each with the mode that it had
        self._new_folders: list[Path] = []
        # It outlives a killed `apply`, and tells the next that Slurm may not have read the files.
        self._marker = folder / ".unfinished"
        self.was_interrupted = self._marker.exists()

    def begin(self, read: Mapping[Path, str]) -> None:
        """`read` is what the plan was made from, which can be hours ago."""
        for path, text in {**read, **{each.path: each.before for each in self._changes}}.items():
            if current_text(path) != text:
                raise Failure(f"{path} has been changed meanwhile: run this again")
        paths = (self._marker, self._folder / "backups/x", *(each.path for each in self._changes))
        missing = {folder for path in paths for folder in path.parents if not folder.exists()}
        self._new_folders = sorted(missing, reverse=True)
        replace_file(self._marker, "", 0o644)
        self._back_up()
        for change in self._changes:
            mode = stat.S_IMODE(change.path.stat().st_mode) if change.path.exists() else None
            self._written.append((change, mode))
            write(change)

    def _back_up(self) -> None:
        for path in (each.path for each in self._changes if each.before):
            if not self.backup:
                (backups := self._folder / "backups").mkdir(exist_ok=True)
                name = time.strftime("%Y%m%d-%H%M%S-")
                self.backup = Path(tempfile.mkdtemp(prefix=name, dir=backups))
            copy = self.backup / path.resolve().relative_to("/")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, copy)

    def restore_files(self) -> None:
        for change, mode in reversed(self._written):
            if current_text(change.path) != change.before:
                _put(change.path, change.before, mode)

    def commit(self) -> None:
        self._marker.unlink(missing_ok=True)

    def forget(self) -> None:
        """Once the earlier files are in force again."""
        if not self.was_interrupted:
            self._marker.unlink(missing_ok=True)
        if self.backup:
            shutil.rmtree(self.backup, ignore_errors=True)
        for folder in self._new_folders:
            with contextlib.suppress(OSError):
                folder.rmdir()
