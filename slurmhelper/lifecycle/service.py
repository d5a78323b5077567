"""Moving a group's nodes in and out of service in Slurm.

Each step can be repeated. It sends only what the present reading lacks, and those that return a
value say whether the reading already shows the goal.
"""

from slurmhelper.lifecycle import holds
from slurmhelper.lifecycle.decision import Draft, Order
from slurmhelper.lifecycle.observation import OUR_REASON, Power

_MAX_REASON = 200
# slurmctld tries for 10 s to end a job on a dead slurmd. A new slurmd at that address would take
# the message for the job's next run.
_KILL_RETRIES = 12.0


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
        if d.jobs or d.seen.departed:
            d.set(quiet_until=d.seen.now + _KILL_RETRIES)
        d.wait("waiting for Slurm to power it down", slurm=True)
    return not up


def fence(d: Draft, message: str) -> bool:
    """Keep jobs off a late registration, which lifts a mere DOWN under ReturnToService=2."""
    off = d.powered(Power.OFF)
    lacking = [name for name in off if not d.nodes[name].drained and not holds.hold_on(d, name)]
    for name in lacking:
        d.send(Order.DRAIN, name, reason_for(message))
    return not lacking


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
    if not d.reached(d.record.quiet_until):
        return
    for name in d.powered(Power.OFF, Power.LEAVING):
        node, hold = d.nodes[name], holds.hold_on(d, name)
        leaving = node.power is Power.LEAVING
        if hold is None:
            if node.down and "NOT_RESPONDING" in node.flags and not leaving:
                d.send(Order.POWER_DOWN, name)  # Left by a ResumeTimeout, and cleared by this.
            elif leaving or node.down or node.drained:
                resume(d, name)
        elif (node.down and not hold.down) or (leaving and urgent):
            resume(d, name)


def bring_up(d: Draft) -> bool:
    """Have Slurm expect the nodes' registration."""
    if not d.reached(d.record.quiet_until):
        return False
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
    node = d.nodes[name]
    # On a held node `resume` sets NOT_RESPONDING, which only a slurmd clears. A node without one
    # is then unusable from slurmctld's next start on. `idle` lifts a hold and sets nothing.
    quietly = node.power in (Power.OFF, Power.LEAVING) and not node.busy
    if quietly and (node.down or node.drained):
        d.send(Order.IDLE, name)
    if not quietly or node.power is Power.LEAVING:
        d.send(Order.RESUME, name)
    if hold:
        holds.put_back(d, hold)
    return hold is not None
