"""Feeds the meter from what is stored and what Slurm says, and holds the cluster to its budget."""

import asyncio
import time
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import asdict
from datetime import date
from typing import Any

from pydantic import BaseModel

from slurmhelper.config.settings import Settings
from slurmhelper.cost import budget, report
from slurmhelper.cost.meter import Meter, Phase, Span, day_of, phase_of
from slurmhelper.daemon.control import Reply
from slurmhelper.daemon.cycle import Cycle
from slurmhelper.daemon.fleet.fleet import Fleet
from slurmhelper.daemon.journal import Journal
from slurmhelper.daemon.pacing import paced
from slurmhelper.events.envelope import Event, cluster_event
from slurmhelper.lifecycle.record import Record
from slurmhelper.store.database import Changes
from slurmhelper.store.usage import usage_since

_TICK = 0.5
_WHOLE = "/"  # in front of a nodeset's name, for its always-on span. No node's name has one.


class _Query(BaseModel):
    by: report.Grouping = "nodeset"
    since: date | None = None
    last: float | None = None  # seconds


class Accounts:
    def __init__(self, fleet: Fleet, journal: Journal, cycle: Cycle) -> None:
        self.meter = Meter({}, fleet.settings.cost.zone, 0)
        self.standings: list[budget.Standing] = []
        self.idle_since: dict[str, float] = {}  # by node
        self._fleet = fleet
        self._journal = journal
        self._cycle = cycle
        self._news: deque[tuple[float, Mapping[str, Record | None]]] = deque()
        self._busy: Collection[str] = ()
        self._basis: tuple[Settings | None, str] = None, ""  # the prices, and the day
        self._announced: list[str] = []
        self._lock = asyncio.Lock()

    async def start(self) -> None:
        """Catch up with the time that the daemon was down, before any node can be created."""
        spans, facts = await self._journal.use(lambda store: (store.spans(), store.facts()))
        now, zone, records = time.time(), self.meter.zone, self._fleet.roster.records
        self.meter = Meter(spans, zone, now)
        self._announced = facts.get("budget_alarms", [])
        self._busy = {node for node, span in spans.items() if span.phase is Phase.BUSY}
        self.idle_since = {n: span.since for n, span in spans.items() if span.phase is Phase.IDLE}
        async for record in paced(list(records.values())):
            self._meter(record, min(record.since, now))
        await self._store([], {})
        month = f"{day_of(now, zone)[:7]}-01"
        spent = await asyncio.to_thread(self._report, month, "day", now)
        self.meter.spent_on.update((row["day"], row["total"]) for row in spent["rows"])
        self._journal.listeners.append(self._hear)
        await self.settle()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_TICK)
            await self.settle()

    def _hear(self, changes: Changes) -> None:
        if changes.records:
            self._news.append((time.time(), changes.records))

    async def settle(self) -> None:
        async with self._lock:
            while self._news:
                at, records = self._news.popleft()
                async for record in paced(filter(None, records.values())):
                    self._meter(record, at)
            now = time.time()
            await self._see_jobs(now)
            await self._renew(now)
            self.meter.advance(now)
            await self._store(*self._check_budgets(now))

    async def _see_jobs(self, now: float) -> None:
        before, after = self._busy, self._fleet.sightings.jobs
        if after is not before and self._cycle.turns:
            self._busy = after
            async for node in paced(after.keys() ^ before):
                if record := self._fleet.roster.of(node):
                    self._meter(record, now)

    async def _renew(self, now: float) -> None:
        """Begin every span again at new prices, and daily, so that no open span grows long."""
        settings, meter = self._fleet.settings, self.meter
        today = day_of(now, settings.cost.zone)
        if self._basis[0] is settings and self._basis[1] == today:
            return
        self._basis = settings, today
        async for node, span in paced(list(meter.spans.items())):
            if node in self._fleet.roster.owners:
                meter.begin(node, self._span(span.nodeset, span.phase, now, span))
            else:
                meter.end(node, now)
        for name, nodeset in settings.nodesets.items():
            one = self._span(name, Phase.ALWAYS_ON, now, None)
            whole = {"compute": one.compute * nodeset.size, "disks": one.disks * nodeset.size}
            meter.begin(_WHOLE + name, Span(name, Phase.ALWAYS_ON, now, **whole))
        meter.zone = settings.cost.zone

    def _meter(self, record: Record, at: float) -> None:
        nodeset = record.group.nodeset
        for node in record.group.nodes:
            phase, span = phase_of(record, node in self._busy), self.meter.spans.get(node)
            if phase is (span.phase if span else None):
                continue
            if phase:
                self.meter.begin(node, self._span(nodeset, phase, at, span))
            else:
                self.meter.end(node, at)
            if phase is Phase.IDLE:
                self.idle_since[node] = at
            else:
                self.idle_since.pop(node, None)

    def _span(self, name: str, phase: Phase, at: float, before: Span | None) -> Span:
        nodeset = self._fleet.settings.nodesets.get(name)
        # A nodeset that has left the configuration keeps its price until its instances are gone.
        price = nodeset.price if nodeset else before
        return Span(name, phase, at, price.compute if price else 0, price.disks if price else 0)

    def _check_budgets(self, now: float) -> tuple[list[Event], dict[str, Any]]:
        fleet, cluster = self._fleet, self._fleet.settings.cluster
        today = day_of(now, self.meter.zone)
        self.standings = budget.standings(fleet.settings.cost, self.meter.spent_on, today)
        reason, alarms = budget.stop_reason(self.standings), budget.alarms(self.standings)
        if reason != fleet.spending_stop:
            fleet.stop_spending(reason)
            self._cycle.wake()
        if list(alarms) == self._announced:
            return [], {}
        events = []
        for type, standing in (each for key, each in alarms.items() if key not in self._announced):
            message = f"80% of {standing.name} is spent"
            if type == "budget_exceeded":
                message = f"{standing.name} is used up, so no dynamic node is created"
            events.append(cluster_event(type, cluster, now, message, **_public(standing)))
        if not reason and any(key.startswith("budget_exceeded") for key in self._announced):
            message = "no budget is used up, so dynamic nodes are created again"
            events.append(cluster_event("budget_restored", cluster, now, message))
        self._announced = list(alarms)
        return events, {"budget_alarms": self._announced}

    async def _store(self, events: list[Event], facts: dict[str, Any]) -> None:
        usage, spans = self.meter.take_changes()
        if changes := Changes(events=events, facts=facts, usage=usage, spans=spans):
            await self._journal.commit(changes)

    def budgets(self) -> list[dict[str, Any]]:
        return [_public(each) for each in self.standings]

    async def cost(self, message: dict[str, Any]) -> Reply:
        asked, settings = _Query.model_validate(message), self._fleet.settings
        await self.settle()
        now, first_day = time.time(), str(asked.since or "")
        if asked.last is not None:
            first_day = day_of(min(max(0, now - asked.last), now), self.meter.zone)
        return {
            "currency": settings.cost.currency,
            "time_zone": settings.cost.time_zone,
            "since": first_day or None,
            "by": asked.by,
            **await asyncio.to_thread(self._report, first_day, asked.by, now),
            "budgets": self.budgets(),
            "unpriced": [name for name, each in settings.nodesets.items() if not each.price],
        }

    def _report(self, first_day: str, by: report.Grouping, now: float) -> dict[str, Any]:
        usage = usage_since(self._journal.path, first_day, by, now, self.meter.zone)
        return report.summarise(usage, by)


def _public(standing: budget.Standing) -> dict[str, Any]:
    return asdict(standing) | {"spent": round(standing.spent, 6)}
