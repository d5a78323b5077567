"""Huawei's Ascend affinity policies, as an order over the nodes that fit a request."""

from collections.abc import Iterable
from dataclasses import dataclass

from slurmhelper.affinity.topology import Topology
from slurmhelper.errors import BadInput
from slurmhelper.hostlist import natural_key


@dataclass(frozen=True)
class NpuNode:
    name: str
    topology: Topology
    free: frozenset[int]
    faulty: frozenset[int] = frozenset()
    running: bool = True  # or booting; false when the instance would have to be created


@dataclass(frozen=True)
class Candidate:
    node: NpuNode
    ring: int | None  # None when the job takes the whole node
    devices: tuple[int, ...]
    # Lower is better: must be created, -capacity, the ring's place in the preference, free NPUs.
    score: tuple[bool, int, int, int]

    @property
    def reason(self) -> str:
        node = self.node
        usable = node.free - node.faulty
        if self.ring is None:
            fit = "every NPU is free"
        else:
            free = len(usable.intersection(node.topology.rings[self.ring]))
            fit = f"ring {self.ring} has {free} free (choice {self.score[2] + 1})"
        start = "" if node.running else "must be created; "
        return f"{start}{-self.score[1]} healthy; {fit}; {len(usable)} free on the node"


def per_node(topology: Topology, npus: int) -> int:
    """How many of `npus` go on each node: a multiple of the node's size takes whole nodes."""
    if npus in topology.valid_requests:
        return npus
    if npus > 0 and npus % topology.size == 0:
        return topology.size
    raise BadInput(
        f"{npus} NPUs cannot be placed on {topology.name}: "
        f"ask for {topology.describe_requests()}, or a multiple of {topology.size}"
    )


def assess(node: NpuNode, npus: int) -> Candidate | None:
    """The best way to put `npus` on this node, if there is one."""
    topology = node.topology
    usable = node.free - node.faulty
    ring: int | None
    if npus == topology.size:
        if len(usable) < npus:
            return None
        choice, ring, devices = 0, None, sorted(usable)
    else:
        order = topology.preference.get(npus, ())
        rings = [sorted(usable.intersection(members)) for members in topology.rings]
        fits = [(order.index(len(free)), i) for i, free in enumerate(rings) if len(free) in order]
        if not fits:
            return None
        choice, ring = min(fits)
        devices = rings[ring][:npus]
    capacity = topology.size - len(node.faulty)
    return Candidate(node, ring, tuple(devices), (not node.running, -capacity, choice, len(usable)))


def rank(nodes: Iterable[NpuNode], npus: int) -> list[Candidate]:
    """The nodes that fit, best first."""
    assessed = (assess(node, per_node(node.topology, npus)) for node in nodes)
    return sorted(filter(None, assessed), key=lambda c: (c.score, natural_key(c.node.name)))
