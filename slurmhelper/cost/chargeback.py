"""Who pays for a node's time: its jobs by their shares, and nobody for the rest."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import tzinfo
from itertools import pairwise
from typing import NamedTuple

from slurmhelper.config.nodeset import Nodeset
from slurmhelper.cost.meter import HOUR, Period, UsageKind, by_day
from slurmhelper.model.jobs import JobRun

# A job that is shorter than a poll, or ran while the daemon was down, is on a node seen as idle.
_IN_SERVICE = (UsageKind.BUSY, UsageKind.IDLE, UsageKind.WARM)
_ROUNDING = 1e-9


class Payer(NamedTuple):
    job: str
    uid: int
    user: str
    account: str


class Charge(NamedTuple):
    day: str
    payer: Payer | UsageKind  # the kind of time that no job used
    provider: str
    node_hours: float
    amount: float


@dataclass(frozen=True, slots=True)
class _Tenant:
    payer: Payer
    start: float
    end: float
    share: float
    suspended: float = 0  # seconds


def share(run: JobRun, shapes: Sequence[Nodeset], counts_memory: bool) -> float:
    """Of each of its nodes. Slurm keeps only a job's totals, so it is the same on all of them."""
    used = [(run.cpus, sum(each.job_cpus for each in shapes))]
    if counts_memory:
        used.append((run.memory, sum(each.job_memory for each in shapes)))
    used.append((run.accelerators, sum(each.accelerator_count for each in shapes)))
    ours = len(shapes) / max(run.node_count, len(run.nodes))
    return min(max(taken * ours / total for taken, total in used if total), 1)


def charges(
    periods: Iterable[Period],
    runs: Iterable[JobRun],
    shapes: Mapping[str, Nodeset],
    zone: tzinfo,
    *,
    counts_memory: bool,
) -> list[Charge]:
    """Divides what the periods cost among the runs, and the kinds of time that none used.

    `shapes` is by node. A run with a suspension must have an end.
    """
    tenants: dict[str, list[_Tenant]] = defaultdict(list)
    for run in runs:
        if nodes := [node for node in run.nodes if node in shapes]:
            part = share(run, [shapes[node] for node in nodes], counts_memory)
            payer = Payer(run.label, run.uid, run.user, run.account)
            for node in nodes:
                tenants[node].append(_Tenant(payer, run.start, run.end, part, run.suspended))
    tenants = {node: _taking_turns(on_it) for node, on_it in tenants.items()}
    sums: dict[tuple[str, Payer | UsageKind, str], list[float]] = defaultdict(lambda: [0.0, 0.0])
    for period in periods:
        on_it = tenants.get(period.node, []) if period.phase in _IN_SERVICE else []
        for who, start, end, part in _split(period, on_it):
            for day, seconds in by_day(start, end, zone):
                figures, hours = sums[day, who, period.provider], part * seconds / HOUR
                figures[0] += hours
                figures[1] += hours * period.hourly
    return [Charge(*key, hours, amount) for key, (hours, amount) in sums.items()]


def _taking_turns(tenants: list[_Tenant]) -> list[_Tenant]:
    """Evens out the shares of a node's jobs over the time in which any of them was suspended.

    Slurm says for how long a job was suspended, but not when. With even shares each job pays for
    the seconds that it ran, and jobs that took turns do not seem to overfill the node.
    """
    if not (paused := [tenant for tenant in tenants if tenant.suspended]):
        return tenants
    start, end = min(tenant.start for tenant in paused), max(tenant.end for tenant in paused)
    found = []
    for tenant in tenants:
        ran = min(tenant.end, end) - max(tenant.start, start) - tenant.suspended
        if ran > 0:
            found.append(_Tenant(tenant.payer, start, end, tenant.share * ran / (end - start)))
        if tenant.start < start:
            found.append(replace(tenant, end=min(tenant.end, start)))
        if tenant.end > end:
            found.append(replace(tenant, start=max(tenant.start, end)))
    return found


def boots_ended(unseen: Mapping[str, Period], runs: Iterable[JobRun]) -> dict[str, Period]:
    """Of boots whose ends the daemon missed, returns the time from each node's first job on.

    Slurm sets a job's start anew once its nodes are up. The start of one that never got so far is
    before the boot's.
    """
    found: dict[str, Period] = {}
    for run in runs if unseen else ():
        for node in run.nodes:
            if (boot := unseen.get(node)) and boot.start < run.start < boot.end:
                first = min(run.start, found[node].start) if node in found else run.start
                found[node] = boot._replace(start=first)
    return found


def in_service_from(periods: Iterable[Period], busy: Mapping[str, Period]) -> Iterator[Period]:
    """Turns the boot time that lies within a node's `busy` period into busy time."""
    for period in periods:
        since = busy.get(period.node)
        if since and period.phase is UsageKind.OVERHEAD and period.start < since.end:
            cut = min(max(since.start, period.start), period.end)
            parts = period._replace(end=cut), period._replace(start=cut, phase=UsageKind.BUSY)
            yield from (part for part in parts if part.start < part.end)
        else:
            yield period


def _split(
    period: Period, tenants: Sequence[_Tenant]
) -> Iterator[tuple[Payer | UsageKind, float, float, float]]:
    coming = [each for each in tenants if each.start < period.end and each.end > period.start]
    coming.sort(key=lambda each: each.start, reverse=True)
    inner = (t for each in coming for t in (each.start, each.end) if period.start < t < period.end)
    present: list[_Tenant] = []
    for start, end in pairwise(sorted({period.start, period.end, *inner})):
        while coming and coming[-1].start <= start:
            present.append(coming.pop())
        present = [each for each in present if each.end > start]
        # One job's memory and another's CPUs can add up to more than the node.
        taken = sum(each.share for each in present)
        for each in present:
            yield each.payer, start, end, each.share / max(taken, 1)
        if taken < 1 - _ROUNDING:
            unused = UsageKind.IDLE if period.phase is UsageKind.BUSY else period.phase
            yield UsageKind.BUSY if present else unused, start, end, 1 - taken
