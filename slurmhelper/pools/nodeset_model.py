"""A nodeset's dynamic nodes: what a policy would keep up, and what that would cost.

Jobs take whole nodes. Much as in Slurm, those that are up come first, and then the lowest
numbers. Every boot takes the same time.
"""

import math
import sys
from bisect import bisect_left
from collections import deque

from slurmhelper.pools.idle import IdlePlan, shortfall

Nodes = int  # with a bit for each node, which keeps wide jobs cheap


def first(nodes: Nodes, count: int) -> Nodes:
    """So many of them, with the lowest numbers."""
    if count <= 1:
        return nodes & -nodes if count == 1 else 0
    if nodes.bit_count() <= count:
        return nodes
    ends = range(nodes.bit_length())
    end = bisect_left(ends, count, key=lambda end: (nodes & (1 << end) - 1).bit_count())
    return nodes & (1 << end) - 1


class NodesetModel:
    def __init__(self, plan: IdlePlan, boot: float, now: float, size: int = sys.maxsize) -> None:
        self.plan, self.boot, self.now = plan, boot, now
        self.pool = self.idle = self.booting = 0
        self.off = size
        self.boots = 0
        # In node-seconds. A warm node that waits for its job's other nodes counts as booting.
        self.idle_time = self.warm_time = self.boot_time = 0.0
        self._created = self._idle_nodes = 0
        self._idle: deque[tuple[float, Nodes]] = deque()  # since when, oldest first
        self._booting: deque[tuple[float, Nodes]] = deque()  # for the pool: until when

    @property
    def unused_time(self) -> float:
        return self.idle_time + self.warm_time + self.boot_time

    @property
    def free(self) -> int:
        return self.idle + self.booting + self.off

    def advance(self, to: float) -> None:
        while True:
            ready = self._booting[0][0] if self._booting else math.inf
            goes = self.next_deletion()
            if ready <= min(goes, to):
                self._count_to(ready)
                _, nodes = self._booting.popleft()
                self.booting -= nodes.bit_count()
                self.release(nodes)
            elif goes < to:
                self._count_to(goes)
                self._delete_oldest()
            else:
                self._count_to(to)
                return

    def next_deletion(self) -> float:
        if not self._idle:
            return math.inf
        return max(self.plan.deadline(self._idle[0][0], self.idle, self.pool), self.now)

    def set_pool(self, size: int) -> None:
        self.pool = size
        if count := min(shortfall(size, self.idle, self.booting), self.off):
            self._booting.append((self.now + self.boot, self.create(count)))
            self.booting += count

    def take(self, count: int) -> tuple[Nodes, float, int]:
        """For a job. Returns its nodes, how long it waits, and how many of them were not up."""
        nodes, ready = first(self._idle_nodes, count), self.now
        self._take_idle(nodes)
        lacking = cold = count - nodes.bit_count()
        while lacking and self._booting:
            ready, booting = self._booting.popleft()
            if (some := first(booting, lacking)) != booting:
                self._booting.appendleft((ready, booting ^ some))
            nodes, lacking = nodes | some, lacking - some.bit_count()
        self.booting -= cold - lacking
        if lacking:
            nodes, ready = nodes | self.create(lacking), self.now + self.boot
        self.boot_time += count * (ready - self.now)
        return nodes, ready - self.now, cold

    def release(self, nodes: Nodes) -> None:
        if nodes:
            self._idle.append((self.now, nodes))
            self._idle_nodes |= nodes
            self.idle += nodes.bit_count()

    def create(self, count: int) -> Nodes:
        enough = (1 << self._created.bit_length() + count) - 1
        nodes = first(enough ^ self._created, count)
        self._created |= nodes
        self.off, self.boots = self.off - count, self.boots + count
        return nodes

    def delete(self, nodes: Nodes) -> None:
        self._created ^= nodes
        self.off += nodes.bit_count()

    def _take_idle(self, nodes: Nodes) -> None:
        self._idle_nodes ^= nodes
        self.idle -= nodes.bit_count()
        passed = []
        while nodes:
            since, some = self._idle.pop()
            taken = some & nodes
            nodes ^= taken
            if some != taken:
                passed.append((since, some ^ taken))
        self._idle.extend(reversed(passed))

    def _delete_oldest(self) -> None:
        since, nodes = self._idle.popleft()
        younger = self.idle - nodes.bit_count()
        if staying := first(nodes, self.plan.kept(since, self.now, self.pool) - younger):
            self._idle.appendleft((since, staying))
        self.delete(nodes ^ staying)
        self._idle_nodes ^= nodes ^ staying
        self.idle = younger + staying.bit_count()

    def _count_to(self, moment: float) -> None:
        if (seconds := moment - self.now) > 0:
            warm = min(self.idle, self.pool)
            self.warm_time += warm * seconds
            self.idle_time += (self.idle - warm) * seconds
            self.boot_time += self.booting * seconds
            self.now = moment
