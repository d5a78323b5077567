"""Holding a job's prolog until its nodes have registered, so that Slurm starts it at once."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from slurmhelper.controller.barred_jobs import has_paid_node
from slurmhelper.controller.state import ClusterState
from slurmhelper.model.nodes import Power
from slurmhelper.model.phases import Serving
from slurmhelper.model.states import State
from slurmhelper.timing import wait_for_event


def may_be_barred(state: ClusterState, job: int, nodes: Sequence[str], account: str) -> bool:
    """Whether the job's account is stopped, and no reading has let this run through yet."""
    if account.lower() not in state.account_budgets.stops or not has_paid_node(state, nodes):
        return False
    there = state.observed.jobs.get(nodes[0], ())
    return not any(each.job == job and not each.started for each in there)


def must_wait(state: ClusterState, job: int, nodes: Iterable[str]) -> bool:
    for node in nodes:
        record, view = state.groups.of(node), state.observed.nodes.get(node)
        if not record or not record.state or not view:
            continue
        if view.power is not Power.ON:
            return True
        if state.facts.paused or record.group.name in state.errors:
            continue
        # Waiting for ACTIVE also keeps the events in the order that a person expects.
        if record.state is State.CREATING and record.hosts:
            return True
        serves_it = isinstance(record.phase, Serving) and record.phase.job == job
        if record.group.single_use and not (view.powers_down_when_idle and serves_it):
            return True
    return False


@dataclass
class _Prolog:
    job: int
    nodes: list[str]
    account: str
    absences: int = 0


class Prologs:
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._waiting: dict[asyncio.Event, _Prolog] = {}

    def __len__(self) -> int:
        return len(self._waiting)

    async def wait_for_nodes(self, job: int, nodes: list[str], account: str = "") -> bool:
        """False if too many wait already: each is a process on the controller."""
        if not may_be_barred(self._state, job, nodes, account):
            if not must_wait(self._state, job, nodes):
                return True
            if len(self._waiting) >= self._state.settings.slurm.max_waiting_prologs:
                return False
        ready = asyncio.Event()
        self._waiting[ready] = _Prolog(job, nodes, account)
        nodesets = self._state.settings.nodesets.values()
        try:
            await wait_for_event(ready, max(each.boot_timeout for each in nodesets) + 60)
        finally:
            del self._waiting[ready]
        return True

    def release(self, *, everyone: bool = False) -> None:
        state = self._state
        for ready, prolog in self._waiting.items():
            if prolog.job in state.observed.barred_jobs and not everyone:
                continue
            there = state.observed.jobs.get(prolog.nodes[0], ())
            prolog.absences += all(each.job != prolog.job for each in there)
            # Slurm cannot restart a requeued job while its prolog runs. One absence proves
            # nothing, because that reading can be older than the prolog.
            job, nodes = prolog.job, prolog.nodes
            waits = must_wait(state, job, nodes) or may_be_barred(state, job, nodes, prolog.account)
            if everyone or prolog.absences > 1 or not waits:
                ready.set()
