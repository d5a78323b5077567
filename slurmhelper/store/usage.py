"""Storing and reading usage."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import tzinfo

from slurmhelper.controller.changes import Changes, Stored
from slurmhelper.cost.meter import (
    HOUR,
    Meter,
    Span,
    Usage,
    UsageKind,
    by_day,
    day_of,
    period_of,
    usage_of,
)
from slurmhelper.cost.report import Days, UsageGrouping
from slurmhelper.store.charges import charged_accounts, read_periods, write_charges


def write_usage(db: sqlite3.Connection, changes: Changes) -> None:
    db.executemany(
        "INSERT INTO usage (day, nodeset, node, phase, seconds, compute, disks, provider) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?) "
        "ON CONFLICT (day, nodeset, node, phase, provider) DO UPDATE SET "
        "seconds = seconds + excluded.seconds, compute = compute + excluded.compute, "
        "disks = disks + excluded.disks",
        changes.usage,
    )
    spans = changes.spans.items()
    db.executemany(
        "INSERT OR REPLACE INTO spans VALUES (?, ?, ?, ?, ?, ?, ?)",
        [(node, *span) for node, span in spans if span],
    )
    db.executemany("DELETE FROM spans WHERE node = ?", [(n,) for n, span in spans if not span])
    write_charges(db, changes)


def ending_at_backup(stored: Stored, made_at: float, zone: tzinfo) -> Changes:
    """Returns the changes that end a restored store's usage at the time of its backup.

    Its instances may have been deleted at any time since, so each waits for a listing.
    """
    charged_until = stored.facts.charged_until
    made_at = max(made_at, charged_until, *(span.since for span in stored.spans.values()))
    meter = Meter(stored.spans, zone, made_at)
    for node in stored.spans:
        meter.end(node, made_at)
    usage, spans = meter.take_changes()
    due = (p._replace(start=max(p.start, charged_until)) for p in meter.ended if p.hourly)
    groups = {record.group.name: made_at for record in stored.records if record.hosts}
    return Changes(
        usage=usage,
        spans=spans,
        periods=[period for period in due if period.start < period.end],
        facts=replace(stored.facts, unconfirmed_since=groups | {**stored.facts.unconfirmed_since}),
    )


def with_usage(stored: Stored, db: sqlite3.Connection, now: float, zone: tzinfo) -> Stored:
    month, spent_on = Days(f"{day_of(now, zone)[:7]}-01"), defaultdict[str, float](float)
    for each in read_usage(db, month, "day", now, zone):
        if each.phase is not UsageKind.ALWAYS_ON:
            spent_on[each.day] += each.compute + each.disks
    return replace(
        stored,
        spans=read_spans(db),
        spent_on=spent_on,
        periods=read_periods(db),
        charged=charged_accounts(db, month.first),
    )


def read_usage(
    db: sqlite3.Connection, days: Days, by: UsageGrouping, now: float, zone: tzinfo
) -> Iterator[Usage]:
    """Open spans count up to `now`. Of day, nodeset, node and provider, only `by` is reliable."""
    query = (
        "SELECT day, nodeset, node, phase, sum(seconds), sum(compute), sum(disks), provider "
        f"FROM usage WHERE day BETWEEN ? AND ? GROUP BY {by}, phase"
    )
    for day, nodeset, node, phase, *rest in db.execute(query, days):
        yield Usage(day, nodeset, node, UsageKind(phase), *rest)
    for node, span in read_spans(db).items():
        yield from (u for u in usage_of(node, span, now, zone) if days.first <= u.day <= days.last)


def charged_total(db: sqlite3.Connection, days: Days, zone: tzinfo) -> tuple[float, float]:
    """The node-hours and the cost of all usage, up to the time that jobs are charged to."""
    (until,) = db.execute("SELECT total(value) FROM facts WHERE name = 'charged_until'").fetchone()
    seconds, amount = db.execute(
        "SELECT total(seconds), total(compute + disks) FROM usage "
        "WHERE day BETWEEN ? AND ? AND phase != ?",
        [*days, UsageKind.ALWAYS_ON],
    ).fetchone()
    open = [(period_of(node, span, until), 1) for node, span in read_spans(db).items()]
    later = [(each._replace(start=max(each.start, until)), -1) for each in read_periods(db)]
    for period, sign in open + later:
        for day, length in by_day(period.start, period.end, zone):
            if days.first <= day <= days.last and period.phase is not UsageKind.ALWAYS_ON:
                seconds += sign * length
                amount += sign * length / HOUR * period.hourly
    return seconds / HOUR, amount


def read_spans(db: sqlite3.Connection) -> dict[str, Span]:
    rows = db.execute("SELECT node, nodeset, phase, since, compute, disks, provider FROM spans")
    return {node: Span(nodeset, UsageKind(phase), *rest) for node, nodeset, phase, *rest in rows}
