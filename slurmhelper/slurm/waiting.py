"""Reading as much of the queue as it takes to say why jobs wait."""

import asyncio
import functools

from slurmhelper.model.jobs import Job
from slurmhelper.model.waiting import QueuedJob
from slurmhelper.slurm.commands import Commands
from slurmhelper.slurm.errors import SlurmError
from slurmhelper.slurm.jobs import FIELDS, parse_job
from slurmhelper.slurm.squeue import Squeue

_OWN = (
    *("JobID", "JobArrayID", "State", "Reason", "UserID", "Account", "PriorityLong"),
    *("SubmitTime", "EligibleTime", "StartTime", "Dependency", "NodeList", "admin_comment"),
)
_REQUEST = (
    *("Partition", "tres-per-node", "Licenses", "Feature", "ReqNodes", "NumNodes", "NumCPUs"),
    *("MinCpus", "MinMemory", "tres-alloc"),
)
_UNFINISHED = "PENDING,CONFIGURING,RUNNING,SUSPENDED,STOPPED"  # Slurm updates no other job.


class WaitingReader:
    def __init__(self, slurm: Commands) -> None:
        self._squeue = Squeue(slurm, (*_OWN, *_REQUEST))

    async def unfinished(self) -> list[QueuedJob]:
        return await self._read(f"--states={_UNFINISHED}")

    async def pending(self) -> list[QueuedJob]:
        return await self._read("--states=PENDING")

    async def named(self, job: str) -> list[QueuedJob]:
        """slurmctld sends only this job, however deep the queue is."""
        try:
            return await self._read("--states=all", f"--jobs={job}")
        except SlurmError as error:
            if "Invalid job id" in str(error):  # It has no exit status of its own.
                return []
            raise

    async def _read(self, *options: str) -> list[QueuedJob]:
        rows = await self._squeue.rows("--noconvert", "--sort=i", *options)
        try:
            return await asyncio.to_thread(lambda: [self._parse(row) for row in rows])
        except ValueError as error:
            raise SlurmError(f"squeue's answer is not in the form that we know: {error}") from None

    def _parse(self, row: str) -> QueuedJob:
        *cells, request = row.split(self._squeue.delimiter, len(_OWN))
        id, label, state, reason, user, account, *numbers, dependency, nodes, comment = (
            "" if cell == "(null)" else cell for cell in cells
        )
        priority, submitted, eligible, start = (int(n) if n.isdecimal() else 0 for n in numbers)
        return QueuedJob(
            *(int(id), label, state, reason, int(user), account, priority),
            *(submitted, eligible, start, dependency, nodes, comment),
            _request(request, self._squeue.delimiter),
        )


@functools.lru_cache(1024)  # Most jobs of a deep queue ask alike.
def _request(text: str, delimiter: str) -> Job:
    row = dict.fromkeys(FIELDS, "") | {"JobID": "0"}
    row |= zip(_REQUEST, text.split(delimiter)[:-1], strict=True)
    return parse_job(list(row), list(row.values()))
