"""Who may use a partition, and for how much: comparing such limits, and combining them.

Keys are spelt as in Slurm's manual. A key that is missing sets no limit.
"""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence

from slurmhelper import hostlist
from slurmhelper.config.slurm_options import slurm_minutes, slurm_number

Keys = Mapping[str, str]

# Slurm ignores a deny list beside its allow list.
DENIED_BY = {"AllowAccounts": "DenyAccounts", "AllowQos": "DenyQos"}
_ALLOW_LISTS = (*DENIED_BY, "AllowGroups", "AllocNodes")
_CEILINGS = (
    *("MaxTime", "MaxNodes", "MaxCPUsPerNode", "MaxCPUsPerSocket", "MaxMemPerCPU"),
    "MaxMemPerNode",
)
_SWITCHES = ("RootOnly", "ReqResv", "DisableRootJobs", "ExclusiveUser")
LIMITS = (*_ALLOW_LISTS, *DENIED_BY.values(), *_CEILINGS, *_SWITCHES, "QOS")
# A job could escape these too by naming another partition, but neither value is the stricter.
POLICY = (
    *("DefaultTime", "OverTimeLimit", "MinNodes", "State", "Hidden", "PreemptMode", "GraceTime"),
    *("Priority", "PriorityJobFactor", "PriorityTier", "TRESBillingWeights"),
)


def spelt(pairs: Keys, keys: Sequence[str]) -> dict[str, str]:
    """Those of the keys that a line of slurm.conf has, whose own are in lower case."""
    return {key: pairs[key.lower()] for key in keys if pairs.get(key.lower())}


def in_force(keys: Keys) -> dict[str, str]:
    """The limits among the keys, less those that limit nothing."""
    found = {key: keys[key] for key in LIMITS if key in keys and not _is_open(key, keys[key])}
    ignored = {deny for allow, deny in DENIED_BY.items() if allow in found}
    return {key: value for key, value in found.items() if key not in ignored}


def strictest(members: Sequence[Keys]) -> dict[str, str | None]:
    """The limits that keep those of every member. None stands where no one value can."""
    limits = [in_force(each) for each in members]
    return {
        key: _strictest(key, values)
        for key in LIMITS
        if (values := [each[key] for each in limits if key in each])
    }


def escaped(limits: Keys, partition: Keys) -> Iterator[str]:
    """The keys of those limits that a job can get past in a partition with these keys."""
    theirs = in_force(partition)
    allowed_by = {deny: theirs[allow] for allow, deny in DENIED_BY.items() if allow in theirs}
    for key, value in in_force(limits).items():
        if key in allowed_by:
            kept = _names(key, value).keys().isdisjoint(_names(key, allowed_by[key]))
        else:
            kept = key in theirs and _keeps(key, theirs[key], value)
        if not kept:
            yield key


def _is_open(key: str, value: str) -> bool:
    if key in _CEILINGS:
        return _ceiling(key, value) == math.inf
    if key in _SWITCHES:
        return value.upper() not in ("YES", "UP", "TRUE", "1")
    return key in _ALLOW_LISTS and value.upper() == "ALL"


def _ceiling(key: str, value: str) -> float:
    return (slurm_minutes if key == "MaxTime" else slurm_number)(value) or math.inf


def _names(key: str, value: str) -> dict[str, None]:
    """In their order. Slurm ignores the case of accounts and QOS, but not of groups."""
    if key == "AllocNodes":
        with contextlib.suppress(hostlist.HostlistError):
            return dict.fromkeys(hostlist.expand(value))
    exact = key in ("AllocNodes", "AllowGroups")
    return dict.fromkeys(filter(None, (value if exact else value.lower()).split(",")))


def _keeps(key: str, value: str, limit: str) -> bool:
    if key in _CEILINGS:
        return _ceiling(key, value) <= _ceiling(key, limit)
    if key in _ALLOW_LISTS:
        return _names(key, value).keys() <= _names(key, limit).keys()
    return key in _SWITCHES or _names(key, value).keys() >= _names(key, limit).keys()


def _strictest(key: str, values: Sequence[str]) -> str | None:
    for value in values:
        if all(_keeps(key, value, other) for other in values):
            return value
    first, *others = (_names(key, value) for value in values)
    if key in _ALLOW_LISTS:
        return ",".join(name for name in first if all(name in each for each in others)) or None
    if key in DENIED_BY.values():
        return ",".join({name: None for each in (first, *others) for name in each})
    return None
