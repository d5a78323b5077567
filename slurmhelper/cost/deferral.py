"""Keeping a stopped account's jobs off our nodes, and giving them back as they were.

A job that can only run on our nodes gets a begin time in the next period. One that can also run on
the site's gets ours in its ExcNodeList. Either change can be told from the job alone, so a crash
loses nothing.

Slurm's own means do not serve. DenyAccounts needs slurmdbd, closes a whole partition, is undone by
a reconfigure, and under EnforcePartLimits refuses the job. A hold cannot be told from another's.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache

from slurmhelper import hostlist
from slurmhelper.cost.account_budgets import MARK, MARK_OF_TIMED, Stop

# A job keeps a begin time of its own until that is this near.
NOTICE = 60
# Slurm keeps ExcNodeList as it was written. Our part follows the user's, and begins with one node
# thrice. sbatch cannot give that, since Slurm drops the repeats at submission.
_WITH_OURS = re.compile(r"(?:(?P<own>.*),)?(?P<first>[^,\[\]]+)(?:,(?P=first)){2}(?:,.*)?")


@dataclass(frozen=True, slots=True)
class AccountJob:
    pending: bool
    account: str
    partitions: str
    begin_time: int = 0
    required: str = ""
    excluded: str = ""
    steered: bool = False  # Its ExcNodeList is then the steering's.

    @property
    def own_exclusions(self) -> str:
        found = _WITH_OURS.fullmatch(self.excluded)
        return (found["own"] or "") if found else self.excluded


@dataclass(frozen=True)
class Partition:
    ours: tuple[str, ...]  # nodes
    has_others: bool


def updates(
    job: AccountJob,
    stop: Stop | None,
    partitions: Mapping[str, Partition],
    periods: Collection[int],
    now: float,
) -> tuple[str, ...]:
    """What `scontrol update` must set on a pending job. `periods` are the starts of those that it
    may have been deferred to."""
    usable = tuple(partitions[name] for name in job.partitions.split(",") if name in partitions)
    excluded, until = job.own_exclusions, None
    if stop and any(each.ours for each in usable):
        elsewhere = None if job.steered else _without_ours(usable, job.required, excluded)
        excluded, until = (elsewhere, None) if elsewhere else (excluded, stop.until)
    keys = [f"ExcNodeList={excluded}"] if excluded != job.excluded else []
    mark = _mark(job, periods)
    if until and (mark or job.begin_time <= now + NOTICE):
        begin_time = until + (mark or (MARK_OF_TIMED if job.begin_time > now else MARK))
        keys += [f"StartTime=uts{begin_time}"] if begin_time != job.begin_time else []
    elif mark and job.begin_time > now:
        wait = min(NOTICE, int(job.begin_time - now)) if mark == MARK_OF_TIMED else 0
        keys.append(f"StartTime=now+{wait}" if wait else "StartTime=now")
    return tuple(keys)


def _mark(job: AccountJob, periods: Collection[int]) -> int:
    return next((each for each in (MARK, MARK_OF_TIMED) if job.begin_time - each in periods), 0)


@lru_cache(64)
def _without_ours(usable: tuple[Partition, ...], required: str, excluded: str) -> str | None:
    """A job's ExcNodeList with our nodes in it, unless the job cannot do without them."""
    ours = dict.fromkeys(node for each in usable for node in each.ours)
    if not any(each.has_others for each in usable) or ours.keys() & hostlist.expand(required):
        return None
    if ours.keys() <= set(hostlist.expand(excluded)):
        return excluded
    first, *others = ours
    return ",".join(filter(None, [excluded, first, first, first, hostlist.fold(others)]))
