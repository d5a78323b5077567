"""Replacing a file in one step, so that a reader finds the old one or the whole new one."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: Path, *, durable: bool = False, shared: bool = False) -> Iterator[Path]:
    """Yields the path of a draft, which takes the file's place if the block succeeds.

    A `durable` file survives a power cut. A `shared` one may have several writers at once, so each
    gets its own draft. Otherwise the next draft replaces one that a crash has left.
    """
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4) if shared else 'new'}")
    try:
        draft.unlink(missing_ok=True)
        yield draft
        (put_in_place if durable else os.replace)(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise


def put_in_place(draft: Path, target: Path) -> None:
    """Renames a finished file, so that a power cut leaves the old one or the whole new one."""
    _sync(draft)
    draft.replace(target)
    _sync(target.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
