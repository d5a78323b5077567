"""Reading Slurm's reservations and queue for the nodesets that boot ahead."""

import asyncio
import time

import structlog

from slurmhelper.controller.inputs import Expect
from slurmhelper.model.pools import Booking
from slurmhelper.pools.ahead import for_jobs, for_reservations
from slurmhelper.runtime.clock import time_of_programs
from slurmhelper.runtime.runtime import Runtime
from slurmhelper.slurm.commands import Commands
from slurmhelper.slurm.jobs import QueueReader

log = structlog.get_logger()

_REST = 100  # times what a reading costs
_LONGEST_REST = 60.0


class BootAhead:
    def __init__(self, runtime: Runtime, slurm: Commands) -> None:
        self.problem: str | None = None
        self._runtime = runtime
        self._slurm = slurm
        self._queue = QueueReader(slurm)

    async def run(self) -> None:
        state = self._runtime.state
        while True:
            began = time_of_programs()
            try:
                bookings, self.problem = await self._read(), None
            except Exception as error:  # It is only a guess, and must not stop the lifecycle.
                if not self.problem:
                    log.warning("cannot boot ahead", error=str(error))
                bookings, self.problem = state.expected or (), str(error)
            if bookings != state.expected:
                self._runtime.writer.post(Expect(bookings))
                self._runtime.loop.wake()
            rest = min(_REST * (time_of_programs() - began), _LONGEST_REST)
            await asyncio.sleep(max(state.settings.slurm.poll_interval, rest))

    async def _read(self) -> tuple[Booking, ...]:
        configured = self._runtime.state.settings.nodesets.items()
        if not (nodesets := {name: each for name, each in configured if each.warm.boot_ahead}):
            return ()
        reservations = await self._slurm.reservations()
        partitions = {p for name, each in nodesets.items() for p in (name, *each.partitions)}
        jobs = await self._queue.in_partitions(partitions)
        horizon = 2 * max(each.boot_timeout for each in nodesets.values()) + _LONGEST_REST
        expected = await asyncio.to_thread(tuple, for_jobs(jobs, nodesets, time.time(), horizon))
        return (*for_reservations(reservations, nodesets), *expected)
