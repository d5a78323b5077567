"""Running a log's jobs on a model of one nodeset, first come first served."""

import heapq
import math
from array import array
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import tzinfo

from slurmhelper.config.nodeset import Nodeset
from slurmhelper.config.values import format_duration
from slurmhelper.config.warm import Warm
from slurmhelper.cost.meter import HOUR
from slurmhelper.pools.auto_idle import AutoIdle, Start
from slurmhelper.pools.idle import fixed, plan_for
from slurmhelper.pools.nodeset_model import Nodes, NodesetModel
from slurmhelper.pools.size import lead_time, pool_size
from slurmhelper.replay.log import LoggedJob


@dataclass(frozen=True)
class Result:
    name: str
    idle_timeout: float | str
    idle_nodes: int
    jobs: int
    cold_starts: int  # jobs that waited for a boot
    cold_nodes: int  # their nodes that were not up
    nodes_taken: int
    boots: int
    used_node_hours: float
    paid_node_hours: float
    warm_node_hours: float
    cost: float | None
    mean_wait: float
    median_wait: float
    p95_wait: float
    longest_wait: float


def replay(
    jobs: Sequence[LoggedJob],
    nodeset: Nodeset,
    boot: float,
    zone: tzinfo,
    tell: Callable[[int], None] = lambda _: None,
) -> Result:
    """`tell` hears how many jobs have come."""
    run = _Run(nodeset, boot, zone, jobs[0].arrival)
    for number, job in enumerate(jobs):
        run.until(job.arrival)
        run.submit(job)
        if not number % 2000:
            tell(number)
    return run.finish()


def always_on(nodeset: Nodeset) -> Nodeset:
    keys = {"static_node_count": nodeset.size, "max_dynamic_node_count": 0, "idle_timeout": "never"}
    return nodeset.model_copy(update=keys | {"warm": Warm()})


class _Run:
    def __init__(self, nodeset: Nodeset, boot: float, zone: tzinfo, began: float) -> None:
        self._nodeset, self._zone, self._began = nodeset, zone, began
        self._lead = lead_time([boot], nodeset.boot_timeout)
        self._hosts, self._single_use = nodeset.hosts_per_group, nodeset.kind == "tpu"
        # A pool is up when the first job comes.
        self._resize_at = now = began - boot
        self._model = NodesetModel(plan_for(nodeset), boot, now, nodeset.max_dynamic_node_count)
        learns = nodeset.idle_timeout == "auto" and not self._single_use
        self._auto = AutoIdle(None, nodeset, now) if learns else None
        self._static_idle, self._pool = nodeset.static_node_count, 0
        self._waiting: deque[LoggedJob] = deque()
        self._running: list[tuple[float, int, int, Nodes, Start | None]] = []
        self._waits = array("d")
        self._cold = self._cold_nodes = self._taken = 0
        self._used = self._used_dynamic = self._told_unused = 0.0

    def until(self, moment: float) -> None:
        model, running = self._model, self._running
        while (at := min(running[0][0] if running else math.inf, self._resize_at)) <= moment:
            model.advance(at)
            if at == self._resize_at:
                size = pool_size(self._nodeset.warm, self._zone, (), at, self._lead)
                self._pool, self._resize_at = size.idle_nodes, size.until
            else:
                self._end(*heapq.heappop(running)[2:])
            self._schedule()
        model.advance(moment)

    def submit(self, job: LoggedJob) -> None:
        rest = -job.nodes % self._hosts  # of its last slice
        self._waiting.append(job._replace(nodes=job.nodes + rest) if rest else job)
        self._schedule()

    def _end(self, static: int, dynamic: Nodes, start: Start | None) -> None:
        self._static_idle += static
        if self._single_use:
            self._model.delete(dynamic)
        elif dynamic:
            self._model.release(dynamic)
            if self._auto:
                self._auto.see_end(self._model.now, dynamic.bit_count(), start)

    def _schedule(self) -> None:
        model, waiting = self._model, self._waiting
        while waiting and waiting[0].nodes <= self._static_idle + model.free:
            self._start(waiting.popleft())
        if self._pool or model.pool:
            model.set_pool(max(self._pool - self._static_idle, 0))
        if self._auto:
            self._auto.see_unused(model.unused_time - self._told_unused)
            self._told_unused = model.unused_time
            model.plan = self._auto.plan(model.now, model.idle, model.pool, model.boot)

    def _start(self, job: LoggedJob) -> None:
        now, static = self._model.now, min(job.nodes, self._static_idle)
        dynamic, start = job.nodes - static, None
        nodes, wait, cold = self._model.take(dynamic)
        if self._auto and dynamic:
            self._auto.see_start(start := Start(now, dynamic, cold > 0, wait, job.arrival))
        self._static_idle -= static
        self._cold, self._cold_nodes = self._cold + (cold > 0), self._cold_nodes + cold
        self._taken += job.nodes
        self._used += job.seconds * job.nodes
        self._used_dynamic += job.seconds * dynamic
        self._waits.append(now + wait - job.arrival)
        ends = now + wait + job.seconds
        heapq.heappush(self._running, (ends, len(self._waits), static, nodes, start))

    def finish(self) -> Result:
        """Pools and static nodes count until the last job ends. Other nodes then idle out."""
        model, nodeset = self._model, self._nodeset
        while self._running:
            self.until(self._running[0][0])
        static_time = nodeset.static_node_count * (model.now - self._began)
        model.pool = 0
        model.plan = fixed(0) if nodeset.idle_timeout == "never" else model.plan
        while model.idle:
            model.advance(model.next_deletion() + 1e-3)
        paid = (static_time + self._used_dynamic + model.unused_time) / HOUR
        waits, price = sorted(self._waits), nodeset.price_when_full
        return Result(
            name(nodeset),
            nodeset.idle_timeout,
            nodeset.warm.idle_nodes,
            len(waits),
            self._cold,
            self._cold_nodes,
            self._taken,
            model.boots,
            self._used / HOUR,
            paid,
            model.warm_time / HOUR,
            paid * (price.compute + price.disks) / nodeset.size if nodeset.priced else None,
            sum(waits) / len(waits),
            waits[len(waits) // 2],
            waits[len(waits) * 95 // 100],
            waits[-1],
        )


def name(nodeset: Nodeset) -> str:
    if not nodeset.max_dynamic_node_count:
        return "always on"
    timeout, warm = nodeset.idle_timeout, nodeset.warm
    parts = [timeout if isinstance(timeout, str) else format_duration(timeout)]
    parts += [f"{warm.idle_nodes} warm"] if warm.idle_nodes else []
    return ", ".join([*parts, *(["scheduled"] if warm.schedule else [])])
