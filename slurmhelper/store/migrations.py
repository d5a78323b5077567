"""The schema, as the steps that build it. A released step is never edited: add another."""

import sqlite3
from collections.abc import Sequence

STEPS: Sequence[Sequence[str]] = (
    (
        "CREATE TABLE groups (name TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID",
        "CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID",
        # AUTOINCREMENT, so that a sequence number is not used again after old events are dropped.
        """CREATE TABLE events (
            sequence INTEGER PRIMARY KEY AUTOINCREMENT,
            time REAL NOT NULL,
            type TEXT NOT NULL,
            topic TEXT NOT NULL,
            subject TEXT NOT NULL,
            data TEXT NOT NULL
        )""",
        "CREATE INDEX events_by_subject ON events (subject, sequence)",
        """CREATE TABLE spans (
            node TEXT PRIMARY KEY,
            nodeset TEXT NOT NULL,
            phase TEXT NOT NULL,
            since REAL NOT NULL,
            compute REAL NOT NULL,
            disks REAL NOT NULL
        ) WITHOUT ROWID""",
        """CREATE TABLE usage (
            day TEXT NOT NULL,
            nodeset TEXT NOT NULL,
            node TEXT NOT NULL,
            phase TEXT NOT NULL,
            seconds REAL NOT NULL,
            compute REAL NOT NULL,
            disks REAL NOT NULL,
            PRIMARY KEY (day, nodeset, node, phase)
        ) WITHOUT ROWID""",
    ),
)


class NewerSchema(Exception):
    pass


def migrate(db: sqlite3.Connection, steps: Sequence[Sequence[str]] = STEPS) -> None:
    """Bring the schema up to date. Each step happens whole or not at all."""
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > len(steps):
        raise NewerSchema(f"its schema is version {version}, and this release knows {len(steps)}")
    for number, statements in enumerate(steps[version:], version + 1):
        with db:
            db.execute("BEGIN IMMEDIATE")
            for statement in statements:
                db.execute(statement)
            db.execute(f"PRAGMA user_version = {number}")
