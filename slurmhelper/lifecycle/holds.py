"""Keeping an administrator's DRAIN or DOWN, and its reason.

Slurm erases a hold or its reason when it powers a node up, when it powers down a flagged one, at
ResumeTimeout, at some registrations, and on `resume`. So a hold is copied to the record while it is
exposed, put back afterwards, and then forgotten. Our own drain loses its reason in the same ways,
and must not be taken for an administrator's then.
"""

from dataclasses import replace

from slurmhelper.lifecycle.decision import Draft
from slurmhelper.model.effects import NodeState
from slurmhelper.model.nodes import OUR_REASON, NodeView, Power
from slurmhelper.model.phases import Rebooting
from slurmhelper.model.record import Hold
from slurmhelper.model.states import State

ERASED = "its reason was erased at power-up"


def hold_on(d: Draft, name: str) -> Hold | None:
    return next((hold for hold in d.record.holds if hold.node == name), None) or _shown(d, name)


def remember(d: Draft, name: str, *, erased: bool = False) -> Hold | None:
    """Call this before an update that may disturb the node's hold."""
    hold = hold_on(d, name)
    if hold:
        _store(d, name, replace(hold, erased=hold.erased or erased))
    return hold


def put_back(d: Draft, hold: Hold) -> None:
    if hold.down and d.nodes[hold.node].busy:  # A job got on meanwhile, and DOWN would end it.
        hold = replace(hold, drain=True, down=False)
        _store(d, hold.node, hold)
    if hold.drain:
        d.send(NodeState.FAIL if hold.fail else NodeState.DRAIN, hold.node, hold.reason)
    if hold.down:
        d.send(NodeState.DOWN, hold.node, hold.reason)


def track(d: Draft) -> None:
    kept = {hold.node: hold for hold in d.record.holds}
    if d.record.power_down_sent and not any(n.powers_down_when_idle for n in d.nodes.values()):
        d.set(power_down_sent=False)
    for name, node in d.nodes.items():
        if node.rebooting:  # Slurm's own DOWN and DRAIN hide what there is.
            continue
        hold, shown = kept.get(name), _shown(d, name)
        if hold and node.by_checker and hold.reason == node.reason:  # A reload has made it so.
            _store(d, name, hold := None)
        rising = node.power is Power.BOOTING or "POWER_UP" in node.flags
        exposed = node.powers_down_when_idle or rising or bool(d.record.hosts) or _kept_out_by_us(d)
        if hold and not node.reason:
            shown = None
        if shown and (hold is None or shown.reason != hold.reason or _same(shown, hold)):
            _store(d, name, shown if exposed else None)
        elif d.runs_a_job and node.power is not Power.ON:
            pass  # slurmctld has lost its node state, and a drain would end the job.
        elif hold is None:
            if _our_bare_drain(d, node):
                d.send(NodeState.DRAIN, name, f"{OUR_REASON}it is out of service")
        elif _lifted(hold, node):
            _store(d, name, None)
        elif not node.powers_down_when_idle and not (shown and _covers(shown, hold)):
            put_back(d, hold)


def _lifted(hold: Hold, node: NodeView) -> bool:
    """It is gone, and nothing has happened that would have erased it."""
    harmless = node.power is hold.power or (hold.power, node.power) == (Power.LEAVING, Power.OFF)
    return harmless and not (hold.erased or node.down or node.drained)


def _kept_out_by_us(d: Draft) -> bool:
    """Whether we may have drained the group while it was powered down."""
    if d.record.unmanaged and not d.all_powered(Power.ON):
        return True
    if d.record.state in (State.UNPROVISIONED, State.CREATING):
        return bool(d.seen.embargo)
    if isinstance(d.record.phase, Rebooting):
        return d.record.phase.powered_down
    return d.record.state is not State.ACTIVE


def _our_bare_drain(d: Draft, node: NodeView) -> bool:
    return node.drained and not node.reason and _kept_out_by_us(d)


def _shown(d: Draft, name: str) -> Hold | None:
    node = d.nodes[name]
    if not node.held_by_admin or _our_bare_drain(d, node) or node.rebooting:
        return None
    if _drained_until_power_down(d, name):
        return None
    fail = "FAIL" in node.flags
    return Hold(name, node.drained, node.down, node.reason or ERASED, node.power, fail=fail)


def _drained_until_power_down(d: Draft, name: str) -> bool:
    """POWER_DOWN_ASAP drains a node, with the administrator's reason, only until its jobs end."""
    node = d.nodes[name]
    if not node.powers_down_when_idle or "DRAIN" not in node.flags or node.down:
        return False
    earlier = any(hold.node == name and hold.reason == node.reason for hold in d.record.holds)
    # A DRAIN after a POWER_DOWN looks the same, and may be for work on an unmanaged machine.
    return not (earlier or d.record.power_down_sent or d.group.single_use or d.record.unmanaged)


def _same(one: Hold, other: Hold) -> bool:
    return (one.drain, one.down) == (other.drain, other.down)


def _covers(shown: Hold, hold: Hold) -> bool:
    return shown.drain >= hold.drain and shown.down >= hold.down


def _store(d: Draft, name: str, hold: Hold | None) -> None:
    holds = tuple(each for each in d.record.holds if each.node != name) + ((hold,) if hold else ())
    if set(holds) != set(d.record.holds):
        d.set(holds=holds)
