"""Reading files in the syntax of slurm.conf, through their Include lines, as Slurm does."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from slurmhelper.errors import BadInput
from slurmhelper.model.capabilities import Capabilities

_PAIR = re.compile(r'([A-Za-z0-9_.]+)\s*=\s*(?:"([^"]*)"|(\S*))')
_COMMENT = re.compile(r"(?<!\\)#.*")
_MAX_BYTES = 64 * 1024 * 1024
_MAX_DEPTH = 16


@dataclass(frozen=True)
class Line:
    """One line as Slurm sees it: continued lines are joined, and comments are gone."""

    path: Path
    start: int  # where `raw` begins in the file's text
    raw: str  # with its comments and line ends
    text: str

    @cached_property
    def pairs(self) -> dict[str, str]:
        """Keys are in lower case, because Slurm ignores their case."""
        return {key.lower(): quoted or bare for key, quoted, bare in _PAIR.findall(self.text)}

    @property
    def key(self) -> str:
        """The first one, which tells a NodeName line from a PartitionName line."""
        return next(iter(self.pairs), "")

    @property
    def included(self) -> str | None:
        match = re.fullmatch(r"include\s+(\S+)", self.text, re.IGNORECASE)
        return match[1] if match else None

    def without(self, unwanted: Callable[[str], object]) -> str:
        """Its text, less the keys that are unwanted."""
        return _PAIR.sub(lambda pair: "" if unwanted(pair[1].lower()) else pair[0], self.text)


def read_text(path: Path) -> str:
    """Every byte survives being written back."""
    try:
        with path.open("rb") as file:
            raw = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}") from None
    if len(raw) > _MAX_BYTES:
        raise BadInput(f"{path}: larger than the limit of {_MAX_BYTES >> 20} MiB")
    return raw.decode(errors="surrogateescape")


def split_lines(path: Path, text: str) -> Iterator[Line]:
    start = end = int(text.startswith("\ufeff"))
    pending = ""
    for physical in text[start:].split("\n"):
        end += len(physical) + 1
        pending += _COMMENT.sub("", physical).rstrip()
        if pending.endswith("\\") and end <= len(text):
            pending = pending[:-1]
            continue
        if pending := pending.removesuffix("\\").strip():
            yield Line(path, start, text[start:end], pending)
        start, pending = end, ""


class Reader:
    """Reads slurm.conf, and then the files beside it, which can depend on its ClusterName."""

    def __init__(
        self, folder: Path, slurm: Capabilities, planned: Mapping[Path, str | None] | None = None
    ) -> None:
        """`planned` holds what files will contain, with None for those that will be gone."""
        self.texts: dict[Path, str] = {}  # of the files read so far
        self._folder = folder
        self._slurm = slurm
        self._planned = {path.resolve(): text for path, text in (planned or {}).items()}
        self._cluster = ""

    def exists(self, path: Path) -> bool:
        return self._planned.get(path.resolve(), "" if os.path.exists(path) else None) is not None

    def text(self, path: Path) -> str:
        if path not in self.texts:
            planned = self._planned.get(path.resolve())
            self.texts[path] = read_text(path) if planned is None else planned
        return self.texts[path]

    def target(self, line: Line) -> Path:
        """The file that an Include line names."""
        name = (line.included or "").replace("%c", self._cluster)
        if "\0" in name:
            raise BadInput(f"{line.path}: Include {name!r} is not a file's name")
        return (self._folder if self._slurm.includes_from_top else line.path.parent) / name

    def lines(
        self, path: Path, unread: Callable[[Path], bool] = lambda _: False, depth: int = 0
    ) -> Iterator[Line]:
        """An Include line is given only if its file is to stay `unread`."""
        if depth > _MAX_DEPTH:
            raise BadInput(f"{path}: Include lines nest more than {_MAX_DEPTH} deep")
        for line in split_lines(path, self.text(path)):
            self._cluster = line.pairs.get("clustername", self._cluster).lower()
            if not line.included or unread(target := self.target(line)):
                yield line
                continue
            for each in sorted(glob.glob(str(target))) if "*" in line.included else [target]:
                yield from self.lines(Path(each), unread, depth + 1)
