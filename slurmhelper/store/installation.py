"""The installation's id, which tells its instances from those of a copy of its configuration.

It is a file of its own in `state_dir`. So it outlives a lost store, and a pair shares it.
"""

import contextlib
import os
import re
import secrets
from pathlib import Path

from slurmhelper.store import files
from slurmhelper.store.files import StoreError

FILE_NAME = "installation"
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


def write(state_dir: Path, id: str) -> str:
    path = state_dir / FILE_NAME
    draft = path.with_name(f".{FILE_NAME}.{secrets.token_hex(4)}")
    try:
        files.create(draft)
        draft.write_text(f"{id}\n")
        files.put_in_place(draft, path)
    except OSError as error:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise StoreError(f"cannot write {path}: {error.strerror}") from None
    return id
