"""Deleting a running group that Slurm has powered down, so that no job can land on it."""

from slurmhelper.config.values import format_duration
from slurmhelper.lifecycle import health, instances, slurm_nodes
from slurmhelper.lifecycle.decision import Draft
from slurmhelper.model.nodes import Power
from slurmhelper.model.phases import Deleting, Failed, Serving, TearingDown, Unprovisioned
from slurmhelper.model.private_fields import private
from slurmhelper.model.states import Cause


def begin(d: Draft, phase: Serving) -> None:
    if _partly_powered(d):
        return
    if found := health.blame(d):
        d.move(Failed(), *found)
        return
    if d.group.static:
        d.move(Deleting(), Cause.POWERED_DOWN, "Slurm powered this static node down")
        return
    cause, message = _why(d, phase)
    d.proceed(teardown := TearingDown(cause, message, d.seen.now), retry=None)
    d.note("teardown", cause, message)
    tearing_down(d, teardown)


def tearing_down(d: Draft, phase: TearingDown) -> None:
    if phase.accepted and d.powered(Power.ON):
        d.move(Failed(), Cause.VANISHED, "slurmd registered while it was being deleted")
    elif d.runs_a_job and not phase.accepted and not d.forced:
        if trouble := instances.trouble(d):
            d.move(Failed(), *trouble)
        else:
            slurm_nodes.power_down_when_idle(d)
            d.wait("a job has started on it after all, and may finish")
    elif not _partly_powered(d) and instances.remove(d, phase.accepted):
        d.move(Unprovisioned(), phase.cause, phase.message)


def _partly_powered(d: Draft) -> bool:
    if not d.powered(Power.ON):
        return False
    if trouble := instances.trouble(d):
        d.move(Failed(), *trouble)
    else:
        slurm_nodes.power_down_when_idle(d)
        d.wait("waiting for Slurm to power down all of it", slurm=not d.busy)
    return True


def _why(d: Draft, phase: Serving) -> tuple[Cause, str]:
    record, idle = d.record, d.seen.rules.usual_idle_timeout
    if phase.retiring is Cause.ROLLBACK:
        return Cause.ROLLBACK, "its job could not get all its nodes"
    if phase.retiring is Cause.ORPHAN:
        return Cause.ORPHAN, "its instance arrived after it was given up"
    if phase.retiring is Cause.IDLE_TIMEOUT and not phase.job:
        return Cause.IDLE_TIMEOUT, phase.message
    if d.group.single_use:
        ended = f"{private('job', record.jobs[0])} ended" if record.jobs else "it has no job"
        return Cause.JOB_END, ended
    if isinstance(d.seen.rules.idle_timeout, str):
        return Cause.POWERED_DOWN, "Slurm powered it down"
    # Slurm counts in whole seconds, from a registration that we saw a little later.
    new = record.cause is Cause.REGISTERED and d.seen.now - record.since < idle / 2 - 2
    if new or not d.seen.may_have_idled_out:
        return Cause.POWERED_DOWN, "Slurm was told to power it down"
    return Cause.IDLE_TIMEOUT, f"idle for {format_duration(idle)}"
