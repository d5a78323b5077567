"""The runs of jobs in a stretch of time, from slurmctld's memory and from slurmdbd."""

import asyncio
import contextlib
import math
import re
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from slurmhelper import hostlist
from slurmhelper.model.job_states import holds_nodes
from slurmhelper.model.jobs import JobRun
from slurmhelper.slurm.commands import Commands
from slurmhelper.slurm.errors import SlurmError
from slurmhelper.slurm.jobs import megabytes
from slurmhelper.slurm.squeue import Squeue

# Not CONFIGURING: Slurm sets such a job's start anew once its nodes are up.
_STATES = "R,S,ST,CG,CD,CA,F,TO,NF,PR,BF,DL,OOM"
_SQUEUE = (
    *("JobID", "JobArrayID", "UserID", "UserName", "StartTime", "EndTime", "tres-alloc"),
    *("NodeList", "State", "tres-per-node", "tres-per-job", "tres-per-task", "NumTasks", "Account"),
    "TimeUsed",
)
_SACCT = "JobIDRaw,JobID,UID,User,Start,End,AllocTRES,NodeList,Account,State,ElapsedRaw"
_DURATION = re.compile(r"(?:(?:([0-9]+)-)?([0-9]+):)?([0-9]+):([0-9]+)")
_ACCELERATOR = re.compile(
    r"(?:^|,)(?:gres[:/])?[gn]pu(?::[^:=,]*[^:=,0-9][^:=,]*)?(?:[:=](\d+))?(?=,|$)"
)


async def remembered(slurm: Commands) -> list[JobRun]:
    """The last run of each job that has begun and lasts, or has ended within MinJobAge."""
    squeue, asked_at = Squeue(slurm, _SQUEUE), math.floor(time.time())
    rows = map(squeue.cells, await squeue.rows("--local", f"--states={_STATES}"))
    return await asyncio.to_thread(list, parse_squeue(rows, asked_at))


async def accounted(slurm: Commands, start: float, end: float) -> list[JobRun]:
    """Every run in that time, with those of jobs that were requeued."""
    delimiter = f"x{secrets.token_hex(6)}"
    first, last = (f"{datetime.fromtimestamp(t, UTC):%Y-%m-%dT%H:%M:%S}" for t in (start, end + 1))
    text = await slurm.run(
        *("sacct", "--allusers", "--local", "--allocations", "--duplicates", "--state=RUNNING"),
        *(f"--starttime={first}", f"--endtime={last}", f"--format={_SACCT}"),
        *("--noheader", "--parsable2", f"--delimiter={delimiter}"),
        settings={"SLURM_TIME_FORMAT": "%s", "TZ": "UTC"},
    )
    rows = (row.split(delimiter) for row in text.splitlines())
    return await asyncio.to_thread(list, parse_sacct(rows))


async def resize_times(slurm: Commands, jobs: Iterable[int]) -> dict[int, float]:
    """Returns when each of these jobs was last resized. squeue cannot print that time."""
    found: dict[int, float] = {}
    for job in jobs:
        with contextlib.suppress(SlurmError):  # It may have been forgotten meanwhile.
            shown = await slurm.run(
                "scontrol", "show", "job", str(job), settings={"SLURM_TIME_FORMAT": "%s"}
            )
            if moment := re.search(r"(?m)^ +ResizeTime=([0-9]+)", shown):
                found[job] = int(moment[1])
    return found


def parse_squeue(rows: Iterable[Sequence[str]], asked_at: float) -> Iterator[JobRun]:
    """`asked_at` must not be later than squeue ran, or every job would seem to have paused."""
    for row in rows:
        if not row[4].isdecimal():
            continue
        state, per_node, per_job, per_task, tasks, account, used = row[8:]
        run = _run(row[:8], account)
        # A job's allocation shows its accelerators only if AccountingStorageTRES lists them.
        asked = max(
            _accelerators(per_node) * run.node_count,
            _accelerators(per_job),
            _accelerators(per_task) * int(tasks if tasks.isdecimal() else 1),
        )
        end = math.inf if holds_nodes(state, run.nodes) else run.end
        suspended = max(min(end, asked_at) - run.start - _seconds(used), 0)
        yield replace(run, end=end, accelerators=run.accelerators or asked, suspended=suspended)


def parse_sacct(rows: Iterable[Sequence[str]]) -> Iterator[JobRun]:
    for row in rows:
        if len(row) == 11 and row[4].isdecimal():
            run, (state, elapsed) = _run(row[:8], row[8]), row[9:]
            known = run.end < math.inf and elapsed.isdecimal()
            suspended = max(run.end - run.start - int(elapsed), 0) if known else 0
            yield replace(run, suspended=suspended, resized=state == "RESIZING")


def _seconds(used: str) -> float:
    """Reads [[days-]hours:]minutes:seconds. squeue prints INVALID for more than a year."""
    if not (found := _DURATION.fullmatch(used)):
        return math.inf
    days, hours, minutes, seconds = map(int, found.groups("0"))
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _run(fields: Sequence[str], account: str) -> JobRun:
    job, label, uid, user, start, end, allocated, nodes = fields
    tres = dict(each.partition("=")[::2] for each in allocated.split(","))
    return JobRun(
        int(job),
        label,
        int(uid),
        user or uid,
        "" if account == "(null)" else account[:200],
        int(start),
        int(end) if end.isdecimal() else math.inf,
        () if nodes in ("", "None assigned") else tuple(hostlist.expand(nodes)),
        int(tres.get("node") or 1),
        int(tres.get("cpu") or 0),
        megabytes(tres.get("mem", "")),
        _accelerators(allocated),
    )


def _accelerators(tres: str) -> int:
    """An allocation lists them with their type and without, and a request only one way."""
    return max((int(count or 1) for count in _ACCELERATOR.findall(tres)), default=0)
