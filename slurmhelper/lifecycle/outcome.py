"""Folding the result of a provider call into a record."""

from dataclasses import dataclass, replace

from slurmhelper.lifecycle.instance import Fault, FaultKind, Instance
from slurmhelper.lifecycle.machines import hosts_of
from slurmhelper.lifecycle.record import Call, Record
from slurmhelper.lifecycle.states import State

_MAX_BACKOFF = 60.0
_REPEAT_DELETE_AFTER = 5.0  # A listing can show an instance for a while after its deletion.

_STATES_OF = {
    Call.CREATE: {State.CREATING},
    Call.STOP: {State.SUSPENDING, State.SUSPENDED},
    Call.SUSPEND: {State.SUSPENDING},
    Call.START: {State.SUSPENDED},
    Call.REPAIR: {State.REPAIRING},
}


@dataclass(frozen=True, slots=True)
class Outcome:
    call: Call
    instances: tuple[Instance, ...] = ()  # those created, or those that the call was about
    fault: Fault | None = None
    jitter: float = 1.0  # from 0.5 to 1, the same for a whole batch so that it is retried as one


def absorb(record: Record, outcome: Outcome, now: float) -> Record:
    fault = outcome.fault
    if outcome.call is Call.CREATE:
        record = _after_create(record, outcome, now)
    if record.state not in _STATES_OF.get(outcome.call, {record.state}):
        return record  # The group has moved on.
    if fault:
        backoff = min(2.0 ** min(record.attempts, 10), _MAX_BACKOFF) * outcome.jitter
        if outcome.call is Call.DELETE:  # Never given up, whatever the error.
            fault = replace(fault, kind=FaultKind.TRANSIENT)
        retry_at = now + max(backoff, fault.retry_after)
        return replace(record, fault=fault, attempts=record.attempts + 1, retry_at=retry_at)
    done: Call | None = outcome.call
    retry_at = 0.0
    if outcome.call is Call.DELETE:
        deleted = {each.id for each in outcome.instances}
        if not record.hosts or not deleted.issuperset(host.instance_id for host in record.hosts):
            done = record.done  # Only orphans went.
        retry_at = now + _REPEAT_DELETE_AFTER
    return replace(record, done=done, fault=None, attempts=0, retry_at=retry_at)


def _after_create(record: Record, outcome: Outcome, now: float) -> Record:
    fault = outcome.fault
    if not fault:
        return replace(record, hosts=hosts_of(outcome.instances), unconfirmed_at=None)
    # A refusal proves that nothing exists, unless an earlier attempt went unanswered.
    unsure = fault.kind is FaultKind.TRANSIENT or record.attempts > 0
    return replace(record, unconfirmed_at=now if unsure else None)
