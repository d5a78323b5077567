"""The real fleet, store and publisher backlog, stepped in the order of the daemon's loops.

Every `yield` is a point at which the world can move on, or the daemon can crash.
"""

from slurmhelper.daemon.calls import outcomes
from slurmhelper.daemon.fleet.fleet import Fleet
from slurmhelper.daemon.fleet.sightings import Listing
from slurmhelper.daemon.fleet.work import Work
from slurmhelper.events.publisher import Backlog
from slurmhelper.providers.contract import Fault, FaultKind
from slurmhelper.store.database import Changes

POLL = 5
LISTING_POLL = 20


class DaemonModel:
    def __init__(self, world):
        self.world, self.store = world, world.store
        facts = self.store.facts()
        self.fleet = Fleet(world.settings, self.store.records(), facts, world.now)
        self.backlog = Backlog("sim", self.store.id, self.fleet.entry)
        self.backlog.stale.update(dict.fromkeys(self.fleet.roster.owners))
        self.delivered = facts.get("delivered", 0)
        self.woken = self.nudged = True
        self.unsaved = Changes()
        self.arrived = None
        self.loops = [self._cycle(), self._lister(), self._publisher()]

    def commit(self):
        self.unsaved = self.unsaved.then(self.fleet.take_changes())
        if self.unsaved and self.world.disk_full:
            return False
        changes, self.unsaved = self.unsaved, Changes()
        if changes:
            self.store.commit(changes)
            self.world.audit.committed(changes)
        for record in changes.records.values():
            if record and record.state:
                self.backlog.stale.update(dict.fromkeys(record.group.nodes))
        return True

    def reply(self, batch, result):
        results = outcomes(batch, result, self.world.random.uniform(0.5, 1))
        for (record, _), outcome in zip(batch.items, results, strict=True):
            self.fleet.call_ended(record.group.name, outcome, self.world.now)
        self.woken = self.nudged = True

    def _cycle(self):
        world, fleet = self.world, self.fleet
        while True:
            self.woken = False
            if listing := self.arrived:
                self.arrived = None
                fleet.see_listing("cloud", listing, world.now)
            pause = yield from self._turn()
            wake_at = min(world.now + pause, fleet.next_due(world.now) or world.now + pause)
            yield
            while not self.woken and world.now < wake_at:
                yield

    def _turn(self):
        world, fleet, slurm = self.world, self.fleet, self.world.slurm
        yield
        if not slurm.reachable or (self.unsaved and not self.commit()):
            return 1
        fleet.see_nodes(views := {name: node.view() for name, node in slurm.nodes.items()})
        yield
        fleet.see_jobs(slurm.allocations(), world.now)
        work = Work()
        for _ in fleet.round(work, world.now):
            if world.random.random() < 0.1:
                yield
        if not self.commit():
            return 1
        world.audit.daemon_saw(views)
        yield
        for batch in work.batches(fleet.settings.providers):
            fleet.call_began(record.group.name for record, _ in batch.items)
            world.begin_call(self, batch)
        for nodes, order, reason in work.grouped_updates():
            for node in nodes if slurm.reachable else ():
                world.audit.updating(node, order)
                slurm.update(node, order, reason, world.now)
            yield
        for job in work.requeued & slurm.jobs.keys():
            slurm.jobs[job].not_before = 0
        return 0 if work.updates else 0.2 if fleet.agenda.watching_slurm else POLL

    def _lister(self):
        world, fleet = self.world, self.fleet
        while True:
            self.nudged = False
            ticket, began = fleet.sightings.ticket(), world.now
            yield
            found = world.cloud.list(world.now)
            stale_until = world.now + (world.random.choice([0, 0, 0, 25]) if world.faulty else 0)
            while world.now < stale_until:
                yield
            if isinstance(found, Fault):
                listing = Listing(ticket, began, fault=found)
            else:
                listing = Listing.of(ticket, began, found)
            if self.arrived or fleet.is_news("cloud", listing):
                self.arrived, self.woken = listing, True
            yield
            while not self.nudged and world.now < began + LISTING_POLL:
                if world.now >= began + 2 and (listing.fault or fleet.watches("cloud")):
                    break
                yield

    def _publisher(self):
        world = self.world
        while True:
            yield
            if world.broker_away or (not self.backlog.stale and self._caught_up()):
                continue
            batch = self.store.events_after(self.delivered, 5)
            for message in [*self.backlog.events(batch), *self.backlog.states(20)]:
                while world.broker_away:
                    yield
                world.audit.received(*message)
            yield
            if batch:
                self.delivered = batch[-1].sequence
                if not world.disk_full:
                    self.store.commit(Changes(facts={"delivered": self.delivered}))

    def _caught_up(self):
        return self.delivered >= self.world.audit.stored


LOST_REPLY = Fault(FaultKind.TRANSIENT, "the connection was reset")
