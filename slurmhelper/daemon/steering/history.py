"""The recent decisions, for `explain` and for the event that reports each placement. No I/O."""

import itertools
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from slurmhelper.affinity.explanation import booked, explain
from slurmhelper.affinity.planner import Placement
from slurmhelper.affinity.ranking import NpuNode
from slurmhelper.daemon.steering.decide import Round
from slurmhelper.daemon.steering.picture import Picture
from slurmhelper.errors import Failure
from slurmhelper.events.envelope import Event
from slurmhelper.slurm.jobs import Job

_MOST_DECISIONS = 2000
_MOST_NODES = 200_000  # Each decision holds on to the nodes as they were.


@dataclass(frozen=True)
class _Decision:
    nodes: Sequence[NpuNode]
    out_of_use: Mapping[str, str]
    earlier: Sequence[Placement]
    placement: Placement

    @classmethod
    def of(cls, round: Round, placement: Placement) -> "_Decision":
        before = itertools.takewhile(lambda each: each is not placement, round.placements)
        earlier = [each for each in before if each.spots]
        return cls(round.picture.nodes, round.picture.out_of_use, earlier, placement)


class History:
    def __init__(self) -> None:
        self._decisions: OrderedDict[str, _Decision] = OrderedDict()
        self._waiting: set[str] = set()
        self.problems: dict[str, str] = {}  # by job: why its last update failed

    def sent(self, round: Round, placement: Placement) -> None:
        label = placement.demand.job
        self._decisions.pop(label, None)
        if placement.spots:
            self._decisions[label] = _Decision.of(round, placement)
        while len(self._decisions) > min(_MOST_DECISIONS, _MOST_NODES // len(round.picture.nodes)):
            self._decisions.popitem(last=False)

    def see(self, round: Round) -> list[Event]:
        """An event for each job that has been given nodes since the last round."""
        picture = round.picture
        started = [job for job in picture.reading.jobs if job.shares and job.label in self._waiting]
        self._waiting = {waiter.demand.job for waiter in round.queue.waiters}
        self._waiting |= {job.job.label for job, _ in round.queue.not_due}
        self.problems = {job: why for job, why in self.problems.items() if job in self._waiting}
        return [event for job in started for event in self._placed(job, picture)]

    def _placed(self, job: Job, picture: Picture) -> Iterator[Event]:
        if not (allocation := _allocation(job, picture)):
            return
        decision = self._decisions.get(job.label)
        spots = {spot.node.name: spot for spot in decision.placement.spots} if decision else {}
        as_planned = spots.keys() == {each["node"] for each in allocation}
        first = picture.by_name[allocation[0]["node"]]
        data = {
            "job": job.id,
            "label": job.label,
            "nodeset": first.nodeset,
            "policy": first.policy,
            "ring": decision.placement.ring if decision else None,
            "nodes": allocation,
            "as_planned": as_planned,
            "message": spots[first.name].reason if as_planned else "Slurm chose the node",
        }
        if rings := set(map(first.topology.ring_of, allocation[0]["devices"])):
            data["ring"] = rings.pop() if len(rings) == 1 else None
        yield Event("job.placed", f"job/{job.id}", str(job.id), picture.reading.now, data)

    def explain(self, asked: str, round: Round) -> dict[str, Any]:
        picture = round.picture
        jobs = picture.reading.jobs
        job = next((j for j in jobs if j.label == asked), None) or next(
            (j for j in jobs if str(j.id) == asked), None
        )
        label = job.label if job else asked
        allocation = _allocation(job, picture) if job else []
        decision = self._decisions.get(label)
        current = next((each for each in round.placements if each.demand.job == label), None)
        if current and not (decision and current.spots and current.demand.sent_to):
            decision = _Decision.of(round, current)
        if why := next((why for each, why in round.queue.not_due if each.job is job), None):
            summary, decision = f"It will be placed later: {why}.", None
        elif current:
            summary = "It waits for Slurm to start it." if current.spots else "No node has room."
        elif decision:
            summary = "It has been placed."
        elif job and job.tasks:
            summary = f"Its tasks are placed one by one: ask about one, such as {label}_N."
        elif any(each["devices"] for each in allocation):
            summary = "It started when room appeared, or before the decisions that are remembered."
        else:
            raise Failure(f"job {asked} is not among the recent jobs for our NPU nodes")
        if label in self.problems:
            summary += f" Slurm refuses to update it: {self.problems[label]}"
        reply = {"job": label, "summary": summary, "allocation": allocation}
        return reply | _reasoning(decision)


def _allocation(job: Job, picture: Picture) -> list[dict[str, Any]]:
    return [
        {"node": share.node, "devices": node.topology.at(share.positions)}
        for share in job.shares
        if (node := picture.by_name.get(share.node))
    ]


def _reasoning(decision: _Decision | None) -> dict[str, Any]:
    if not decision:
        return {"policy": None, "ring": None, "decided_by": None, "candidates": []}
    placement = decision.placement
    found = explain(booked(decision.nodes, decision.earlier), placement, decision.out_of_use)
    return {
        "policy": placement.spots[0].node.policy if placement.spots else None,
        "ring": placement.ring,
        "decided_by": found.decided_by,
        "candidates": [asdict(verdict) for verdict in found.verdicts],
    }
