"""Telling of a node that we pay for or could create, and that Slurm will not use."""

from dataclasses import asdict, replace

from slurmhelper.lifecycle import holds
from slurmhelper.lifecycle.decision import Draft
from slurmhelper.lifecycle.events import GroupEvent
from slurmhelper.model.nodes import Power
from slurmhelper.model.phases import Rebooting, Removed, Serving, Unprovisioned
from slurmhelper.model.record import Condition, Record, Unavailable
from slurmhelper.model.states import Cause

# Slurm and we both pass through most conditions in ordinary work. An event waits this long.
_PASSING = 60.0
_UNKNOWN = "run `slurmhelper apply`, or check slurm.conf and the node's partitions"
_NOT_CLOUD = "Slurm has it, but not with State=CLOUD"


def report(d: Draft) -> None:
    found = d.decision.unavailable = {
        name: why for name in d.group.nodes if (why := _why_unavailable(d, name))
    }
    if not found and not d.record.announced:
        return
    before = dict(d.record.announced)
    after = {
        name: why if _is_news(d, name, why) else before[name]
        for name, why in found.items()
        if name in before or _is_news(d, name, why)
    }
    for name in d.group.nodes:
        if (why := after.get(name)) == before.get(name) or not d.record.state:
            continue
        event = unavailable_event(d.record, (name,), why or before[name])
        if not why:
            event = replace(event, type="available", message=f"no longer {event.message}")
        d.decision.events.append(replace(event, jobs=d.jobs))
    if after != before:
        since = d.record.announced_at if before else d.seen.now
        d.set(announced=tuple(after.items()), announced_at=since if after else None)


def unavailable_event(record: Record, nodes: tuple[str, ...], why: Unavailable) -> GroupEvent:
    ids = {host.node: host.instance_id for host in record.hosts}
    cause, details = record.cause or Cause.CONFIGURED, asdict(why)
    return GroupEvent("unavailable", record, record.state, cause, str(why), (), ids, details, nodes)


def _is_news(d: Draft, name: str, why: Unavailable) -> bool:
    node = d.nodes.get(name)
    deliberate = why.condition is Condition.REBOOTING or bool(
        node and (node.held_by_admin or node.by_checker)
    )
    return deliberate or d.reached(d.seen.unchanged_since + _PASSING)


def _why_unavailable(d: Draft, name: str) -> Unavailable | None:
    phase, node = d.record.phase, d.nodes.get(name)
    if isinstance(phase, Removed):
        return None
    if node is None:
        return Unavailable(Condition.UNKNOWN_TO_SLURM, _NOT_CLOUD if d.seen.not_cloud else _UNKNOWN)
    if node.rebooting or (isinstance(phase, Rebooting) and phase.powered_down):
        return Unavailable(Condition.REBOOTING, node.reason)
    # In any other phase, the public state already says that it takes no job.
    in_service = isinstance(phase, Unprovisioned | Serving)
    hold = holds.hold_on(d, name)
    if hold or (in_service and (node.down or node.drained) and not node.held_by_us):
        down, reason = (hold.down, hold.reason) if hold else (node.down, node.reason)
        return Unavailable(Condition.DOWN if down else Condition.DRAINED, reason)
    if "COMPLETING" in node.flags:
        return Unavailable(Condition.COMPLETING)
    if in_service and "NOT_RESPONDING" in node.flags and node.power is not Power.BOOTING:
        return Unavailable(Condition.NOT_RESPONDING)
    return None
