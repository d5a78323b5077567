"""Sorting a nodeset's groups by what they mean to its pool, and timing the idle ones."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from slurmhelper.model.group import Group
from slurmhelper.model.jobs import Allocation
from slurmhelper.model.nodes import NodeView, Power
from slurmhelper.model.phases import Serving
from slurmhelper.model.record import Record, Replacement
from slurmhelper.model.states import Cause, State
from slurmhelper.model.timestamps import Now

_RESERVED = frozenset({"RESERVED", "MAINTENANCE"})
_LAST_MOMENT = 0.5  # Any later, a renewal could cross Slurm's own power-down.
_LONGEST_RETRY = 5.0


class Observed(Protocol):
    """What pools need of the latest reading of Slurm."""

    nodes: Mapping[str, NodeView]
    jobs: Mapping[str, tuple[Allocation, ...]]  # by node
    exempt: Collection[str]

    def jobs_on(self, group: Group) -> Sequence[Allocation]: ...


@dataclass
class Census:
    busy: list[Record] = field(default_factory=list)
    idle: list[Record] = field(default_factory=list)
    booting: list[Record] = field(default_factory=list)  # with no job
    off: list[Record] = field(default_factory=list)
    # Of those, the groups that could take a job, and that only a reservation's jobs could take.
    usable: set[str] = field(default_factory=set)
    reserved: set[str] = field(default_factory=set)
    exempt: set[str] = field(default_factory=set)  # groups that SuspendExcNodes keeps up


def census(records: Iterable[Record], observed: Observed) -> Census:
    found = Census()
    for record in records:
        group, phase = record.group, record.phase
        views = [observed.nodes[node] for node in group.nodes if node in observed.nodes]
        if len(views) < len(group.nodes) or record.unmanaged:
            continue
        if any(view.busy for view in views) or any(map(observed.jobs.get, group.nodes)):
            found.busy.append(record)
            continue
        if isinstance(phase, Serving):
            spent = phase.retiring or (group.single_use and not phase.unused)
            if not spent and all(view.power is Power.ON for view in views):
                found.idle.append(record)
        elif record.state is State.CREATING:
            if not group.single_use or record.boots_for_a_pool:
                found.booting.append(record)
        elif record.state is State.UNPROVISIONED:
            if any(view.power is Power.BOOTING or "POWER_UP" in view.flags for view in views):
                found.booting.append(record)
            elif all(view.power is Power.OFF for view in views):
                found.off.append(record)
        if not (record.request or record.replacement is Replacement.DRAINING) and all(
            map(_takes_jobs, views)
        ):
            found.usable.add(group.name)
        if any(view.flags & _RESERVED for view in views):
            found.reserved.add(group.name)
        if any(node in observed.exempt for node in group.nodes):
            found.exempt.add(group.name)
    # A node whose last boot failed comes last, and such nodes take turns.
    found.off.sort(key=lambda each: each.since if each.cause is Cause.COMPLETED else 0)
    return found


def _takes_jobs(view: NodeView) -> bool:
    silent = view.power is Power.ON and not view.responds
    return not (view.down or view.drained or view.rebooting or view.powers_down_when_idle or silent)


@dataclass
class IdleClock:
    """Since when a group is idle. A short job can pass between two readings, so this goes by
    Slurm's LastBusyTime, which our own renewals of Slurm's timer move too."""

    since: float
    last_busy: float | None = None
    renewed: float = 0
    renewing: bool = False  # The next change of LastBusyTime is ours.

    def see(self, record: Record, last_busy: Mapping[str, float], now: Now) -> None:
        latest = max(last_busy.get(node, 0) for node in record.group.nodes)
        if latest and latest != self.last_busy:
            if not self.renewing:  # Slurm rounds down to a second.
                self.since = max(min(latest + 1 - now.offset, now.steady), record.since)
            self.last_busy = latest
        self.renewing = False

    def renewal_due(self, slurms_timer: float, now: Now) -> float | None:
        """None if it is too late."""
        began = (self.last_busy or now.wall) - now.offset
        if now.steady > began + 1 + slurms_timer - _LAST_MOMENT:
            return None
        return max(began + slurms_timer / 2, self.renewed + min(slurms_timer / 4, _LONGEST_RETRY))
