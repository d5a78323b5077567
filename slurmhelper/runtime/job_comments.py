"""Keeping the sentence about a job's wait in its AdminComment, for as long as it is true.

While no job is held up by us and none has a sentence, Slurm is not read at all.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence

import structlog

from slurmhelper.controller.obstacles import for_allocation
from slurmhelper.model.jobs import HOLDING_NODES
from slurmhelper.model.timestamps import Now
from slurmhelper.model.waiting import QueuedJob, Wait
from slurmhelper.npu.requests import Note
from slurmhelper.runtime.clock import time_of_programs
from slurmhelper.runtime.waits import Waits
from slurmhelper.slurm.commands import Commands
from slurmhelper.slurm.errors import SlurmError
from slurmhelper.waiting.causes import UNDECIDED, account_wait
from slurmhelper.waiting.comments import address, first_of_each_user, sentence_in, with_sentence

log = structlog.get_logger()

_GLANCE = 1.0
_QUICK_BOOT = 2.0  # is over before anyone asks
# How many times the cost of a turn passes before the next.
_REST_AFTER_NEWS, _REST_OTHERWISE = 20, 200
_LONGEST_REST = 180.0
_FRESH = 1.0  # Slurm cannot compare and set, so an older reading is not written back.
_RETRY = 60.0
_JOBS_PER_UPDATE = 50
_JOBS_PER_READING = 200  # A reading of one job costs about as much as these do in a whole one.


def _processor_time() -> float:
    return time.process_time() + time_of_programs()


class JobComments:
    def __init__(self, waits: Waits, slurm: Commands, steering: asyncio.Lock) -> None:
        """Steering writes the same field of NPU jobs, while it holds that lock."""
        self.problem: str | None = None
        self._waits = waits
        self._state = waits.state
        self._slurm = slurm
        self._steering = steering
        self._obstacles: frozenset[Wait] = frozenset()  # that pending jobs may meet
        self._booting: dict[int, Wait] = {}  # by job
        self._commented: dict[str, int] | None = None  # ids by label; None until the first reading
        self._sent: dict[str, tuple[str, float]] = {}  # by label: what, and when
        self._depth = 0  # of the queue
        self._seen: object = None  # the state's version at the last look
        self._acted_on: object = None  # the obstacles and boots that the jobs have been told of
        self._due = 0.0

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_GLANCE)
            used = _processor_time()
            try:
                worked, self.problem = await self._keep_up(), None
            except Exception as error:  # It only informs, and must not stop the lifecycle.
                if not self.problem:
                    log.warning("cannot tell jobs why they wait", error=str(error))
                self.problem, self._acted_on = str(error), None
                await asyncio.sleep(self._state.settings.slurm.poll_interval)
                continue
            if worked:
                rest = _REST_AFTER_NEWS * (_processor_time() - used)
                await asyncio.sleep(min(rest, _LONGEST_REST) - _GLANCE)

    async def _keep_up(self) -> bool:
        """False if there was nothing to do."""
        before, self._seen = self._seen, self._version()
        if news := before != self._seen or bool(self._booting):
            self._waits.forget_started()
            self._obstacles, self._booting = await asyncio.to_thread(
                self._look, self._waits.clock.now()
            )
        situation = self._obstacles, self._booting
        due = (self._obstacles or self._commented != {}) and time.monotonic() >= self._due
        if situation == self._acted_on and not due:
            return news
        used = _processor_time()
        self._acted_on = None if await self._turn() else situation
        rest = min(_REST_OTHERWISE * (_processor_time() - used), _LONGEST_REST)
        self._due = time.monotonic() + max(self._state.settings.slurm.poll_interval, rest)
        return True

    def _version(self) -> object:
        """Cheap to compare, and it differs whenever `_look` could find something else."""
        state = self._state
        return (
            *(self._waits.version, state.facts, state.costs.spending_stop, id(state.settings)),
            *(dict(state.backoff.in_force), state.observed.nodes, state.observed.jobs),
            state.account_budgets.stops,
        )

    def _look(self, now: Now) -> tuple[frozenset[Wait], dict[int, Wait]]:
        state = self._state
        if not state.settings.slurm.job_comments:
            return frozenset(), {}
        blocked = [wait for each in self._waits.supplies(now).values() for wait in each.blocked]
        blocked += map(account_wait, state.account_budgets.stops.values())
        given = {a.job: a for on in state.observed.jobs.values() for a in on if not a.started}
        booting = {job: for_allocation(state, each.nodes, now) for job, each in given.items()}
        return (
            frozenset(wait for wait in blocked if wait.cause.needs_comment),
            {job: wait for job, wait in booting.items() if wait and wait.cause.needs_comment},
        )

    async def _turn(self) -> bool:
        """True if another should follow soon."""
        jobs, wanted = await self._read()
        if any(Note.find(job.admin_comment) for job, _ in self._changes(jobs, wanted)):
            async with self._steering:
                return await self._write(self._changes(*await self._read()))
        young = any(self._is_young(wait) for wait in self._booting.values())
        undecided = bool(self._obstacles) and any(map(self._has_just_come, jobs))
        return await self._write(self._changes(jobs, wanted)) or young or undecided

    def _is_young(self, wait: Wait) -> bool:
        return self._waits.clock.now().wall < (wait.since or 0) + _QUICK_BOOT

    def _has_just_come(self, job: QueuedJob) -> bool:
        return job.reason in (UNDECIDED, "BeginTime") and time.time() < job.submitted + 5

    async def _read(self) -> tuple[list[QueuedJob], dict[str, str]]:
        """The jobs that may need a change, and by label the sentences that they should have."""
        waits, commented = self._waits, self._commented
        samples = await waits.samples() if self._obstacles else {}
        ids = {job for job, wait in self._booting.items() if not self._is_young(wait)}
        ids.update((commented or {}).values())
        # The tasks of an array inherit its comment. Asking for the array shows them too.
        if commented is None or self._obstacles or len(ids) > 1 + self._depth / _JOBS_PER_READING:
            jobs = await waits.queue.unfinished()
            self._depth = len(jobs)
            waits.forget(but={job.id for job in jobs if job.waits})
        else:
            found = {j.label: j for each in ids for j in await waits.queue.named(str(each))}
            jobs = [job for job in found.values() if job.waits or job.state in HOLDING_NODES]
        # Our own update erases Slurm's reason for a moment. Only a reason gives a job a sentence,
        # or one that a limit holds would get and lose it for ever.
        why = {}
        if self._obstacles:
            why = await waits.of_pending(jobs, samples, lambda job: sentence_in(job.admin_comment))
        for job in jobs:
            wait = self._booting.get(job.id) if job.state == "CONFIGURING" else None
            if wait and (not self._is_young(wait) or sentence_in(job.admin_comment)):
                why[job.label] = wait
        told = [j for j in jobs if j.label in why and why[j.label].cause.needs_comment]
        chosen = first_of_each_user(told)
        waits.remember(chosen)
        self._commented = {j.label: j.id for j in jobs if sentence_in(j.admin_comment)}
        return jobs, {job.label: waits.sentence(job, why[job.label]) for job in chosen}

    def _changes(
        self, jobs: Sequence[QueuedJob], wanted: Mapping[str, str]
    ) -> list[tuple[QueuedJob, str]]:
        """Without those that Slurm has just refused, as it does for scrontab's jobs."""
        now, found = time.monotonic(), []
        self._sent = {label: sent for label, sent in self._sent.items() if now < sent[1] + _RETRY}
        for job in jobs:
            if sentence_in(job.admin_comment) == wanted.get(job.label):
                self._sent.pop(job.label, None)
                continue
            comment = with_sentence(job.admin_comment, wanted.get(job.label))
            if comment is not None and comment != self._sent.get(job.label, (None,))[0]:
                found.append((job, comment))
        return found

    async def _write(self, changes: Sequence[tuple[QueuedJob, str]]) -> bool:
        """True if some are left for a fresh reading."""
        alike, began = defaultdict(list), time.monotonic()
        for job, comment in changes:
            if target := address(job.label):
                alike[comment].append((job, target))
        for comment, group in alike.items():
            for first in range(0, len(group), _JOBS_PER_UPDATE):
                if time.monotonic() > began + _FRESH:
                    return True
                await self._update(group[first : first + _JOBS_PER_UPDATE], comment)
        return False

    async def _update(self, group: Sequence[tuple[QueuedJob, str]], comment: str) -> None:
        assert self._commented is not None
        self._sent |= {job.label: (comment, time.monotonic()) for job, _ in group}
        self._commented |= {job.label: job.id for job, _ in group}  # until a reading says no
        targets = ",".join(target for _, target in group)
        try:
            await self._slurm.run(
                "scontrol", "update", f"JobId={targets}", f"AdminComment={comment}"
            )
        except SlurmError as error:  # Most often a job has just ended.
            log.info("cannot comment on a job", jobs=targets[:200], error=str(error))
