"""Output for people and for programs."""

import contextlib
import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import TYPE_CHECKING

from slurmhelper.errors import BadInput, Failure
from slurmhelper.events.envelope import as_json

if TYPE_CHECKING:
    from rich.console import Console
    from rich.status import Status
    from rich.table import Table

    from slurmhelper.site.reading.finding import Finding

_PROGRESS_EVERY = 2.0
STATE_STYLES = {
    "UNPROVISIONED": "dim",
    "CREATING": "yellow",
    "ACTIVE": "green",
    "SUSPENDING": "blue",
    "SUSPENDED": "blue",
    "REPAIRING": "magenta",
    "FAILED": "red",
    "DELETING": "cyan",
}


def console() -> "Console":
    from rich.console import Console

    # No markup, so that users' text stays text. A pipe gets whole lines.
    width = None if sys.stdout.isatty() else 10_000
    return Console(markup=False, highlight=False, emoji=False, width=width)


def table(*headings: str) -> "Table":
    from rich.table import Table

    made = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        made.add_column(heading, overflow="fold")
    return made


def stretch_last(made: "Table", *, wrap: bool) -> "Table":
    """On a narrow screen only the last column, which holds free text, gives way."""
    for column in made.columns[:-1]:
        column.no_wrap = True
    last = made.columns[-1]
    if sys.stdout.isatty():
        made.expand, last.ratio = True, 1
    if not wrap:
        last.no_wrap, last.overflow = True, "ellipsis"
    return made


def progress(doing: str) -> contextlib.AbstractContextManager["Status | None"]:
    """A spinner on standard error, if that is a terminal."""
    from rich.console import Console

    return Console(stderr=True).status(doing) if sys.stderr.isatty() else contextlib.nullcontext()


@contextlib.contextmanager
def counter(doing: str, unit: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Gives a function that shows how far it is. Without a terminal, it prints lines."""
    said = time.monotonic()

    def tell(done: int) -> None:
        nonlocal said
        text = f"{doing}: {done:,}{f' of {total:,}' if total else ''} {unit}"
        if spinner:
            spinner.update(text)
        elif time.monotonic() > said + _PROGRESS_EVERY:
            print(text, file=sys.stderr)
            said = time.monotonic()

    with progress(doing) as spinner:
        yield tell


def plain(text: object) -> str:
    """With control characters spelt out, so that no text can steer the terminal."""
    if (whole := str(text)).isprintable():
        return whole
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in whole)


def print_json(document: object) -> None:
    print(to_json(document, indent=2 if sys.stdout.isatty() else None))


def to_json(document: object, indent: int | None = None) -> str:
    return json.dumps(document, indent=indent, default=as_json)


def warn(message: str) -> None:
    print(f"slurmhelper: warning: {plain(message)}", file=sys.stderr)


def report(findings: Iterable["Finding"]) -> None:
    sys.stdout.flush()
    for each in findings:
        kind = "note" if each.level == "ok" else each.level
        print(f"slurmhelper: {kind}: {plain(each)}", file=sys.stderr)


def confirm(question: str, otherwise: str) -> None:
    sys.stdout.flush()
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if not (answer := sys.stdin.readline()):
        raise BadInput(f"no answer was given, so {otherwise}: pass --yes to go ahead")
    if answer.strip().lower() not in ("y", "yes"):
        raise Failure(otherwise)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def span(seconds: float) -> str:
    """Its two largest units, such as 4m05s."""
    minutes, rest = divmod(max(int(seconds), 0), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 24:
        return f"{hours // 24}d{hours % 24:02}h"
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def moment(timestamp: str) -> str:
    """In local time, as Slurm's commands show it."""
    return f"{datetime.fromisoformat(timestamp).astimezone():%Y-%m-%d %H:%M:%S}"


def clock(timestamp: str) -> str:
    return moment(timestamp)[-8:]
