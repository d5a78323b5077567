"""The invariants. They look at what a subscriber, Slurm and the cloud see, not at our records."""

import json
from collections import Counter

from slurmhelper.providers.contract import Call, Status

# Cluster Director's diagram, then our additions. Not derived from the code's table.
LEGAL = {
    "UNPROVISIONED": {"CREATING", "DELETING"},
    "CREATING": {"ACTIVE", "FAILED", "DELETING"},
    "ACTIVE": {"UNPROVISIONED", "SUSPENDING", "REPAIRING", "DELETING", "FAILED"},
    "SUSPENDING": {"SUSPENDED", "FAILED", "DELETING"},
    "SUSPENDED": {"ACTIVE", "DELETING"},
    "REPAIRING": {"ACTIVE", "FAILED", "DELETING"},
    "FAILED": {"DELETING"},
    "DELETING": {"UNPROVISIONED", "CREATING", None},
    None: {"UNPROVISIONED", "CREATING"},
}
ADMIN = "an administrator's reason"


class Violation(AssertionError):
    pass


def require(condition, complaint):
    if not condition:
        raise Violation(complaint)


class Audit:
    def __init__(self, world):
        self.world = world
        self.edges = Counter()
        self.retained = {}
        self.holds = {}  # by node: whether the daemon has had a chance to see it
        self.ever_held = set()
        self.unowned = set()  # drained when the store was lost: only the reason says by whom
        self.new_store()

    def new_store(self):
        self.stored = self.sequence = 0
        self.states = {}

    def committed(self, changes):
        self.stored += len(changes.events)
        by_slice = {}
        for event in changes.events:
            if event.type == "node.transition" and event.data["slice"]:
                hosts = by_slice.setdefault(event.data["slice"], {})
                hosts.setdefault(event.subject, []).append(event.data["to"])
        for name, hosts in by_slice.items():
            first, *others = hosts.values()
            require(others == [first], f"the hosts of {name} disagree: {hosts}")

    def received(self, topic, payload, retain):
        if retain:
            self.retained[topic.rpartition("/")[2]] = json.loads(payload or "null")
            return
        event = json.loads(payload)
        sequence, data = int(event["sequence"]), event["data"]
        require(sequence <= self.sequence + 1, f"a gap before sequence {sequence}")
        if sequence <= self.sequence:
            return
        self.sequence = sequence
        if event["type"] not in ("slurmhelper.node.transition", "slurmhelper.node.adopted"):
            return
        node, before, after = data["node"], data["from"], data["to"]
        known = self.states.get(node, before)
        require(known == before, f"an event was lost: {node} was {known}, and leaves {before}")
        self.states[node] = after
        if event["type"].endswith("transition"):
            require(after in LEGAL[before], f"illegal transition {before} to {after}")
            self.edges[before, after] += 1

    def _healthy_job_on(self, node):
        job = self.world.slurm.nodes[node].job
        if not job or job.state != "RUNNING":
            return None
        machines = [m for m in self.world.cloud.machines.values() if job.id in m.jobs]
        on_nodes = [m for m in machines if m.node in job.nodes and m.status is Status.RUNNING]
        whole = len(on_nodes) == job.size and not any(m.troubled for m in on_nodes)
        return job if whole else None

    def updating(self, node, order):
        # A job that starts between a reading and an update cannot be known about.
        job = order == "down" and self._healthy_job_on(node)
        known = job and any(a.job == job.id and a.started for a in self._seen_jobs(node))
        require(not known, f"{node} was set DOWN under a healthy running job")

    def _seen_jobs(self, node):
        return self.world.daemon.fleet.sightings.jobs.get(node, ())

    def calling(self, batch):
        if batch.call in (Call.CREATE, Call.START):
            return
        for instance in (each for _, operation in batch.items for each in operation.instances):
            machine = self.world.cloud.machines.get(instance.id)
            job = machine and self._healthy_job_on(machine.node)
            require(
                not (job and job.id in machine.jobs),
                f"{batch.call} of {instance.node} under a running job",
            )

    def called(self):
        counts = Counter(machine.node for machine in self.world.cloud.machines.values())
        require(max(counts.values(), default=0) <= 1, f"two instances for a node: {counts}")

    def started(self, job):
        for machine in self.world.cloud.machines.values():
            if machine.node in job.nodes:
                reused = machine.jobs - {job.id}
                single_use = self.world.slurm.nodes[machine.node].group.single_use
                require(not (single_use and reused), f"{machine.node} ran a second job")
                machine.jobs.add(job.id)

    def daemon_saw(self, views):
        for node in self.holds.keys() & views.keys():
            view, now = views[node], self.world.slurm.nodes[node]
            self.holds[node] |= view.held_by_admin and bool(view.reason) and view == now.view()

    def holds_survived(self):
        for name in (node for node, seen in self.holds.items() if seen):
            node = self.world.slurm.nodes[name]
            held = (node.down or "DRAIN" in node.flags) and node.reason == ADMIN
            require(held, f"the administrator's hold on {name} was lost: {node}")

    def unsettled(self):
        """What still differs from a cluster at rest."""
        world = self.world
        if world.slurm.jobs:
            return f"jobs are stuck: {list(world.slurm.jobs.values())}"
        static = sorted(n for group in world.settings.groups if group.static for n in group.nodes)
        alive = sorted(machine.node for machine in world.cloud.machines.values())
        if alive != static:
            return f"a leaked or missing instance: {alive} in place of {static}"
        for name, node in world.slurm.nodes.items():
            expected = "ACTIVE" if name in static else "UNPROVISIONED"
            entry = world.daemon.fleet.entry(name)
            if not entry or entry["state"] != expected or self.retained.get(name) != entry:
                return f"{name} is stuck: {entry}, retained as {self.retained.get(name)}"
            # With this flag it would be lost at slurmctld's next start.
            silent = "NOT_RESPONDING" in node.flags and name not in self.ever_held
            if silent or not node.available or node.on != (name in static):
                return f"{name} is stuck in Slurm: {node}"
        return None if self.sequence == self.stored else "events are undelivered"
