"""Steady time: the wall clock, less the steps that it has taken while a daemon ran."""

import asyncio
import time

from slurmhelper.model.timestamps import Now
from slurmhelper.runtime.protocols import Clock

_LEAST_STEP = 2.0  # Anything less is drift, or a process that was held up between two readings.


class SystemClock:
    def wall(self) -> float:
        return time.time()

    def elapsed(self) -> float:
        return time.clock_gettime(time.CLOCK_BOOTTIME)  # It runs on through a suspension.

    def thread_time(self) -> float:
        return time.thread_time()


class SteadyClock:
    def __init__(self, clock: Clock, offset: float) -> None:
        self._clock = clock
        self._offset = offset
        self._lead = clock.wall() - clock.elapsed()

    def now(self) -> Now:
        wall = self._clock.wall()
        before, self._lead = self._lead, wall - self._clock.elapsed()
        if abs(self._lead - before) > _LEAST_STEP:
            self._offset += self._lead - before
        return Now(wall - self._offset, self._offset)


def monotonic() -> float:
    """For pauses and rates: the time that the event loop sleeps by."""
    return asyncio.get_running_loop().time()
