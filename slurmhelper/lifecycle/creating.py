"""From Slurm's request, or a static node's need, to a registered slurmd."""

import uuid

from slurmhelper.config.values import format_duration
from slurmhelper.lifecycle import deleting, machines, service
from slurmhelper.lifecycle.decision import Draft
from slurmhelper.lifecycle.instance import Status
from slurmhelper.lifecycle.observation import Power
from slurmhelper.lifecycle.record import Call
from slurmhelper.lifecycle.states import Cause, State


def creating(d: Draft) -> None:
    if deleting.begin_if_doomed(d):
        return
    machines.learn_addresses(d)
    if d.jobs and d.jobs != d.record.jobs:
        d.set(jobs=d.jobs)
    registered = d.all_powered(Power.ON)
    if registered and not _know_instances(d) and d.record.launched and _healthy(d):
        # The reply was lost, but jobs may be running: no provider error is a reason to fail now.
        d.call(Call.CREATE)
        d.wait("slurmd has registered; waiting for the provider to name it", provider=True)
    elif problem := _problem(d):
        d.move(State.FAILED, *problem)
    elif registered and d.record.hosts:
        d.move(State.ACTIVE, Cause.REGISTERED, "slurmd has registered")
    elif _abandoned(d):
        pass
    elif d.group.static and d.seen.embargo and not d.record.launched:
        _sit_out(d, d.seen.embargo)
    elif _overdue(d):
        last = d.record.fault or d.seen.listing_fault
        limit = format_duration(d.seen.rules.boot_timeout)
        message = f"slurmd did not register within {limit}"
        d.move(State.FAILED, Cause.BOOT_TIMEOUT, f"{message}: {last.message}" if last else message)
    elif d.record.hosts:
        if d.group.single_use:
            service.flag(d)  # A restart of slurmctld can lose the flag.
        d.wait("waiting for slurmd to register", slurm=True, provider=d.seen.instances is None)
    else:
        _launch(d)


def _problem(d: Draft) -> tuple[Cause, str] | None:
    record = d.record
    fault = record.fault or (None if record.launched else d.seen.listing_fault)
    if fault and not fault.passing:
        return Cause(fault.kind), fault.message
    if not record.launched:
        if d.seen.embargo and not d.group.static:
            return Cause.EMBARGO, d.seen.embargo
        return None
    if trouble := machines.trouble(d):
        return trouble
    for each in d.own_instances:
        if each.preemption:
            return Cause.PREEMPTED, "the instance was preempted while it booted"
    if d.having(Status.STOPPED):
        return Cause.HOST_ERROR, "the instance stopped while it booted"
    for node in d.nodes.values():
        if "INVALID_REG" in node.flags:
            return Cause.INVALID_REGISTRATION, f"Slurm refused the registration: {node.reason}"
        if node.power is Power.OFF and node.down:
            return Cause.BOOT_TIMEOUT, "slurmd did not register within Slurm's ResumeTimeout"
    return None


def _know_instances(d: Draft) -> bool:
    if not d.record.hosts and (found := machines.one_each(d)):
        token = d.record.token or "adopted"
        hosts = machines.hosts_of(found)
        d.set(hosts=hosts, launched=True, unconfirmed_at=None, token=token, fault=None)
    return bool(d.record.hosts)


def _healthy(d: Draft) -> bool:
    return not any(node.held_by_slurm for node in d.nodes.values())


def _abandoned(d: Draft) -> bool:
    """Give up a boot that nobody waits for. A CPU, GPU or NPU node whose job was merely cancelled
    boots on, because the next job can use it."""
    record = d.record
    if d.busy:
        return False
    off = d.powered(Power.OFF, Power.LEAVING)
    if d.seen.rolled_back and not d.group.static:
        cause, message = Cause.ROLLBACK, "its job could not get all its nodes"
    elif d.group.single_use and record.jobs:
        cause, message = Cause.JOB_END, "its job ended during the boot"
    elif off and (record.launched or not (d.group.static or d.powered(Power.BOOTING))):
        d.move(State.DELETING, Cause.POWERED_DOWN, "Slurm powered the node down during its boot")
        return True
    else:
        return False
    # A new job can take a booting node. Only a reading with the flag and no job settles it.
    if service.flag(d):
        d.move(State.DELETING, cause, message)
    else:
        d.wait(message, slurm=True)
    return True


def _sit_out(d: Draft, embargo: str) -> None:
    if service.take_out(d, embargo):
        service.drain(d, embargo)
    if d.record.waking_since is not None:
        d.set(waking_since=None)
    d.wait(embargo)


def _overdue(d: Draft) -> bool:
    since = d.record.waking_since
    if since is None:
        d.set(waking_since=(since := d.seen.now))
    return d.reached(since + d.seen.rules.boot_timeout)


def _launch(d: Draft) -> None:
    record, listed = d.record, d.seen.instances
    if not record.launched:
        if listed is None:
            d.wait("waiting for a listing, so that no node gets two instances", provider=True)
            return
        if d.powered(Power.ON):
            if not d.busy:
                service.flag(d)
            d.wait("waiting for Slurm to let go of an earlier instance", slurm=True)
            return
        if listed:
            machines.sweep(d, list(listed))
            return
        if d.seen.queued:
            d.wait("waiting for a trial boot to close the breaker")
            return
        # Slurm ignores a slurmd that booted before it was asked for.
        if not service.bring_up(d):
            d.wait("waiting for Slurm to power it up", slurm=True)
            return
        # With the flag seen first, no job can end on this slice before Slurm knows to drop it.
        if d.group.single_use and not service.flag(d):
            d.wait("marking the slice for a single job", slurm=True)
            return
    if d.call(Call.CREATE):
        token = record.token if record.launched else _token(d)
        d.set(token=token, launched=True, unconfirmed_at=d.seen.now)
    d.wait("creating the instance", slurm=True)


def _token(d: Draft) -> str:
    """Unique to this generation, and a UUID because Compute Engine demands one."""
    seed = f"{d.group.name} {d.record.token} {d.seen.now!r}"
    return str(uuid.uuid5(uuid.NAMESPACE_URL, seed))
