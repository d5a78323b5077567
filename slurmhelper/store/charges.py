"""Storing and reading what jobs have been charged."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator

from slurmhelper.controller.changes import Changes
from slurmhelper.cost.chargeback import Payer
from slurmhelper.cost.meter import Period, UsageKind
from slurmhelper.cost.report import JOBS, ChargeRow, Days, Factors, JobRow, PayerGrouping

_ADD = "DO UPDATE SET hours = hours + excluded.hours, amount = amount + excluded.amount"


def write_charges(db: sqlite3.Connection, changes: Changes) -> None:
    db.executemany("INSERT INTO periods VALUES (?, ?, ?, ?, ?, ?, ?)", changes.periods)
    if not (charged := changes.charged):
        return
    sums, jobs = [], []
    for day, payer, provider, *figures in changes.charges:
        if isinstance(payer, Payer):
            sums.append((day, JOBS, payer.uid, payer.account, payer.user, *figures))
            jobs.append((day, payer.job, payer.uid, payer.account, provider, payer.user, *figures))
        else:
            sums.append((day, payer, -1, "", "", *figures))
    db.executemany(
        "INSERT INTO charges VALUES (?, ?, ?, ?, ?, ?, ?) "
        f"ON CONFLICT (day, kind, uid, account) {_ADD}",
        sums,
    )
    db.executemany(
        "INSERT INTO job_charges VALUES (?, ?, ?, ?, ?, ?, ?, ?) "
        f"ON CONFLICT (day, job, uid, account, provider) {_ADD}",
        jobs,
    )
    db.execute("DELETE FROM periods WHERE until <= ?", [charged.until])
    db.execute("UPDATE periods SET since = max(since, ?)", [charged.until])
    db.execute("DELETE FROM job_charges WHERE day < ?", [charged.keep_jobs_from])


def read_periods(db: sqlite3.Connection) -> list[Period]:
    rows = db.execute("SELECT * FROM periods")
    return [Period(node, nodeset, UsageKind(phase), *rest) for node, nodeset, phase, *rest in rows]


def charged_accounts(db: sqlite3.Connection, first_day: str) -> dict[str, dict[str, float]]:
    found: dict[str, dict[str, float]] = defaultdict(dict)
    query = (
        "SELECT account, day, sum(amount) FROM charges WHERE day >= ? AND kind = ? GROUP BY 1, 2"
    )
    for account, day, amount in db.execute(query, [first_day, JOBS]):
        found[account][day] = amount
    return dict(found)


def _of(uid: int | None, account: str | None) -> tuple[str, list[object]]:
    """Returns the conditions, and their values, for one user's or one account's jobs."""
    wanted = {"AND uid = ?": uid, "AND account = ? COLLATE NOCASE AND uid >= 0": account}
    given = {condition: value for condition, value in wanted.items() if value is not None}
    return " ".join(given), list(given.values())


def read_charges(
    db: sqlite3.Connection,
    days: Days,
    by: PayerGrouping,
    uid: int | None,
    account: str | None = None,
) -> Iterator[ChargeRow]:
    """Reads the sums for everyone, or for one user or account. With `job`, all jobs are one row."""
    name, (whose, values) = "''" if by == "job" else by, _of(uid, account)
    query = (
        f"SELECT kind, {name}, sum(hours), sum(amount) FROM charges "
        f"WHERE day BETWEEN ? AND ? {whose} GROUP BY 1, 2"
    )
    return map(ChargeRow._make, db.execute(query, [*days, *values]))


def read_jobs(
    db: sqlite3.Connection,
    days: Days,
    uid: int | None,
    account: str | None = None,
    factors: Factors = (1, 1),
) -> list[JobRow]:
    """Reads a row for each job, in the order of their numbers, with its figures times `factors`."""
    whose, values = _of(uid, account)
    query = (
        "SELECT job, user, account, group_concat(DISTINCT provider), "
        f"round(sum(hours) * {factors[0]!r} * 1e6) / 1e6, "
        f"round(sum(amount) * {factors[1]!r} * 1e6) / 1e6 "
        f"FROM job_charges WHERE day BETWEEN ? AND ? {whose} GROUP BY job, uid, account "
        "ORDER BY CAST(job AS INTEGER), length(job), job"
    )
    return db.execute(query, [*days, *values]).fetchall()
