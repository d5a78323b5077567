"""Moving a group's nodes in and out of service in Slurm.

Each step can be repeated. It sends only what the present reading lacks, and those that return a
value say whether the reading already shows the goal.
"""

from slurmhelper.lifecycle import holds
from slurmhelper.lifecycle.decision import Draft, Order
from slurmhelper.lifecycle.observation import OUR_REASON, Power

_MAX_REASON = 200


def reason_for(message: str) -> str:
    """Slurm's Reason, on one line and without the quotes that scontrol would strip."""
    printable = "".join(char if char.isprintable() and char != '"' else " " for char in message)
    return OUR_REASON + " ".join(printable.split())[:_MAX_REASON]


def flag(d: Draft) -> bool:
    """Have Slurm power the nodes down once they have no job. This cannot hurt a job."""
    # On Slurm 22.05 this order would wake a node that is already powered down.
    lacking = [name for name in d.powered(Power.ON, Power.BOOTING) if not d.nodes[name].flagged]
    for name in lacking:
        holds.remember(d, name)
        d.send(Order.POWER_DOWN, name)
    return not lacking


def drain(d: Draft, message: str) -> bool:
    """Let no new job on. True once none can come and none is left."""
    lacking = [name for name, node in d.nodes.items() if not (node.drained or node.down)]
    for name in lacking:
        if not holds.hold_on(d, name):
            d.send(Order.DRAIN, name, reason_for(message))
            if d.nodes[name].power is not Power.ON:
                d.decision.requeued += d.jobs  # Slurm requeues the jobs of such a node.
    return not lacking and not d.busy


def take_out(d: Draft, message: str) -> bool:
    """Requeue the jobs now, and power the nodes down."""
    up = [
        name
        for name, node in d.nodes.items()
        if node.power in (Power.ON, Power.BOOTING) or (node.busy and node.power is Power.OFF)
    ]
    for name in up:
        node, hold = d.nodes[name], holds.remember(d, name)
        if not node.down or (node.held_by_slurm and not hold):
            d.send(Order.DOWN, name, hold.reason if hold else reason_for(message))
        # A booting node leaves POWERING_UP only if it is already DOWN when this arrives.
        if node.power is Power.BOOTING or (node.power is Power.ON and not node.flagged):
            d.send(Order.POWER_DOWN, name)
    if up:
        d.decision.requeued += d.jobs
        d.wait("waiting for Slurm to power it down", slurm=True)
    return not up


def park(d: Draft, message: str) -> bool:
    """Leave the nodes powered down and drained, so that a registration shows as a change."""
    if not take_out(d, message):
        return False
    leaving = d.powered(Power.LEAVING)
    for name in leaving:
        if not resume(d, name):
            d.send(Order.DRAIN, name, reason_for(message))
    return not leaving and drain(d, message)


def release(d: Draft, *, urgent: bool = False) -> None:
    """Make nodes without an instance usable now, not at the end of SuspendTimeout."""
    for name in d.powered(Power.OFF, Power.LEAVING):
        node, hold = d.nodes[name], holds.hold_on(d, name)
        leaving = node.power is Power.LEAVING
        if hold is None:
            if leaving or node.down or node.drained:
                resume(d, name)
        elif (node.down and not hold.down) or (leaving and urgent):
            resume(d, name)


def bring_up(d: Draft) -> bool:
    """Have Slurm expect the nodes' registration."""
    release(d, urgent=True)
    resumed = {update.node for update in d.decision.updates}
    for name in d.powered(Power.OFF):
        if name not in resumed and "POWER_UP" not in d.nodes[name].flags and not d.nodes[name].busy:
            holds.remember(d, name)
            d.send(Order.POWER_UP, name)
    repeating = any("POWER_UP" in node.flags for node in d.nodes.values())
    return d.all_powered(Power.BOOTING) and not repeating


def resume(d: Draft, name: str) -> bool:
    """Clear DOWN, DRAIN and POWERING_DOWN. True if an administrator's hold is put back."""
    hold = holds.remember(d, name, erased=True)
    d.send(Order.RESUME, name)
    if hold:
        holds.put_back(d, hold)
    return hold is not None
