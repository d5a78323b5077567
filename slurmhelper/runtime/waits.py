"""Why jobs wait, from the state and from readings of the queue."""

import asyncio
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence

from slurmhelper import hostlist
from slurmhelper.controller import obstacles
from slurmhelper.controller.changes import Changes
from slurmhelper.controller.inputs import WaitingJobs
from slurmhelper.model.jobs import Job
from slurmhelper.model.nodes import NodeFacts
from slurmhelper.model.states import Cause
from slurmhelper.model.timestamps import Now
from slurmhelper.model.waiting import QueuedJob, Wait
from slurmhelper.runtime.writer import Writer
from slurmhelper.slurm.commands import Commands
from slurmhelper.slurm.waiting import WaitingReader
from slurmhelper.waiting.causes import (
    Supply,
    account_wait,
    fitting,
    may_wait_for_nodes,
    obstacle,
    sentence,
    slurms_reason,
    waits_for_nodes,
)


class Waits:
    def __init__(self, writer: Writer, slurm: Commands) -> None:
        self.queue = WaitingReader(slurm)
        self.state = writer.state
        self.clock = writer.clock
        self.version = 0  # rises whenever a record changes
        self._slurm = slurm
        self._refusals: dict[str, Cause] = {}  # by nodeset
        # By job. Slurm starts a job's times anew when a failed boot requeues it.
        self._first_eligible: dict[int, float] = {}
        writer.listeners.append(self._hear)

    def _hear(self, changes: Changes) -> None:
        self.version += bool(changes.records)
        for event in changes.events:
            if event.type == "cluster.cooldown":
                self._refusals[str(event.data["nodeset"])] = Cause(str(event.data["cause"]))

    def supplies(self, now: Now) -> dict[str, Supply]:
        return obstacles.supplies(self.state, self._refusals, now)

    async def samples(self) -> dict[str, NodeFacts]:
        """A node of each nodeset, with the partitions and features that Slurm gives it."""
        nodesets = self.state.settings.nodesets.items()
        first = {name: each.node_names(name)[0] for name, each in nodesets if each.size}
        facts = await self._slurm.node_facts(list(first.values())) if first else {}
        return {name: facts[node] for name, node in first.items() if node in facts}

    async def waiting_jobs(self) -> WaitingJobs:
        jobs = await self.queue.pending()
        return WaitingJobs(jobs, await self.samples() if jobs else {})

    async def of(self, job: QueuedJob) -> Wait:
        now = self.clock.now()
        if job.state == "CONFIGURING":
            found = await asyncio.to_thread(
                obstacles.for_allocation, self.state, hostlist.expand(job.nodes), now
            )
        else:
            found = (await self.of_pending([job], await self.samples(), lambda _: True)).get(
                job.label
            )
        return found or slurms_reason(job, now.wall)

    async def of_pending(
        self,
        jobs: Iterable[QueuedJob],
        samples: Mapping[str, NodeFacts],
        may_guess: Callable[[QueuedJob], object],
    ) -> dict[str, Wait]:
        """By label: those that an obstacle of ours holds up. `may_guess` decides about a job for
        which Slurm has no reason at present."""
        return await asyncio.to_thread(self._of_pending, jobs, samples, may_guess, self.clock.now())

    def _of_pending(
        self,
        jobs: Iterable[QueuedJob],
        samples: Mapping[str, NodeFacts],
        may_guess: Callable[[QueuedJob], object],
        now: Now,
    ) -> dict[str, Wait]:
        supplies, stops = self.supplies(now), self.state.account_budgets.stops

        @functools.cache
        def judged(request: Job) -> tuple[bool, Wait | None]:
            usable = fitting(request, supplies, samples)
            return bool(usable), obstacle(request, usable)

        found = {}
        for job in (each for each in jobs if each.state == "PENDING"):
            stop = stops.get(job.account.lower())
            for_nodes = waits_for_nodes(job) or (
                may_guess(job) and may_wait_for_nodes(job, now.wall)
            )
            fits, wait = judged(job.request)
            # A stopped account's job is deferred, or has our nodes in its ExcNodeList.
            deferred = stop and job.priority and stop.defers(job.eligible_at)
            if stop and (deferred or (fits and (for_nodes or job.reason == "BadConstraints"))):
                found[job.label] = account_wait(stop)
            elif wait and for_nodes:
                found[job.label] = wait
        return found

    def since(self, job: QueuedJob) -> float:
        if job.state == "CONFIGURING" and job.starts_at:  # It got its nodes then.
            return job.starts_at
        return self._first_eligible.get(job.id) or self._eligible(job)

    def _eligible(self, job: QueuedJob) -> float:
        due = 0 < job.eligible_at <= self.clock.now().wall
        return job.eligible_at if due else job.submitted

    def sentence(self, job: QueuedJob, wait: Wait) -> str:
        return sentence(wait, self.since(job))

    def remember(self, jobs: Sequence[QueuedJob]) -> None:
        """These wait for us, and may be requeued before they start."""
        for job in jobs:
            self._first_eligible.setdefault(job.id, self._eligible(job))

    def forget(self, but: set[int]) -> None:
        self._first_eligible = {k: v for k, v in self._first_eligible.items() if k in but}

    def forget_started(self) -> None:
        for allocations in self.state.observed.jobs.values() if self._first_eligible else ():
            for each in allocations:
                if each.started:
                    self._first_eligible.pop(each.job, None)
