"""Which operator actions a group allows, with Cluster Director's limits."""

from collections.abc import Collection

from slurmhelper.model.instance import Call
from slurmhelper.model.phases import TearingDown
from slurmhelper.model.record import Action, Record
from slurmhelper.model.states import State

_CALL_FOR = {
    Action.STOP: Call.STOP,
    Action.SUSPEND: Call.SUSPEND,
    Action.RESUME: Call.START,
    Action.REPAIR: Call.REPAIR,
    Action.DELETE: Call.DELETE,
}


def refusal(record: Record, action: Action, supported: Collection[Call]) -> str | None:
    """Why the action is forbidden, or None if it is allowed."""
    kind, state = record.group.kind, record.state
    if action is Action.STOP and kind == "tpu":
        return "TPU nodes cannot be stopped; they can be deleted"
    if action is Action.SUSPEND and kind != "cpu":
        return f"only CPU nodes can be suspended, and this is a {kind.upper()} node"
    if action is Action.REPAIR and kind == "cpu":
        return "only accelerator nodes are repaired; CPU nodes migrate live"
    if action is Action.RESUME and record.cooldown and not record.claim:
        return None
    if _CALL_FOR[action] not in supported:
        return f"the provider {record.provider} cannot {_CALL_FOR[action]} instances"
    if action is Action.DELETE:
        return "it has no instance to delete" if state in (State.UNPROVISIONED, None) else None
    needed = State.SUSPENDED if action is Action.RESUME else State.ACTIVE
    if action is Action.RESUME and state is State.ACTIVE and record.request:
        return None  # This withdraws an action that still waits for jobs to end.
    if state is not needed:
        return f"it is {state or 'removed'}, and {action} needs it {needed}"
    return "it is being deleted" if isinstance(record.phase, TearingDown) else None
