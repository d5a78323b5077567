"""What budgets need to know of Slurm: the tree of accounts, and the jobs of each."""

import asyncio
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from slurmhelper import hostlist
from slurmhelper.cost.deferral import AccountJob
from slurmhelper.model.job_states import WAITING
from slurmhelper.model.jobs import tasks_label
from slurmhelper.npu.requests import PLACEHOLDER, Note
from slurmhelper.slurm.commands import Commands
from slurmhelper.slurm.squeue import Squeue

_FIELDS = (
    *("JobID", "ArrayJobID", "ArrayTaskID", "HetJobID", "HetJobOffset", "State", "Account"),
    *("Partition", "EligibleTime", "ReqNodes", "admin_comment", "Name", "UserID"),
)
_SHOW = ("scontrol", "--all", "--oneliner", "show", "job")
_EXCLUDED = re.compile(r" ExcNodeList=(\S+)")
_NOTHING = ("(null)", "N/A")


class JobName(NamedTuple):
    job: str  # such as 7 or 7+1
    task: int | None = None


async def parent_accounts(slurm: Commands) -> dict[str, str]:
    """Without slurmdbd, accounts are only names."""
    settings = await slurm.configuration()
    if not settings.get("AccountingStorageType", "").endswith("slurmdbd"):
        return {}
    listed = await slurm.run(
        *("sacctmgr", "--noheader", "--parsable2", "show", "associations", "WOLimits"),
        *(f"Clusters={settings.get('ClusterName', '')}", "format=Account,ParentName"),
    )
    rows = (line.lower().partition("|") for line in listed.splitlines())
    return {"root": "root"} | {account: parent for account, _, parent in rows if parent}


class AccountJobReader:
    def __init__(self, slurm: Commands) -> None:
        self._slurm = slurm
        self._squeue = Squeue(slurm, _FIELDS)
        self._as_written: dict[tuple[str, str], str] = {}  # by job id and what squeue shows

    async def read(self) -> dict[JobName, AccountJob]:
        """The jobs that wait, or could be requeued."""
        rows = map(self._squeue.cells, await self._squeue.rows("--array"))
        excluded = await self._exclusions()
        return await asyncio.to_thread(dict, _parse(rows, excluded))

    async def _exclusions(self) -> dict[str, str]:
        """By job id. squeue sorts and folds them, and only scontrol shows them as written."""
        listed = await self._slurm.run("squeue", "--all", "--noheader", "--array", "--format=%A %x")
        folded: dict[str, str] = dict(re.findall(r"(?m)^([0-9]+) (\S*)$", listed))
        keys = [(job, nodes) for job, nodes in folded.items() if nodes not in ("", *_NOTHING)]
        known = self._as_written
        if new := [key for key in keys if key not in known]:
            shown = await asyncio.to_thread(_shown_exclusions, await self._slurm.run(*_SHOW))
            for job, nodes in new:
                found = shown.get(job, [])
                if len(found) != 1:  # A job's name can imitate the record of another job.
                    found = _EXCLUDED.findall(await self._slurm.run(*_SHOW, job))
                known[job, nodes] = next((each for each in found if _same(each, nodes)), nodes)
        self._as_written = {key: known[key] for key in keys}
        return dict.fromkeys(folded, "") | {key[0]: known[key] for key in keys}


def _shown_exclusions(text: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = defaultdict(list)
    for job, rest in re.findall(r"(?m)^JobId=([0-9]+) (.*)$", text):
        found[job] += _EXCLUDED.findall(rest)
    return found


@lru_cache(64)
def _same(one: str, other: str) -> bool:
    try:
        return set(hostlist.expand(one)) == set(hostlist.expand(other))
    except hostlist.HostlistError:
        return False


def _parse(
    rows: Iterable[list[str]], excluded: Mapping[str, str]
) -> Iterator[tuple[JobName, AccountJob]]:
    for cells in rows:
        values = ("" if cell in _NOTHING else cell for cell in cells)
        row = dict(zip(_FIELDS, values, strict=True))
        name = JobName(id := row["JobID"])
        if row["ArrayTaskID"].isdecimal():
            name = JobName(row["ArrayJobID"], int(row["ArrayTaskID"]))
        elif row["HetJobID"].isdecimal() and int(row["HetJobID"]):
            name = JobName(f"{row['HetJobID']}+{row['HetJobOffset']}")
        placeholder = row["Name"] == PLACEHOLDER and row["UserID"] in ("0", str(os.getuid()))
        job = AccountJob(
            pending=row["State"] in WAITING,
            account="" if placeholder else row["Account"].lower(),
            partitions=row["Partition"],
            begin_time=int(row["EligibleTime"]) if row["EligibleTime"].isdecimal() else 0,
            required=row["ReqNodes"],
            excluded=excluded.get(id, ""),
            steered=Note.find(row["admin_comment"]) is not None,
        )
        if id in excluded:  # Or it has ended meanwhile.
            yield name, job


def labels(names: Iterable[JobName]) -> list[str]:
    """For scontrol. An array's tasks go together, or each would become a record of its own."""
    single, arrays = [], defaultdict(list)
    for job, task in names:
        if task is None:
            single.append(job)
        else:
            arrays[int(job)].append(task)
    return single + [tasks_label(array, sorted(tasks)) for array, tasks in arrays.items()]
