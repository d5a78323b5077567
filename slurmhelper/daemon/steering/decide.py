"""From one picture to the course that each waiting job should have. No I/O."""

from dataclasses import dataclass, replace

from slurmhelper.affinity.planner import Placement, plan
from slurmhelper.daemon.steering.faults import Guarding, guard
from slurmhelper.daemon.steering.picture import Picture
from slurmhelper.daemon.steering.waiting import Queue
from slurmhelper.slurm.capabilities import Capabilities
from slurmhelper.slurm.npu_requests import Course, NpuJob, nodes_in


@dataclass(frozen=True)
class Change:
    job: NpuJob
    course: Course
    placement: Placement | None = None


@dataclass(frozen=True)
class Round:
    picture: Picture
    queue: Queue
    placements: list[Placement]  # in the order in which they were booked
    guarding: Guarding
    changes: list[Change]  # in order of priority; only real ones, since each resets a job's Reason


def decide(picture: Picture, slurm: Capabilities) -> Round:
    queue = Queue(picture, slurm)
    placements = plan(picture.nodes, [waiter.demand for waiter in queue.waiters])
    planned = {s.node.name for each in placements if each.demand.startable for s in each.spots}
    guarding = guard(picture, planned)
    by_job = {each.demand.job: each for each in placements}
    changes = []
    for waiter in queue.waiters:
        placement = by_job[waiter.demand.job]
        course = _course(waiter.job, placement, guarding)
        if course.node and course.node != waiter.demand.sent_to:
            holding = picture.reading.nodes[course.node].partitions
            first = next(p for p in waiter.job.job.partitions.split(",") if p in holding)
            course = replace(course, partition=first)
        changes.append(Change(waiter.job, course, placement))
    for job, _ in queue.not_due:
        # It is steered afresh when its time comes. An array's record cannot be named by itself.
        if not job.course.gated and not job.job.tasks:
            changes.append(Change(job, replace(job.course, gated=True, node=None)))
    for job in queue.foreign:
        if job.course.gated:
            changes.append(Change(job, replace(job.course, gated=False)))
    real = [each for each in changes if each.job.updates(each.course, slurm)]
    return Round(picture, queue, placements, guarding, real)


def _course(job: NpuJob, placement: Placement, guarding: Guarding) -> Course:
    demand, now = placement.demand, job.course
    # A `Prefer` that matches too few nodes would hold a job that wants several.
    single = len(placement.spots) == 1 and not job.job.may_grow
    ring, node = placement.ring, placement.spots[0].node.name if single else None
    if not demand.startable and not now.gated and now.ring is not None:
        ring, node = now.ring, now.node  # An update would erase the reason that says so.
    shun = frozenset(guarding.shun.get(None if demand.exclusive else ring, ()))
    if shun:
        needed = nodes_in(job.job.required).union(spot.node.name for spot in placement.spots)
        # Slurm would hold a job that has too few nodes left, so it waits at the gate.
        if needed & shun or len((demand.allowed or frozenset()) - shun) < demand.nodes:
            return replace(now, gated=True, node=None)
    return Course(False, ring, node, shun - job.excluded)
