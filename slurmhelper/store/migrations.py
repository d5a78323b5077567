"""The schema, as the steps that build it. A released step is never edited: add another."""

import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path

from slurmhelper.store import format1, format5

Statement = str | Callable[[sqlite3.Connection, Path | None], None]

STEPS: Sequence[Sequence[Statement]] = (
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
    (
        "ALTER TABLE events ADD COLUMN writer TEXT NOT NULL DEFAULT ''",
        "CREATE TABLE job_effects (key TEXT PRIMARY KEY, effect TEXT NOT NULL) WITHOUT ROWID",
        # `hosts` is NULL until the outcome of the order's launch is known.
        """CREATE TABLE orders (
            token TEXT PRIMARY KEY, launch TEXT, place TEXT, whole INTEGER, nodes TEXT, slice TEXT,
            sent REAL, hosts TEXT
        )""",
        "CREATE INDEX orders_by_launch ON orders (launch)",
        "CREATE INDEX orders_by_age ON orders (sent)",
        """CREATE TABLE servers (
            provider TEXT NOT NULL,
            node TEXT NOT NULL,
            nodeset TEXT NOT NULL,
            bmc TEXT NOT NULL,
            held INTEGER NOT NULL,
            PRIMARY KEY (provider, node)
        ) WITHOUT ROWID""",
        format1.convert,
    ),
    (
        "CREATE TABLE placements (run TEXT PRIMARY KEY, shares TEXT NOT NULL) WITHOUT ROWID",
        # These have been reported. Those that Slurm has forgotten are dropped at the first reading.
        """INSERT OR IGNORE INTO placements
            SELECT subject || '.0', '[]' FROM events WHERE type = 'job.placed'""",
    ),
    (
        """CREATE TABLE consoles (
            node TEXT PRIMARY KEY, instance_id TEXT NOT NULL, read_at REAL NOT NULL,
            text TEXT NOT NULL
        )""",
    ),
    (
        "ALTER TABLE spans ADD COLUMN provider TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE usage RENAME TO old_usage",
        # A key's columns come first, or SQLite 3.40's quick_check finds NULLs that are not there.
        """CREATE TABLE usage (
            day TEXT NOT NULL, nodeset TEXT NOT NULL, node TEXT NOT NULL, phase TEXT NOT NULL,
            provider TEXT NOT NULL,
            seconds REAL NOT NULL, compute REAL NOT NULL, disks REAL NOT NULL,
            PRIMARY KEY (day, nodeset, node, phase, provider)
        ) WITHOUT ROWID""",
        """INSERT INTO usage
            SELECT day, nodeset, node, phase, '', seconds, compute, disks FROM old_usage""",
        "DROP TABLE old_usage",
        """CREATE TABLE periods (
            node TEXT NOT NULL, nodeset TEXT NOT NULL, phase TEXT NOT NULL, provider TEXT NOT NULL,
            since REAL NOT NULL, until REAL NOT NULL, hourly REAL NOT NULL
        )""",
        # `kind` is jobs, or the kind of time that no job used.
        """CREATE TABLE charges (
            day TEXT NOT NULL, kind TEXT NOT NULL, uid INTEGER NOT NULL, account TEXT NOT NULL,
            user TEXT NOT NULL, hours REAL NOT NULL, amount REAL NOT NULL,
            PRIMARY KEY (day, kind, uid, account)
        ) WITHOUT ROWID""",
        """CREATE TABLE job_charges (
            day TEXT NOT NULL, job TEXT NOT NULL, uid INTEGER NOT NULL, account TEXT NOT NULL,
            provider TEXT NOT NULL, user TEXT NOT NULL, hours REAL NOT NULL, amount REAL NOT NULL,
            PRIMARY KEY (day, job, uid, account, provider)
        ) WITHOUT ROWID""",
    ),
    (format5.convert,),
)


class NewerSchema(Exception):
    pass


def version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def migrate(
    db: sqlite3.Connection, folder: Path | None, steps: Sequence[Sequence[Statement]] = STEPS
) -> None:
    """Bring the schema up to date. Each step happens whole or not at all."""
    found = version(db)
    if found > len(steps):
        raise NewerSchema(f"its schema is version {found}, and this release knows {len(steps)}")
    for number, statements in enumerate(steps[found:], found + 1):
        with db:
            db.execute("BEGIN IMMEDIATE")
            for statement in statements:
                if isinstance(statement, str):
                    db.execute(statement)
                else:
                    statement(db, folder)
            db.execute(f"PRAGMA user_version = {number}")
    if folder and found < 2:
        format1.remove_old_files(folder)
