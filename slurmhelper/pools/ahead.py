"""The nodes that reservations and waiting jobs are about to need."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from slurmhelper import hostlist
from slurmhelper.config.accelerators import Gpu
from slurmhelper.config.nodeset import Nodeset
from slurmhelper.model.jobs import Job
from slurmhelper.model.nodes import Reservation
from slurmhelper.model.pools import Booking
from slurmhelper.model.private_fields import private

GRACE = 120.0  # Slurm can take a minute to notice that a job is due.
_PARENT = re.compile(r"after(?:ok|notok|any):([0-9]+(?:_[0-9]+)?)(?:\(unfulfilled\))?")
_DEVICES = re.compile(
    r"(?:^|,)(?:gres[:/])*(gpu|npu)(?::[^:,=]*[^:,=0-9][^:,=]*)?(?:[:=]([0-9]{1,6}))?"
)


def for_reservations(
    reservations: Mapping[str, Reservation], nodesets: Mapping[str, Nodeset]
) -> Iterator[Booking]:
    """A reservation that nobody uses keeps its nodes no longer than a job would."""
    for name, nodeset in nodesets.items():
        for title, each in reservations.items():
            nodes = tuple(node for node in nodeset.node_names(name) if node in each.nodes)
            if nodes and each.flags.isdisjoint(("MAINT", "TIME_FLOAT")):  # The second never starts.
                end = min(each.start + max(nodeset.usual_idle_timeout, GRACE), each.end)
                yield Booking(name, each.start, end, 0, nodes, private("reservation", title))


def for_jobs(
    jobs: Sequence[Job],
    nodesets: Mapping[str, Nodeset],
    now: float,
    horizon: float,
    closed: Mapping[str, Collection[str]] | None = None,
) -> Iterator[Booking]:
    """Books nodes for the jobs that are about to be due. `closed` has, by account, the nodesets
    that its jobs may not use."""
    # Slurm clears a dependency only some time after the parent has ended.
    ending = {j.label: j for j in jobs if j.state == "RUNNING" or not (j.pending or j.holds_nodes)}
    due: dict[str, list[tuple[float, Job, list[Job]]]] = defaultdict(list)
    for job in jobs:
        if not job.queued or not job.priority or job.reservation:
            continue
        start, parents = _expected_start(job, ending)
        if not (start and now - GRACE < start < now + horizon):
            continue
        shut = (closed or {}).get(job.account.lower(), ())
        if name := _nodeset_for(job, {k: v for k, v in nodesets.items() if k not in shut}):
            due[name].append((start, job, parents))
    for name, expected in due.items():
        yield from _bookings(name, nodesets[name], sorted(expected, key=lambda each: each[0]))


def _expected_start(job: Job, ending: Mapping[str, Job]) -> tuple[float, list[Job]]:
    """0 if it cannot be told, or the job is due already. With it come the jobs that end then."""
    if not job.dependency:
        return (job.eligible_at if job.reason == "BeginTime" else 0), []
    found = (_PARENT.fullmatch(each) for each in re.split(r"[,?]", job.dependency))
    named = [ending.get(each[1]) if each else None for each in found]
    parents = [each for each in named if each and each.time_limit]
    if "?" in job.dependency and parents:
        parents = [min(parents, key=lambda each: each.ends_at)]
    elif len(parents) < len(named):
        return 0, []
    start = max(job.eligible_at, *(each.ends_at for each in parents))
    return start, [each for each in parents if each.ends_at > start - GRACE]


def _nodeset_for(job: Job, nodesets: Mapping[str, Nodeset]) -> str | None:
    partitions = set(job.partitions.split(","))
    fitting = [
        (each.weight, name)
        for name, each in nodesets.items()
        if partitions & {name, *each.partitions} and share_of_node(job, each) <= 1
    ]
    return min(fitting)[1] if fitting else None


def share_of_node(job: Job, nodeset: Nodeset) -> float:
    """The largest part of a node's CPUs, memory or devices that the job takes."""
    devices = {"npu": nodeset.npu.layout.size} if nodeset.npu else {}
    if isinstance(nodeset.accelerator, Gpu):
        devices["gpu"] = nodeset.accelerator.count
    asked: dict[str, int] = defaultdict(int)
    for kind, count in _DEVICES.findall(job.gres):
        asked[kind] += int(count or 1)
    memory = job.memory_per_node or job.memory_per_cpu * job.cpus_per_node
    return max(
        job.cpus_per_node / nodeset.job_cpus,
        memory / nodeset.job_memory,
        *(count / devices[kind] if kind in devices else math.inf for kind, count in asked.items()),
        job.exclusive or nodeset.kind == "tpu",
    )


def _bookings(
    name: str, nodeset: Nodeset, expected: Sequence[tuple[float, Job, list[Job]]]
) -> Iterator[Booking]:
    """Jobs that are due at about the same time share nodes, and get those of their parents."""
    ours = set(nodeset.node_names(name))
    together: dict[float, list[tuple[Job, list[Job]]]] = {}
    first = -math.inf
    for start, job, parents in expected:
        if named := ours.intersection(hostlist.expand(job.required)):
            nodes = tuple(sorted(named))
            yield Booking(
                name, start, start + GRACE, 0, nodes, private("job", job.label), (job.id,)
            )
        else:
            first = start if start > first + GRACE else first
            together.setdefault(first, []).append((job, parents))
    for start, some in together.items():
        needed = sum(
            job.node_count
            * share_of_node(job, nodeset)
            * min(len(job.tasks) or 1, job.throttle or math.inf)
            for job, _ in some
        )
        needed = max(math.ceil(needed - 1e-9), *(job.node_count for job, _ in some))
        freed = {s.node for _, parents in some for each in parents for s in each.shares} & ours
        # By name, or they would count as the pool once they are idle, and the pool's nodes go.
        kept = () if nodeset.kind == "tpu" else tuple(sorted(freed))
        if (count := needed - len(kept)) > 0:
            last = max(at for at, _, _ in expected if at <= start + GRACE)
            reason = private("job", some[0][0].label) + (
                f" and {len(some) - 1} more" if some[1:] else ""
            )
            ids = tuple(job.id for job, _ in some)
            yield Booking(name, start, last + GRACE, min(count, nodeset.size), kept, reason, ids)
