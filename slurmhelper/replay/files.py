"""Opening a log, and telling its format."""

import gzip
import io
import itertools
import re
import zlib
from collections.abc import Callable, Collection, Iterator
from datetime import tzinfo
from pathlib import Path

from slurmhelper.errors import BadInput
from slurmhelper.replay.log import Log
from slurmhelper.replay.sacct import read_sacct
from slurmhelper.replay.swf import read_swf

_LONGEST_LINE = 1 << 20
_MOST_LINES = 20_000_000  # Steps, comments and blank lines count too.
_LARGEST = 4 << 30
_GZIP = b"\x1f\x8b"


def read_log(
    path: Path, log: Log, zone: tzinfo, partitions: Collection[str], tell: Callable[[int], None]
) -> None:
    """`tell` hears how many lines have been read. Times without an offset are in `zone`."""
    try:
        with path.open("rb") as file:
            data = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file
            if file.seekable():  # Counting is far quicker than parsing. A pipe is read only once.
                _measure(data)
                data.seek(0)
            lines = _lines(io.TextIOWrapper(data, "utf-8-sig", errors="replace"), tell)
            first = next((each for each in lines if each[1].strip()), (0, ""))
            if not first[1] or "\0" in first[1]:
                raise BadInput("not text in UTF-8" if first[1] else "it is empty")
            if not re.match(r"\s*(;|[0-9]+\s+[-0-9.]+\s)", first[1]):
                read_sacct(first[1], lines, log, zone, partitions)
            elif partitions:
                raise BadInput("an SWF log has no names of partitions: leave out --partition")
            else:
                read_swf(itertools.chain([first], lines), log)
    except (BadInput, OSError, EOFError, zlib.error) as error:
        raise BadInput(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    log.jobs.sort(key=lambda job: job.arrival)


def _measure(data: io.BufferedIOBase) -> None:
    lines = size = 0
    while block := data.read(1 << 20):
        lines += max(block.count(b"\n"), block.count(b"\r"))
        _check_size(lines, size := size + len(block))


def _check_size(lines: int, size: int) -> None:
    if lines > _MOST_LINES or size > _LARGEST:
        limit = f"{_MOST_LINES:,} lines" if lines > _MOST_LINES else f"{_LARGEST >> 30} GiB"
        raise BadInput(f"more than the limit of {limit}: take a shorter period")


def _lines(text: io.TextIOBase, tell: Callable[[int], None]) -> Iterator[tuple[int, str]]:
    size = 0
    for number, line in enumerate(iter(lambda: text.readline(_LONGEST_LINE), ""), 1):
        if len(line) == _LONGEST_LINE:
            raise BadInput(f"line {number} is longer than the limit of 1 MiB")
        _check_size(number, size := size + len(line))
        if not number % 20_000:
            tell(number)
        yield number, line.rstrip("\n")
