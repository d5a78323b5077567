"""Storing text of any origin. Slurm passes on whatever bytes a user typed, Python keeps those that
are not UTF-8 as lone surrogates, and SQLite refuses such a string."""

import sqlite3
from collections.abc import Iterable
from typing import Any


def storable(text: str) -> str:
    r"""A byte that is not UTF-8 is spelt out, as in `caf\xe9`."""
    try:
        return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    except UnicodeEncodeError:  # JSON can bring surrogates that stand for no byte.
        return text.encode(errors="backslashreplace").decode()


def _row(values: Iterable[object]) -> list[object]:
    return [storable(v) if isinstance(v, str) and not v.isascii() else v for v in values]


class Connection(sqlite3.Connection):
    """It takes any string as a parameter. Parameters are by position."""

    def execute(self, sql: str, parameters: Any = (), /) -> sqlite3.Cursor:
        return super().execute(sql, _row(parameters))

    def executemany(self, sql: str, parameters: Iterable[Any], /) -> sqlite3.Cursor:
        return super().executemany(sql, map(_row, parameters))
