"""Slurm ends a job that excludes a node which is gone, and budgets make jobs exclude ours."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

from slurmhelper import hostlist
from slurmhelper.cost.deferral import Note, own_exclusions
from slurmhelper.errors import Failure
from slurmhelper.model.reading import Fields
from slurmhelper.site.apply.consequences import QueuedJob
from slurmhelper.slurm.commands import Commands
from slurmhelper.slurm.jobs import QueueReader

_PATIENCE = 120.0
_FIELDS = Fields.REQUEST | Fields.COMMENT | Fields.EXCLUSIONS


async def await_withdrawal(slurm: Commands, removed: Collection[str]) -> None:
    """The daemon takes the nodes that go out of those jobs' exclusions."""
    reader, loop = QueueReader(slurm), asyncio.get_running_loop()
    deadline = loop.time() + _PATIENCE
    while True:
        jobs = await reader.jobs(Fields.COMMENT)
        ours = {Note.of(job.admin_comment).excluded for job in jobs if job.pending}
        if all(set(hostlist.expand(each)).isdisjoint(removed) for each in ours):
            return
        if loop.time() > deadline:
            raise Failure(
                "jobs of an account whose budget is used up still exclude nodes that go, and "
                "would be lost: see that the daemon runs, and try again"
            )
        await asyncio.sleep(0.5)


async def as_their_users_wrote(slurm: Commands, jobs: Iterable[QueuedJob]) -> list[QueuedJob]:
    """Leaves a budget's exclusions out of the waiting jobs, since the daemon withdraws those."""
    named: dict[str, set[str]] = defaultdict(set)  # by job, or by array
    for job in await QueueReader(slurm).jobs(_FIELDS):
        nodes = *hostlist.expand(job.required), *hostlist.expand(own_exclusions(job))
        named[job.label.partition("_")[0]].update(nodes)
    return [
        job
        if job.nodes
        else replace(job, named=job.named & named.get(job.label.partition("_")[0], job.named))
        for job in jobs
    ]
