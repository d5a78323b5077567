"""The answer to `explain`."""

import asyncio
import contextlib
from dataclasses import replace

from slurmhelper import hostlist
from slurmhelper.api.caller import CALLER
from slurmhelper.api.requests import Explain
from slurmhelper.controller.waits import FIELDS
from slurmhelper.errors import Failure
from slurmhelper.model.jobs import Job
from slurmhelper.model.timestamps import timestamp
from slurmhelper.npu.explanation import JobExplanation, NodeDevices, Waiting
from slurmhelper.npu.requests import Gres, Note
from slurmhelper.runtime.runtime import Runtime
from slurmhelper.runtime.steering import Steering


async def explain(runtime: Runtime, steering: Steering, asked: Explain) -> JobExplanation:
    caller, job = CALLER.get(), _meant(asked.job, await runtime.feed.named([asked.job], FIELDS))
    if job and caller.sees_jobs_of(job.user):
        return await _explained(runtime, steering, asked.job, job)
    if not job and "jobs" not in caller.private and runtime.state.settings.npu_nodesets:
        with contextlib.suppress(Failure):  # Steering may remember a job that Slurm has forgotten.
            return await steering.explain(asked.job)
    # Another user's private job gets the same answer as none, as it does from Slurm.
    raise Failure(f"Slurm shows no job {asked.job}. For one that has ended, see `sacct`.")


def _meant(asked: str, found: list[Job]) -> Job | None:
    """For a whole array, a task that waits."""
    return min(found, key=lambda job: (job.label != asked, not job.waits), default=None)


async def _explained(runtime: Runtime, steering: Steering, asked: str, job: Job) -> JobExplanation:
    summary, waiting = _summary(job), None
    if job.waits:
        waits, samples, now = (
            runtime.waits,
            await runtime.feed.samples(),
            runtime.writer.clock.now(),
        )
        wait = await asyncio.to_thread(waits.of, job, samples, now)
        summary = waits.sentence(job, wait, now)
        since, next_at = timestamp(waits.since(job, now)), wait.next_at and timestamp(wait.next_at)
        waiting = Waiting(wait.cause, summary, since, next_at or None, wait.nodeset, wait.detail)
    nodes = [NodeDevices(node, []) for node in hostlist.expand(job.nodes)] if job.nodes else []
    said = JobExplanation(job.label, summary, nodes)
    has_npus = Gres.parse(job.gres) or Note.find(job.admin_comment)
    if has_npus and runtime.state.settings.npu_nodesets:
        with contextlib.suppress(Failure):  # It is not for our nodes, or was never placed.
            said = await steering.explain(asked)
    return replace(said, state=job.state, reason=job.reason, waiting=waiting)


def _summary(job: Job) -> str:
    if job.state == "RUNNING":
        return "It is running."
    return f"It does not wait to start: its state is {job.state}."
