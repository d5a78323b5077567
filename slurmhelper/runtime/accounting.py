"""Charging the nodes' time to the jobs that Slurm says ran in it."""

import asyncio
import contextlib
import math
from collections.abc import Mapping

import structlog

from slurmhelper.controller.inputs import Charged
from slurmhelper.controller.readings import awaits_restored_instances
from slurmhelper.cost import holdings
from slurmhelper.cost.chargeback import boots_ended, charges, in_service_from
from slurmhelper.cost.meter import Period
from slurmhelper.model.jobs import JobRun
from slurmhelper.runtime.clock import monotonic
from slurmhelper.runtime.runtime import Runtime
from slurmhelper.slurm import runs
from slurmhelper.slurm.commands import Commands
from slurmhelper.slurm.errors import SlurmError

log = structlog.get_logger()

_REST = 50  # times what a pass takes
_REST_WITH_BUDGETS = 15
_LONGEST_REST = 60.0
_USUAL_REST = 30.0
_LONGEST_WINDOW = 6 * 3600  # so that one sacct stays small after a long stop
_GIVE_UP_AFTER = 7 * 86_400
_CONFIGURATION_LASTS = 300.0


class Accounting:
    def __init__(self, runtime: Runtime, slurm: Commands) -> None:
        self.problem: str | None = None
        self._runtime = runtime
        self._state = runtime.state
        self._slurm = slurm
        self._configuration: Mapping[str, str] = {}
        self._configuration_read = -math.inf
        self._last_runs: list[JobRun] = []
        self._one_at_a_time = asyncio.Lock()

    @property
    def has_slurmdbd(self) -> bool | None:
        """None until Slurm has been asked."""
        storage = self._configuration.get("AccountingStorageType")
        return storage.endswith("slurmdbd") if storage else None

    async def run(self) -> None:
        while True:
            began = monotonic()
            if self._state.costs.has_periods:
                await self.catch_up()
            least, rest = min(_USUAL_REST, self._job_memory() / 2), _REST
            if (settings := self._state.settings).cost.accounts:
                least, rest = min(least, settings.slurm.poll_interval), _REST_WITH_BUDGETS
            await asyncio.sleep(max(least, min(rest * (monotonic() - began), _LONGEST_REST)))

    async def catch_up(self) -> None:
        """To the last whole second, which is as fine as Slurm's times are."""
        if awaits_restored_instances(self._state):
            return
        async with self._one_at_a_time:
            now = math.floor(self._runtime.writer.clock.now().wall)
            try:
                while self._state.facts.charged_until != now:
                    await self._charge_next(now)
                self.problem = None
            except Exception as error:  # It must not stop the lifecycle.
                if not self.problem:
                    log.warning("cannot charge jobs", error=str(error))
                self.problem = str(error)
                if self._state.facts.charged_until < now - _GIVE_UP_AFTER:
                    await self._runtime.writer.submit(Charged(now - _GIVE_UP_AFTER))

    async def _charge_next(self, now: int) -> None:
        since, costs = self._state.facts.charged_until, self._state.costs
        periods = costs.periods(since, now)
        start = min((each.start for each in periods), default=now)
        if (end := min(now, math.floor(start) + _LONGEST_WINDOW)) < now:
            periods = costs.periods(since, end)
        found = await self._charges(periods, start, end, now) if periods else None
        await self._runtime.writer.submit(found or Charged(end, (), self._state.facts.suspensions))

    async def _charges(
        self, periods: list[Period], start: float, end: float, now: float
    ) -> Charged:
        if monotonic() > self._configuration_read + _CONFIGURATION_LASTS:
            self._configuration = await self._slurm.configuration()
            self._configuration_read = monotonic()
        live, accounted = await runs.remembered(self._slurm), []
        if self.has_slurmdbd:
            # While slurmctld remembers the whole stretch, slurmdbd is not waited for.
            optional = [SlurmError] if now - start < self._job_memory() else []
            with contextlib.suppress(*optional):
                accounted = await runs.accounted(self._slurm, start, end)
        settings = self._state.settings
        memory = "MEMORY" in self._configuration.get("SelectTypeParameters", "").upper()
        shapes = {p.node: s for p in periods if (s := self._state.costs.shapes.get(p.nodeset))}
        sizes = self._state.costs.sightings.earlier_sizes(live)
        resized_at = await runs.resize_times(self._slurm, {size.job for size in sizes})
        sizes = holdings.with_resize_times(sizes, resized_at, now)
        counted, unseen = self._state.facts.suspensions, self._state.costs.unseen_boots

        def divide() -> Charged:
            found = holdings.merged(live, accounted, sizes, self._last_runs)
            self._last_runs = [run for run in found if run.end > end]
            found = [run for run in found if not shapes.keys().isdisjoint(run.nodes)]
            booted = boots_ended(unseen, found)
            found, suspensions = holdings.suspensions_between(found, counted, start, end, now)
            used = in_service_from(periods, booted)
            due = charges(used, found, shapes, settings.cost.zone, counts_memory=memory)
            return Charged(end, due, suspensions, booted)

        return await asyncio.to_thread(divide)

    def _job_memory(self) -> float:
        """How long slurmctld remembers a job that has ended."""
        seconds = self._configuration.get("MinJobAge", "300").split()[0]
        return int(seconds) or math.inf
