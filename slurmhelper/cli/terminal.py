"""Output for people and for programs."""

import json
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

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


def plain(text: object) -> str:
    """With control characters spelt out, so that no text can steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2 if sys.stdout.isatty() else None))


def warn(message: str) -> None:
    print(f"slurmhelper: warning: {plain(message)}", file=sys.stderr)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
