"""A model of slurmctld's node states, scheduler and power saving, written from its source."""

import itertools
from dataclasses import dataclass, field

from slurmhelper.lifecycle.observation import Allocation, NodeView

SLURMD_TIMEOUT = 60
SUSPEND_TIMEOUT = 600
REQUEUE_DELAY = 120
POWER = {"POWERED_DOWN", "POWERING_UP", "POWERING_DOWN"}


@dataclass
class Job:
    id: int
    nodeset: str
    size: int
    length: float
    state: str = "PENDING"
    nodes: tuple = ()
    not_before: float = 0
    ends_at: float = 0


@dataclass
class Node:
    name: str
    group: object
    idle_timeout: float
    resume_timeout: float
    flags: set = field(default_factory=lambda: {"CLOUD", "POWERED_DOWN"})
    down: bool = False
    reason: str = ""
    job: Job | None = None
    since: float = 0  # of the last power request, or of the last job
    heard: float = 0

    @property
    def on(self):
        return not self.flags & POWER

    @property
    def available(self):
        barred = self.flags & {"DRAIN", "POWER_DOWN", "POWERING_DOWN"}
        return not (self.down or self.job or barred)

    def view(self):
        base = "DOWN" if self.down else "ALLOCATED" if self.job else "IDLE"
        return NodeView(base, frozenset(self.flags), self.reason)


class SlurmModel:
    def __init__(self, settings, returns_to_service, spares_drained):
        self.nodes = {}
        for group in settings.groups:
            rules = settings.nodesets[group.nodeset]
            for name in group.nodes:
                self.nodes[name] = Node(name, group, rules.idle_timeout, rules.boot_timeout + 60)
        self.jobs = {}
        self.reachable = True
        self.returns_to_service = returns_to_service
        self.spares_drained = spares_drained  # from "unexpectedly rebooted", as 24.11 does
        self._ids = itertools.count(1)

    def submit(self, nodeset, size, length):
        job = Job(next(self._ids), nodeset, size, length)
        self.jobs[job.id] = job

    def allocations(self):
        placed = (job for job in self.jobs.values() if job.nodes)
        return [Allocation(job.id, job.state == "RUNNING", job.nodes) for job in placed]

    def end(self, job, now, requeue=False):
        for node in map(self.nodes.get, job.nodes):
            node.job = None
            if node.on:
                node.since = now
        job.state, job.nodes, job.not_before = "PENDING", (), now + REQUEUE_DELAY
        if not requeue:
            del self.jobs[job.id]

    def update(self, name, order, reason, now):
        node = self.nodes[name]
        flags = node.flags
        if order == "idle":
            flags.discard("DRAIN")
            node.down, node.reason = False, ""
        elif order == "resume" and (node.down or flags & {"DRAIN", "POWERING_DOWN"}):
            if not node.on and (node.down or "DRAIN" in flags):
                flags.add("NOT_RESPONDING")
            if "POWERING_DOWN" in flags:
                flags.add("POWERED_DOWN")
            flags -= {"DRAIN", "POWERING_DOWN"}
            node.down, node.reason = False, ""
            if node.on:
                node.since = now
        elif order == "drain":
            flags.add("DRAIN")
            node.reason = reason
            if node.job and not node.on:
                self.end(node.job, now, requeue=True)
        elif order == "down":
            self._set_down(node, reason, now)
        elif order == "power_down" and "POWERING_DOWN" not in flags:
            if node.down:
                flags.discard("POWERING_UP")
            flags.discard("POWERED_DOWN")  # As 22.05 does.
            flags.add("POWER_DOWN")
        elif order == "power_up" and flags & {"POWERED_DOWN", "POWERING_UP"}:
            flags |= {"POWERED_DOWN", "POWER_UP"}

    def _set_down(self, node, reason, now):
        node.down, node.reason = True, reason
        if node.job:
            self.end(node.job, now, requeue=True)

    def register(self, name, booted, now):
        node = self.nodes[name]
        expected = "POWERING_UP" in node.flags
        if "POWERING_DOWN" in node.flags or (expected and booted < node.since):
            return
        if not node.on:
            node.since = now
        if "POWERED_DOWN" in node.flags:
            node.reason = ""
        node.flags -= POWER | {"NOT_RESPONDING"}
        spared = self.spares_drained and "DRAIN" in node.flags and not node.job
        if self.returns_to_service:
            node.down = False
        elif not expected and not spared and 0 < node.heard < booted:
            self._set_down(node, node.reason or "Node unexpectedly rebooted", now)
        node.heard = now

    def tick(self, now, answering):
        """Returns the jobs that have started, and whether a hook was called."""
        self._schedule(now)
        hooked = [self._save_power(node, now) for node in self.nodes.values()]
        for node in self.nodes.values():
            if node.on and node.name in answering:
                node.heard = now
            elif node.on and not node.down and now > node.heard + SLURMD_TIMEOUT:
                self._set_down(node, node.reason or "Not responding", now)
        started = []
        for job in list(self.jobs.values()):
            nodes = [self.nodes[name] for name in job.nodes]
            reachable = answering.issuperset(job.nodes)
            if job.state == "CONFIGURING" and reachable and all(node.on for node in nodes):
                job.state, job.ends_at = "RUNNING", now + job.length
                started.append(job)
            elif job.state == "RUNNING" and reachable and now >= job.ends_at:
                self.end(job, now)
        return started, any(hooked)

    def _schedule(self, now):
        for job in self.jobs.values():
            if job.state != "PENDING" or now < job.not_before:
                continue
            free = [
                n for n in self.nodes.values() if n.available and n.group.nodeset == job.nodeset
            ]
            free.sort(key=lambda node: not node.on)
            for _, alike in itertools.groupby(free, lambda node: node.group.slice):
                if len(chosen := list(alike)[: job.size]) == job.size:
                    job.state, job.nodes = "CONFIGURING", tuple(node.name for node in chosen)
                    for node in chosen:
                        node.job = job
                    break

    def _save_power(self, node, now):
        flags = node.flags
        if "POWERED_DOWN" in flags and (node.job or "POWER_UP" in flags):
            flags -= {"POWERED_DOWN", "POWER_UP"}
            flags |= {"POWERING_UP", "NOT_RESPONDING"}
            node.reason = ""
        elif node.on and not node.job and ("POWER_DOWN" in flags or self._idle(node, now)):
            if "POWER_DOWN" in flags:
                flags -= {"POWER_DOWN", "DRAIN"}
            flags.add("POWERING_DOWN")
            flags.discard("NOT_RESPONDING")
        elif "POWERING_DOWN" in flags and now > node.since + SUSPEND_TIMEOUT:
            flags.remove("POWERING_DOWN")
            flags.add("POWERED_DOWN")
        elif "POWERING_UP" in flags and now > node.since + node.resume_timeout:
            flags -= {"DRAIN", "POWER_DOWN", "POWERING_UP"}
            flags.add("POWERED_DOWN")
            self._set_down(node, "ResumeTimeout reached", now)
        else:
            return False
        node.since = now
        return True

    def _idle(self, node, now):
        return not node.group.static and now > node.since + node.idle_timeout
