"""What a cloud would keep in labels, since a server has none. The methods block.

A note keeps a server listed after its node has left the configuration, until it is deleted.
"""

import contextlib
import json
import os
import uuid
from dataclasses import asdict, dataclass
from pathlib import Path


@dataclass(frozen=True)
class Note:
    nodeset: str
    bmc: str
    held: bool = False  # off, but stopped and not deleted


class Notes:
    """They lie in the state directory itself: a folder made by a command that root runs would
    shut the daemon out."""

    def __init__(self, folder: Path, provider: str) -> None:
        self._folder = folder
        self._prefix = f"server.{provider}."

    def read(self) -> dict[str, Note]:
        notes = {}
        for path in self._folder.glob(f"{self._prefix}*.json"):
            with contextlib.suppress(FileNotFoundError, ValueError, TypeError):
                notes[path.stem.removeprefix(self._prefix)] = Note(**json.loads(path.read_text()))
        return notes

    def write(self, node: str, note: Note) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        draft = self._folder / f".{uuid.uuid4()}"
        draft.write_text(json.dumps(asdict(note)))
        os.replace(draft, self._path(node))

    def add(self, node: str, note: Note) -> None:
        """Only if there is none."""
        with self._path(node).open("x") as file:
            json.dump(asdict(note), file)

    def erase(self, node: str) -> None:
        self._path(node).unlink(missing_ok=True)

    def _path(self, node: str) -> Path:
        return self._folder / f"{self._prefix}{node}.json"
