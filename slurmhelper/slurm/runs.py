"""The runs of jobs in a stretch of time, from slurmctld's memory and from slurmdbd."""

import contextlib
import math
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from slurmhelper import hostlist, program
from slurmhelper.model.job_states import holds_nodes
from slurmhelper.model.jobs import Job, JobRun
from slurmhelper.slurm.commands import Commands
from slurmhelper.slurm.errors import SlurmError
from slurmhelper.slurm.squeue import megabytes

BEGUN = "R,S,ST,CG,CD,CA,F,TO,NF,PR,BF,DL,OOM"
COLUMNS = (
    *("UserName", "StartTime", "EndTime", "tres-alloc", "tres-per-node", "tres-per-job"),
    *("tres-per-task", "NumTasks", "Account", "TimeUsed"),
)
_SACCT = "JobIDRaw,JobID,UID,User,Start,End,AllocTRES,NodeList,Account,State,ElapsedRaw"
_DURATION = re.compile(r"(?:(?:([0-9]+)-)?([0-9]+):)?([0-9]+):([0-9]+)")
_ACCELERATOR = re.compile(
    r"(?:^|,)(?:gres[:/])?[gn]pu(?::[^:=,]*[^:=,0-9][^:=,]*)?(?:[:=](\d+))?(?=,|$)"
)


class RunHistory:
    """What a reading of the queue cannot tell of the past."""

    def __init__(self, slurm: Commands) -> None:
        self._slurm = slurm

    async def accounted(self, start: float, end: float) -> list[JobRun]:
        """Asks slurmdbd for every run in that time, with those of jobs that were requeued."""
        delimiter = f"x{secrets.token_hex(6)}"
        first, last = (
            f"{datetime.fromtimestamp(t, UTC):%Y-%m-%dT%H:%M:%S}" for t in (start, end + 1)
        )
        text = await self._slurm.run(
            *("sacct", "--allusers", "--local", "--allocations", "--duplicates", "--state=RUNNING"),
            *(f"--starttime={first}", f"--endtime={last}", f"--format={_SACCT}"),
            *("--noheader", "--parsable2", f"--delimiter={delimiter}"),
            settings={"SLURM_TIME_FORMAT": "%s", "TZ": "UTC"},
        )
        rows = (row.split(delimiter) for row in text.splitlines())
        return await program.in_thread(lambda: list(parse_sacct(rows)))

    async def resize_times(self, jobs: Iterable[int]) -> dict[int, float]:
        """Returns when each of these jobs was last resized. squeue cannot print that time."""
        found: dict[int, float] = {}
        for job in jobs:
            with contextlib.suppress(SlurmError):  # It may have been forgotten meanwhile.
                shown = await self._slurm.run(
                    "scontrol", "show", "job", str(job), settings={"SLURM_TIME_FORMAT": "%s"}
                )
                if moment := re.search(r"(?m)^ +ResizeTime=([0-9]+)", shown):
                    found[job] = int(moment[1])
        return found


def last_run(label: str, row: Mapping[str, str]) -> JobRun | None:
    """Reads a row of squeue. A CONFIGURING job has no run yet: Slurm sets its start anew once its
    nodes are up."""
    job = Job(0, label, state=row["State"], nodes=row["NodeList"])
    if job.waits or not row["StartTime"].isdecimal():
        return None
    columns = ("UserID", "UserName", "StartTime", "EndTime", "tres-alloc", "NodeList")
    run = _run([row["JobID"], label, *(row[name] for name in columns)], row["Account"])
    tasks = int(row["NumTasks"]) if row["NumTasks"].isdecimal() else 1
    # A job's allocation shows its accelerators only if AccountingStorageTRES lists them.
    asked = max(
        _accelerators(row["tres-per-node"]) * run.node_count,
        _accelerators(row["tres-per-job"]),
        _accelerators(row["tres-per-task"]) * tasks,
    )
    end = math.inf if holds_nodes(row["State"], run.nodes) else run.end
    return replace(run, end=end, accelerators=run.accelerators or asked)


def parse_sacct(rows: Iterable[Sequence[str]]) -> Iterator[JobRun]:
    for row in rows:
        if len(row) == 11 and row[4].isdecimal():
            run, (state, elapsed) = _run(row[:8], row[8]), row[9:]
            known = run.end < math.inf and elapsed.isdecimal()
            suspended = max(run.end - run.start - int(elapsed), 0) if known else 0
            yield replace(run, suspended=suspended, resized=state == "RESIZING")


def seconds(used: str) -> float:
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
