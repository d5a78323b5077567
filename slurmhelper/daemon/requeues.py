"""Getting a job that lost its node going again, without Slurm's two-minute requeue delay."""

import asyncio
import time

import structlog

from slurmhelper.daemon.fleet.work import Work
from slurmhelper.slurm.commands import Commands, SlurmError

log = structlog.get_logger()

_PATIENCE = 120.0
_STILL_LEAVING = ("CONFIGURING", "RUNNING", "COMPLETING", "SUSPENDED")


class Requeues:
    def __init__(self, slurm: Commands) -> None:
        self._slurm = slurm
        self._hurry: dict[int, float] = {}  # by job: when to give up
        self._revive: set[int] = set()
        self._signals: dict[int, str] = {}
        self._work = asyncio.Event()

    def add(self, work: Work) -> None:
        self._signals |= work.signals
        self._revive |= work.revive
        self._hurry |= dict.fromkeys(work.requeued | work.revive, time.monotonic() + _PATIENCE)
        if self._signals or self._hurry:
            self._work.set()

    async def run(self) -> None:
        while True:
            await self._work.wait()
            try:
                await self._warn()
                # The pause also lets a cooldown reach Slurm first, so that the job goes elsewhere.
                await asyncio.sleep(0.3)
                await self._advance()
            except SlurmError as error:
                log.debug("cannot read the queue", error=str(error))
                await asyncio.sleep(1)
            if not self._hurry and not self._signals:
                self._work.clear()

    async def _warn(self) -> None:
        signals, self._signals = self._signals, {}
        known = await self._slurm.job_states() if signals else {}
        for job in signals.keys() & known.keys():
            try:
                await self._slurm.signal(known[job].label, signals[job])
            except SlurmError as error:
                log.warning("cannot warn a job of its preemption", job=job, error=str(error))

    async def _advance(self) -> None:
        jobs = dict(self._hurry)
        states = await self._slurm.job_states()
        for job, deadline in jobs.items():
            label, state = states.get(job, ("", "gone"))
            try:
                if state in ("FAILED", "COMPLETED") and job in self._revive:
                    self._revive.discard(job)
                    await self._slurm.requeue(label)
                    continue
                if state in _STILL_LEAVING and time.monotonic() < deadline:
                    continue
                if state == "PENDING":
                    await self._slurm.start_now(label)
            except SlurmError as error:
                log.info("a job could not be started again", job=job, error=str(error))
            if self._hurry.get(job) == deadline:
                del self._hurry[job]
                self._revive.discard(job)
