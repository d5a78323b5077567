"""The feed, the runner and the patcher on a virtual clock, with a queue that a test fills."""

import asyncio
from dataclasses import replace

from slurmhelper import program
from slurmhelper.controller.changes import Stored
from slurmhelper.controller.reconciler import Outcome, Reconciler
from slurmhelper.model.jobs import Job
from slurmhelper.model.patches import JobPatch, Owner
from slurmhelper.runtime.feed import Feed
from slurmhelper.runtime.job_patcher import JobPatcher
from slurmhelper.runtime.runner import Runner
from slurmhelper.runtime.writer import Writer
from slurmhelper.slurm.errors import SlurmError
from tests.harness.driver import settings
from tests.simulation.virtual_loop import VirtualLoop


async def spend(seconds):
    """As a thread that uses so much processor time does."""
    await program.in_thread(lambda: None, timer=iter([0, seconds]).__next__)


class Rig:
    """It is also the daemon's clock and its Slurm."""

    def __init__(self, jobs=3, cost=0.0):
        self.loop, self.cost, self.refusing = VirtualLoop(), cost, set()
        self.queue = {str(id): Job(id, str(id)) for id in range(1, jobs + 1)}
        self.readings, self.updates = [], []
        self.writer = Writer(settings(1), Stored(), None, self)
        self.feed = Feed(self.writer.state, self, self)
        self.patcher = JobPatcher(self.writer, self)
        self.runner = Runner(self.writer, self.feed, self.patcher, self, lambda: None)
        self._running = None

    def do(self, work):
        return self.loop.run_until_complete(work)

    def run_for(self, seconds):
        self._running = self._running or self.loop.create_task(self.runner.run())
        self.do(asyncio.sleep(seconds))

    def close(self):
        if self._running:
            self._running.cancel()
            self.do(asyncio.wait([self._running]))
        self.loop.close()

    def wall(self):
        return self.loop.time()

    elapsed = wall

    def thread_time(self):
        return 0

    async def jobs(self, fields, partitions, timeout):
        self.readings.append((fields, partitions))
        await spend(self.cost)
        await asyncio.sleep(0.1)
        return list(self.queue.values())

    async def named(self, labels, fields):
        return [self.queue[label] for label in labels if label in self.queue]

    async def update_jobs(self, addresses, keys):
        self.updates.append((",".join(addresses), *keys))
        await asyncio.sleep(0.01)
        for name, _, value in (key.partition("=") for key in keys):
            for label in set(addresses) - self.refusing if name == "AdminComment" else ():
                self.queue[label] = replace(self.queue[label], admin_comment=value)
        if self.refusing.intersection(addresses):
            raise SlurmError("refused")


class Feature(Reconciler):
    """Always has the same need, and gives every job these keys."""

    owner = Owner.COMMENTS

    def __init__(self, name, need, keys=()):
        self.name, self._need, self._keys, self.turns = name, need, keys, 0

    def watched(self, state, now):
        return None

    def need(self, state, now):
        return self._need

    def reconcile(self, state, reading, now):
        self.turns += 1
        return Outcome([JobPatch(job, self._keys) for job in reading.jobs if self._keys])
