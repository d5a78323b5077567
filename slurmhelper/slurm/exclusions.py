"""Reads each job's ExcNodeList as it was written. squeue sorts and folds it."""

import re
from collections import defaultdict
from functools import lru_cache

from slurmhelper import hostlist
from slurmhelper.slurm.commands import Commands

_SHOW = ("scontrol", "--all", "--oneliner", "show", "job")
_EXCLUDED = re.compile(r" ExcNodeList=(\S+)")


async def exclusions_as_written(slurm: Commands) -> dict[int, str]:
    """Returns them by job id, for the jobs that have any."""
    listed = await slurm.run("squeue", "--all", "--noheader", "--array", "--format=%A %x")
    folded = dict(re.findall(r"(?m)^([0-9]+) (?!\(null\)|N/A)(\S+)$", listed))
    shown: dict[str, list[str]] = defaultdict(list)
    for job, rest in re.findall(r"(?m)^JobId=([0-9]+) (.*)$", await slurm.run(*_SHOW)):
        shown[job] += _EXCLUDED.findall(rest)
    found = {}
    for job, nodes in folded.items():
        written = shown[job]
        if len(written) > 1:  # A job's name can imitate the record of another job.
            written = _EXCLUDED.findall(await slurm.run(*_SHOW, job))
        found[int(job)] = next((each for each in written if _same_nodes(each, nodes)), nodes)
    return found


@lru_cache(64)
def _same_nodes(one: str, other: str) -> bool:
    try:
        return set(hostlist.expand(one)) == set(hostlist.expand(other))
    except hostlist.HostlistError:
        return False
