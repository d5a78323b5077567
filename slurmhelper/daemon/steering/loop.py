"""The steering loop, and the requests that it serves."""

import asyncio
import contextlib
import os
import time
from typing import Any

import structlog
from pydantic import BaseModel, Field

from slurmhelper.affinity import ranking
from slurmhelper.affinity.explanation import booked
from slurmhelper.daemon.control import Handler, Reply
from slurmhelper.daemon.fleet.fleet import Fleet
from slurmhelper.daemon.journal import Journal
from slurmhelper.daemon.steering.decide import Change, Round, decide
from slurmhelper.daemon.steering.helm import Helm
from slurmhelper.daemon.steering.history import History
from slurmhelper.daemon.steering.picture import Picture, Reading
from slurmhelper.errors import BadInput, Failure
from slurmhelper.events.envelope import cluster_event
from slurmhelper.slurm import gate, npu_requests
from slurmhelper.slurm.commands import Commands, SlurmError
from slurmhelper.slurm.jobs import read_jobs
from slurmhelper.slurm.npu_nodes import read_nodes
from slurmhelper.slurm.reservations import read_reservations

log = structlog.get_logger()

_GLANCE = 0.05  # between looks at the filter's marker file
_FOLLOW_UP = 0.3  # The filter writes the marker just before its job exists.
_WHILE_JOBS_WAIT = 1.0
_BURST_GAP = 0.5
_LONGEST_BURST = 1.5
_LONGEST_REST = 60.0  # well within the gate's lease
_FAREWELL = 3.0


class _Rank(BaseModel):
    npus: int


class _Explain(BaseModel):
    job: str = Field(pattern=r"^[0-9]{1,10}([_+][0-9]{1,10})?$")


class _Fault(BaseModel):
    node: str
    device: int
    faulty: bool


class Steering:
    def __init__(self, fleet: Fleet, journal: Journal, slurm: Commands) -> None:
        self._fleet = fleet
        self._journal = journal
        self._slurm = slurm
        self.beats = 0  # rises while the loop lives, also when it has nothing to do
        self.problem: str | None = None
        self._holds_gate = False
        self._history = History()
        self._helm = Helm(slurm, self._history, self._beat)
        self._faults: dict[str, frozenset[int]] | None = None
        self._first_seen: dict[str, float] = {}  # of the jobs at the gate
        self._turning = asyncio.Lock()
        self._looking = asyncio.Lock()
        self._latest: tuple[float, Round] | None = None  # with the moment its reading began

    @property
    def ready(self) -> bool:
        """An NPU job that is submitted now will be steered."""
        return self._holds_gate or not self._fleet.settings.npu_nodesets

    def handlers(self) -> dict[str, Handler]:
        return {
            "rank": Handler(self._rank, privileged=False),
            "npus": Handler(self._npus, privileged=False),
            "explain": Handler(self._explain, privileged=False),
            "npu-fault": Handler(self._set_fault),
        }

    async def run(self) -> None:
        announced = False
        try:
            while True:
                marker, began = self._marker(), time.monotonic()
                pause = await self._try_turn()
                pause = min(pause, _FOLLOW_UP) if announced else pause
                if pause >= _WHILE_JOBS_WAIT:
                    # On a large cluster, reading must not become all that slurmctld does.
                    pause = max(pause, 3 * (time.monotonic() - began))
                announced = await self._rest(min(pause, _LONGEST_REST), marker)
        finally:
            if self._holds_gate:
                with contextlib.suppress(SlurmError, TimeoutError):
                    async with asyncio.timeout(_FAREWELL):
                        await npu_requests.release_all(self._slurm)

    def _beat(self) -> None:
        self.beats += 1

    def _marker(self) -> int:
        try:
            return self._fleet.settings.submit_marker.stat().st_mtime_ns
        except OSError:
            return 0

    async def _rest(self, seconds: float, marker: int) -> bool:
        """True if the filter announced a job."""
        end = time.monotonic() + seconds
        while True:
            self._beat()
            await asyncio.sleep(_GLANCE if self._fleet.settings.npu_nodesets else 1)
            if self._marker() != marker:
                return True
            if time.monotonic() >= end:
                return False

    async def _try_turn(self) -> float:
        """Returns how long the next turn can wait."""
        try:
            async with self._turning:
                pause = await self._turn()
        except Failure as error:
            if self.problem is None:
                log.warning("cannot steer NPU jobs", error=str(error))
            self.problem = str(error)
            return _WHILE_JOBS_WAIT
        self.problem = None
        return pause

    async def _turn(self) -> float:
        fleet = self._fleet
        if not fleet.settings.npu_nodesets:
            if self._holds_gate:
                await npu_requests.release_all(self._slurm)
                self._holds_gate = False
            return _WHILE_JOBS_WAIT
        round = await self._look()
        reading = round.picture.reading
        self._beat()
        await gate.hold(self._slurm, reading.reservations, reading.now)
        self._holds_gate = True
        if events := self._history.see(round):
            fleet.announce(*events)
            await self._journal.commit(fleet.take_changes())
        changes = self._gathered(round.changes)
        more = await self._helm.steer(round, changes)
        # A placeholder may go only once no waiting job can take its device.
        settled = all(each.job.course.gated for each in round.changes)
        await self._helm.guard(round.guarding, may_cancel=settled)
        if more:
            return 0
        if round.changes or round.guarding.awaited:
            return _FOLLOW_UP
        unheld = any(
            each.job.priority for each, _ in round.queue.not_due
        )  # A release is announced.
        if round.queue.waiters or unheld or round.picture.placeholders:
            return _WHILE_JOBS_WAIT
        return fleet.settings.slurm.poll_interval

    def _gathered(self, changes: list[Change]) -> list[Change]:
        """Waits for the rest of a burst, but only when a hasty choice could split it."""
        now = time.monotonic()
        new = {each.job.job.label: each.placement for each in changes if each.job.course.gated}
        self._first_seen = {job: self._first_seen.get(job, now) for job in new}
        ages = [now - seen for seen in self._first_seen.values()]
        arriving = ages and min(ages) < _BURST_GAP and max(ages) < _LONGEST_BURST
        if arriving and any(each and each.spoils_a_ring for each in new.values()):
            return [each for each in changes if not each.job.course.gated]
        return changes

    async def _look(self) -> Round:
        """From a reading that begins after this call. Callers that come together share one."""
        asked = time.monotonic()
        async with self._looking:
            if not self._latest or self._latest[0] < asked:
                self._latest = time.monotonic(), await self._read_and_decide()
            return self._latest[1]

    async def _read_and_decide(self) -> Round:
        fleet, slurm = self._fleet, self._slurm
        nodesets = fleet.settings.npu_nodesets
        if not nodesets:
            raise Failure("there is no NPU nodeset")
        faults = await self._known_faults()
        names = [node for name, each in nodesets.items() for node in each.node_names(name)]
        try:
            async with asyncio.TaskGroup() as group:
                jobs = group.create_task(read_jobs(slurm))
                nodes = group.create_task(read_nodes(slurm, names))
                reservations = group.create_task(read_reservations(slurm))
        except ExceptionGroup as errors:  # Early Python 3.11 wraps what `except*` raises.
            raise errors.exceptions[0] from None
        reading = Reading(time.time(), jobs.result(), nodes.result(), reservations.result())
        stops = {n: fleet.embargoes.in_force.get(n) or fleet.spending_stop for n in nodesets}
        embargoes = {name: why for name, why in stops.items() if why}
        unguardable = self._helm.unguardable

        def work() -> Round:
            picture = Picture(
                reading,
                nodesets,
                faults,
                user=os.getuid(),
                embargoes=embargoes,
                unguardable=unguardable,
            )
            return decide(picture, slurm.capabilities)

        return await asyncio.to_thread(work)

    async def _known_faults(self) -> dict[str, frozenset[int]]:
        if self._faults is None:
            stored = (await self._journal.use(lambda store: store.facts())).get("faulty_npus", {})
            self._faults = {node: frozenset(devices) for node, devices in stored.items()}
        return self._faults

    async def _rank(self, message: dict[str, Any]) -> Reply:
        npus, round = _Rank.model_validate(message).npus, await self._look()
        sent = [each for each in round.placements if each.demand.sent_to]
        found = await asyncio.to_thread(ranking.rank, booked(round.picture.nodes, sent), npus)
        return {"candidates": [each.row for each in found]}

    async def _npus(self, message: dict[str, Any]) -> Reply:
        if not self._fleet.settings.npu_nodesets:
            return {"npus": []}
        picture = (await self._look()).picture

        def entry(node: ranking.NpuNode, device: int) -> Reply:
            job = picture.holders[node.name].get(device)
            job = None if job in picture.placeholder_ids else job
            return {"device": device, "job": job, "faulty": device in node.faulty}

        return {
            "npus": [
                {"node": n.name, "rings": [[entry(n, d) for d in r] for r in n.topology.rings]}
                for n in picture.nodes
            ]
        }

    async def _explain(self, message: dict[str, Any]) -> Reply:
        job = _Explain.model_validate(message).job
        return self._history.explain(job, await self._look())

    async def _set_fault(self, message: dict[str, Any]) -> Reply:
        asked, fleet = _Fault.model_validate(message), self._fleet
        node, device = asked.node, asked.device
        record = fleet.roster.of(node)
        nodeset = fleet.settings.npu_nodesets.get(record.group.nodeset) if record else None
        if not nodeset or not nodeset.npu:
            raise BadInput(f"not among slurmhelper's NPU nodes: {node[:200]!r}")
        if device not in (known := nodeset.npu.layout.devices):
            raise BadInput(f"expected an NPU from {min(known)} to {max(known)}, not {device}")
        async with self._turning:
            faults = await self._known_faults()
            before = faults.get(node, frozenset())
            if changed := asked.faulty != (device in before):
                self._faults = {k: v for k, v in (faults | {node: before ^ {device}}).items() if v}
                fleet.remember("faulty_npus", {k: sorted(v) for k, v in self._faults.items()})
                kind, state = (
                    ("npu_failed", "faulty") if asked.faulty else ("npu_restored", "healthy")
                )
                text, cluster = f"NPU {device} of {node} is {state}", fleet.settings.cluster
                fleet.announce(
                    cluster_event(kind, cluster, time.time(), text, node=node, device=device)
                )
            stored = await self._journal.commit(fleet.take_changes())
        while changed and not await self._try_turn():
            pass  # The answer means that the waiting jobs have been turned away.
        if not stored:
            raise Failure(f"{self._journal.problem}. The request waits until it can be stored.")
        return {"changed": changed}
