"""Holding a job's prolog until its nodes have registered, so that Slurm starts it at once."""

import asyncio
import contextlib
from collections.abc import Iterable
from dataclasses import dataclass

from slurmhelper.daemon.fleet.fleet import Fleet
from slurmhelper.lifecycle.observation import Power
from slurmhelper.lifecycle.states import State


def must_wait(fleet: Fleet, job: int, nodes: Iterable[str]) -> bool:
    for node in nodes:
        record, view = fleet.roster.of(node), fleet.sightings.nodes.get(node)
        if not record or not record.state or not view:
            continue
        if view.power is not Power.ON:
            return True
        if fleet.paused:
            continue
        # Waiting for ACTIVE also keeps the events in the order that a person expects.
        if record.state is State.CREATING and record.hosts:
            return True
        if record.group.single_use and not (view.flagged and record.claim == job):
            return True
    return False


@dataclass
class _Prolog:
    job: int
    nodes: list[str]
    absences: int = 0


class Prologs:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._waiting: dict[asyncio.Event, _Prolog] = {}

    def __len__(self) -> int:
        return len(self._waiting)

    async def hold(self, job: int, nodes: list[str]) -> bool:
        """False if too many wait already: each is a process on the controller."""
        if not must_wait(self._fleet, job, nodes):
            return True
        if len(self._waiting) >= self._fleet.settings.slurm.max_waiting_prologs:
            return False
        ready = asyncio.Event()
        self._waiting[ready] = _Prolog(job, nodes)
        nodesets = self._fleet.settings.nodesets.values()
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(max(each.boot_timeout for each in nodesets) + 60):
                    await ready.wait()
        finally:
            del self._waiting[ready]
        return True

    def release(self, *, everyone: bool = False) -> None:
        fleet = self._fleet
        for ready, prolog in self._waiting.items():
            there = fleet.sightings.jobs.get(prolog.nodes[0], ())
            prolog.absences += all(each.job != prolog.job for each in there)
            # Slurm cannot restart a requeued job while its prolog runs. One absence proves
            # nothing, because that reading can be older than the prolog.
            if everyone or prolog.absences > 1 or not must_wait(fleet, prolog.job, prolog.nodes):
                ready.set()
