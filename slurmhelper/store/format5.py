"""Turning the jobs, reservations and amounts in the sentences of format 5 into private fields."""

import json
import re
import sqlite3
from pathlib import Path

from slurmhelper.model.private_fields import private

# These match within JSON text, so a character can be an escape.
_ESCAPE = r'\\(?:u[0-9a-f]{4}|["\\])'
_JOB = r"[0-9]+(?:[_+][0-9]+)?"
_JOBS = re.compile(rf"\bjobs? ({_JOB}(?:, {_JOB})*)")
_RESERVATION = re.compile(rf'\bthe reservation (?!has ended)((?:[^\s"\\]|{_ESCAPE})+)')
_AMOUNT = re.compile(rf'(?<=budget) of ([0-9][^\s"\\]* (?:[^"\\]|{_ESCAPE}){{1,20}}?)(?= is )')


def convert(db: sqlite3.Connection, _: Path | None) -> None:
    for table, key, column in (("events", "sequence", "data"), ("groups", "name", "record")):
        rows = db.execute(f"SELECT {key}, CAST({column} AS BLOB) FROM {table}")
        # A record that is not ASCII is damaged, and is left as it is.
        texts = ((name, text.decode()) for name, text in rows if text.isascii())
        changed = [(new, name) for name, text in texts if (new := with_fields(text)) != text]
        db.executemany(f"UPDATE {table} SET {column} = ? WHERE {key} = ?", changed)


def with_fields(text: str) -> str:
    """Takes JSON, and returns JSON."""
    text = _JOBS.sub(lambda found: private("job", *found[1].split(", ")), text)
    text = _RESERVATION.sub(lambda found: private("reservation", _unescaped(found)), text)
    return _AMOUNT.sub(lambda found: private("amount", _unescaped(found)), text)


def _unescaped(found: re.Match[str]) -> str:
    return str(json.loads(f'"{found[1]}"', strict=False))
