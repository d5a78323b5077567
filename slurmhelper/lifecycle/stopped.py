"""A group whose instances exist but are out of service: SUSPENDING, SUSPENDED and REPAIRING."""

from slurmhelper.config.values import format_duration
from slurmhelper.lifecycle import deleting, holds, machines, notices, service
from slurmhelper.lifecycle.decision import Draft, Order
from slurmhelper.lifecycle.instance import Status
from slurmhelper.lifecycle.observation import Power
from slurmhelper.lifecycle.record import Action, Call, Request
from slurmhelper.lifecycle.states import Cause, State


def suspending(d: Draft) -> None:
    record = d.record
    if notices.in_grace(d) or deleting.begin_if_doomed(d):
        return
    if problem := machines.trouble(d):
        d.move(State.FAILED, *problem)
        return
    if record.fault and not record.fault.passing:
        d.move(State.FAILED, Cause(record.fault.kind), f"cannot stop it: {record.fault.message}")
        return
    parked = service.park(d, record.message)
    stopped = len(d.having(Status.STOPPED)) == len(record.hosts)
    ours = record.cause is Cause.OPERATOR
    if stopped and parked:
        request = _unless(d, Action.STOP, Action.SUSPEND)
        cause, message = record.cause or Cause.COMPLETED, "the platform stopped the instance"
        if ours or request != record.request:
            cause, message = Cause.OPERATOR, "stopped by an operator"
        d.move(State.SUSPENDED, cause, message, request=request, parked=True)
        return
    if ours and not stopped and not record.done and not d.busy:
        suspend = record.request and record.request.action is Action.SUSPEND
        d.call(Call.SUSPEND if suspend else Call.STOP, machines.recorded(d))
    if d.reached(record.since + d.seen.rules.boot_timeout) and d.seen.instances and not stopped:
        d.move(State.FAILED, Cause.HOST_ERROR, "the instance did not stop")
    else:
        d.wait("waiting for the instance to stop", slurm=not parked, provider=True)


def suspended(d: Draft) -> None:
    record, rules = d.record, d.seen.rules
    if deleting.begin_if_doomed(d):
        return
    if problem := machines.trouble(d):
        d.move(State.DELETING, *problem)
        return
    if not _stay_parked(d):
        return
    asked = record.request != _unless(d, Action.RESUME)
    unplanned = record.cause is not Cause.OPERATOR
    if _registered(d):
        return
    if d.powered(Power.ON) or record.waking_since is not None:
        _wake(d)
    elif asked or (unplanned and d.group.static and d.reached(record.retry_at)):
        # Started sooner, it could not be ACTIVE yet, and might idle out while it waited.
        if d.reached(record.quiet_until):
            d.set(waking_since=d.seen.now, done=None, fault=None, retry_at=0)
            _wake(d)
        else:
            d.wait("waiting for Slurm to finish with its last job")
    elif unplanned and not d.group.static and d.reached(record.since + rules.idle_timeout):
        message = f"stopped by the platform {format_duration(rules.idle_timeout)} ago"
        d.move(State.DELETING, Cause.IDLE_TIMEOUT, message)
    elif d.having(Status.STARTING, Status.RUNNING):  # Someone started it through the platform.
        d.set(waking_since=d.seen.now, done=Call.START)
        _wake(d)
    else:
        d.wait(record.message)


def _wake(d: Draft) -> None:
    record, rules = d.record, d.seen.rules
    fault = record.fault
    if fault and not fault.passing:
        message = f"cannot resume it: {fault.message}"
        retry_at = d.seen.now + rules.cooldown
        d.set(
            message=message,
            request=_unless(d, Action.RESUME),
            waking_since=None,
            fault=None,
            retry_at=retry_at,
        )
        d.note("resume_failed", Cause(fault.kind), message)
        d.wake(retry_at)
    elif d.reached((record.waking_since or d.seen.now) + rules.boot_timeout):
        _stop_again(d)
    else:
        if record.done is not Call.START:
            d.call(Call.START, machines.recorded(d))
        d.wait("waiting for slurmd to register", slurm=True, provider=d.seen.instances is None)


def _stop_again(d: Draft) -> None:
    """It started but never registered. Its disks may matter to someone, so it is only stopped."""
    message = "cannot resume it: slurmd did not register"
    if d.record.cause is not Cause.OPERATOR:
        d.move(State.DELETING, Cause.BOOT_TIMEOUT, message)
    elif len(d.having(Status.STOPPED)) == len(d.record.hosts):
        d.set(message=message, request=_unless(d, Action.RESUME), waking_since=None, done=None)
        d.note("resume_failed", Cause.BOOT_TIMEOUT, message)
    else:
        if d.having(Status.STARTING, Status.RUNNING):
            d.call(Call.STOP, machines.recorded(d))
        d.wait("stopping an instance that did not register", provider=True)


def repairing(d: Draft) -> None:
    record = d.record
    if deleting.begin_if_doomed(d):
        return
    if problem := machines.trouble(d):
        d.move(State.FAILED, *problem)
    elif record.fault and not record.fault.passing:
        d.move(State.FAILED, Cause(record.fault.kind), f"cannot repair it: {record.fault.message}")
    elif not _stay_parked(d) or _registered(d):
        pass
    elif record.cause is Cause.OPERATOR and record.done is not Call.REPAIR:
        d.call(Call.REPAIR, machines.recorded(d))
        d.wait("asking the provider for the repair")
    elif d.seen.instances is None or d.having(Status.REPAIRING):
        if record.waking_since is not None and d.seen.instances:
            d.set(waking_since=None)
        d.wait("the host is under maintenance", provider=d.seen.instances is None)
    elif record.waking_since is None:
        d.set(waking_since=d.seen.now)
        d.wake(d.seen.now)
    elif d.reached(record.waking_since + d.seen.rules.boot_timeout):
        d.move(State.FAILED, Cause.BOOT_TIMEOUT, "slurmd did not register after the maintenance")
    else:
        d.wait("waiting for slurmd to register", slurm=True)


def _stay_parked(d: Draft) -> bool:
    if d.record.parked and not d.powered(Power.BOOTING, Power.LEAVING):
        if d.all_powered(Power.OFF):
            service.drain(d, d.record.message)
        return True
    parked = service.park(d, d.record.message)
    if parked != d.record.parked:
        d.set(parked=parked)
    d.wait("taking it out of service in Slurm", slurm=not parked)
    return parked


def _registered(d: Draft) -> bool:
    """Parked nodes are powered down, so only a registration can have powered them up."""
    machines.learn_addresses(d)
    if not d.all_powered(Power.ON):
        return False
    if d.seen.instances is None or d.having(Status.STOPPED, Status.STOPPING, Status.REPAIRING):
        if d.seen.instances is not None and not d.busy and d.reached(_patience(d)):
            d.set(parked=False)  # The registration was the old slurmd's last word.
        d.wait("waiting for the provider to confirm that it runs", provider=True)
        return True
    # Without ReturnToService=2, Slurm takes this boot for an unexpected one and sets DOWN.
    for name, node in d.nodes.items():
        hold = holds.hold_on(d, name)
        if hold and node.down and not hold.down:
            service.resume(d, name)
        elif not hold and node.held_by_slurm:  # Made ours, so that ACTIVE decides what follows.
            d.send(Order.DOWN, name, service.reason_for(d.record.message))
    if not d.decision.updates and d.reached(d.record.quiet_until):
        request = _unless(d, Action.RESUME, Action.REPAIR)
        d.move(State.ACTIVE, Cause.REGISTERED, "slurmd has registered", request=request)
    return True


def _patience(d: Draft) -> float:
    """Until when a listing that contradicts a registration may simply be behind."""
    if d.record.waking_since is None:
        d.set(waking_since=d.seen.now)
    return (d.record.waking_since or 0) + d.seen.rules.boot_timeout


def _unless(d: Draft, *settled: Action) -> Request | None:
    """The operator's request, unless it is one of these."""
    request = d.record.request
    return None if request and request.action in settled else request
