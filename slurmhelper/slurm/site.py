"""Reading a site's own slurm.conf, so that what we render can merge with it."""

import glob
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from slurmhelper.errors import BadInput

HEADER = "# Written by `slurmhelper render`. Change slurmhelper's configuration, not this file."
_PAIR = re.compile(r'([A-Za-z0-9_.]+)\s*=\s*(?:"([^"]*)"|(\S*))')
_COMMENT = re.compile(r"(?<!\\)#.*")
_RECORDS = ("nodename", "partitionname", "nodeset", "downnodes", "frontendname")
_MAX_BYTES = 64 * 1024 * 1024
_MAX_DEPTH = 16


@dataclass
class Site:
    """Keys are in lower case, because Slurm ignores their case."""

    values: dict[str, list[str]] = field(default_factory=dict)
    records: list[dict[str, str]] = field(default_factory=list)  # NodeName lines and the like
    rendered: list[Path] = field(default_factory=list)  # our own files, where they are included
    late: set[str] = field(default_factory=set)  # keys that are set after one of those

    def get(self, key: str) -> str | None:
        """The value in force: the last one."""
        return self.values.get(key.lower(), [""])[-1] or None

    def items(self, key: str) -> list[str]:
        return [item for item in (self.get(key) or "").split(",") if item]

    def named(self, key: str) -> list[dict[str, str]]:
        return [record for record in self.records if next(iter(record)) == key.lower()]


def read_site(path: Path, *, ours: Path | None = None) -> Site:
    """`ours` is the file about to be rendered, which may be included before it exists."""
    site = Site()
    _read(path, site, ours.resolve() if ours else None, 0)
    return site


def _read(path: Path, site: Site, ours: Path | None, depth: int) -> None:
    if depth > _MAX_DEPTH:
        raise BadInput(f"{path}: Include lines nest more than {_MAX_DEPTH} deep")
    if path.resolve() == ours or (text := _text(path)).startswith(HEADER):
        site.rendered.append(path)
        return
    for line in _logical_lines(text):
        if include := re.fullmatch(r"include\s+(\S+)", line, re.IGNORECASE):
            name = include[1].replace("%c", (site.get("ClusterName") or "").lower())
            if "\0" in name:
                raise BadInput(f"{path}: Include {name!r} is not a file's name")
            target = path.parent / name
            for each in sorted(glob.glob(str(target))) if "*" in name else [target]:
                _read(Path(each), site, ours, depth + 1)
            continue
        pairs = [(key.lower(), quoted or bare) for key, quoted, bare in _PAIR.findall(line)]
        if pairs and pairs[0][0] in _RECORDS:
            site.records.append(dict(pairs))
        else:
            for key, value in pairs:
                site.values.setdefault(key, []).append(value)
                if site.rendered:
                    site.late.add(key)


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}") from None
    if len(raw) > _MAX_BYTES:
        raise BadInput(f"{path}: larger than the limit of {_MAX_BYTES >> 20} MiB")
    return raw.decode("utf-8-sig", errors="surrogateescape")


def _logical_lines(text: str) -> Iterator[str]:
    pending = ""
    for raw in text.split("\n"):
        line = _COMMENT.sub("", raw).rstrip()
        if line.endswith("\\"):
            pending += line[:-1]
        else:
            yield (pending + line).strip()
            pending = ""
    yield pending.strip()
