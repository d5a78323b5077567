"""The installation's id, which tells its instances from those of a copy of its configuration.

It is a file of its own in `state_dir`. So it outlives a lost store, and a pair shares it. A
second file names the hosts that use the folder, so that a clone of a controller's disk is noticed.
"""

import re
import secrets
from collections.abc import Collection
from pathlib import Path

from slurmhelper import atomic
from slurmhelper.store import files
from slurmhelper.store.files import StoreError

FILE_NAME = "installation"
HOSTS_FILE = "controllers"
_ID = re.compile(r"[0-9a-f]{16}")  # It fits every platform's labels.


def read(state_dir: Path) -> str | None:
    """Returns the id, or None if there is none yet. Raises StoreError."""
    path = state_dir / FILE_NAME
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace").strip()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise StoreError(f"cannot read {path}: {error.strerror}") from None
    if not _ID.fullmatch(text):
        raise StoreError(
            f"{path} is damaged. Write the 16 characters of your instances' installation label "
            "into it, or delete it and then see `slurmhelper orphans`."
        )
    return text


def establish(state_dir: Path) -> str:
    """Returns the id, and draws one if there is none. Only for whoever may act."""
    return read(state_dir) or write(state_dir, secrets.token_hex(8))


def check_not_a_copy(state_dir: Path, hosts: Collection[str]) -> None:
    """Notes these controllers as the folder's users. Raises StoreError if it had only others.

    A copy has the original's id and records, and would delete its instances as leaks.
    """
    path, ours = state_dir / HOSTS_FILE, {host.partition(".")[0].lower() for host in hosts}
    try:
        noted = set(path.read_text(encoding="utf-8-sig", errors="replace").split())
    except FileNotFoundError:
        noted = set()
    except OSError as error:
        raise StoreError(f"cannot read {path}: {error.strerror}") from None
    if noted and noted.isdisjoint(ours):
        raise StoreError(
            f"{state_dir} was last used on {' and '.join(sorted(noted))}. If it is a copy, empty "
            "it, or this daemon would delete the original's instances. If the controller has "
            f"moved or has a new name, remove {path}."
        )
    if noted != ours:
        _replace(path, " ".join(sorted(ours)))


def write(state_dir: Path, id: str) -> str:
    _replace(state_dir / FILE_NAME, id)
    return id


def _replace(path: Path, line: str) -> None:
    try:
        with atomic.replacing(path, durable=True, shared=True) as draft:
            files.create(draft)
            draft.write_text(f"{line}\n", encoding="utf-8")
    except OSError as error:
        raise StoreError(f"cannot write {path}: {error.strerror}") from None
