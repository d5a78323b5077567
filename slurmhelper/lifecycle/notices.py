"""What the platform announces: maintenance windows, end times and preemptions."""

from datetime import UTC, datetime

from slurmhelper.lifecycle import service
from slurmhelper.lifecycle.decision import Draft
from slurmhelper.lifecycle.instance import Status, Window
from slurmhelper.lifecycle.record import Record
from slurmhelper.lifecycle.states import Cause, State


def timestamp(seconds: float) -> str:
    """RFC 3339 in UTC, to the millisecond."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def track_schedule(d: Draft) -> None:
    own = d.own_instances
    if not own:
        return
    windows = [each.maintenance for each in own if each.maintenance]
    window = min(windows, key=lambda each: each.start, default=None)
    if window != d.record.maintenance:
        d.set(maintenance=window)
        if window:
            start, end = timestamp(window.start), window.end and timestamp(window.end)
            message = f"host maintenance is planned for {start}"
            d.note("maintenance", Cause.MAINTENANCE, message, start=start, end=end)
    ends_at = min((each.ends_at for each in own if each.ends_at), default=None)
    if ends_at != d.record.ends_at:
        d.set(ends_at=ends_at)
    if ends_at:
        d.wake(ends_at)


def blackouts(record: Record) -> list[Window]:
    """The times that no job on this group may overlap."""
    if record.state is not State.ACTIVE:
        return []
    # CPU nodes migrate live, so their jobs need not avoid maintenance.
    planned = [record.maintenance] if record.maintenance and record.group.kind != "cpu" else []
    return planned + ([Window(record.ends_at)] if record.ends_at else [])


def preempted(d: Draft) -> bool:
    actions = {each.preemption for each in d.own_instances if each.preemption}
    if not actions:
        return False
    stop = actions == {"stop"} and d.group.kind != "tpu"
    warned = d.jobs if d.having(Status.RUNNING, Status.STOPPING, Status.DELETING) else ()
    d.decision.signal = warned
    d.move(
        State.SUSPENDING if stop else State.DELETING,
        Cause.PREEMPTED,
        "the spot instance is being preempted",
        grace_until=d.seen.now + d.seen.rules.preemption_grace if warned else None,
        signalled=warned,
    )
    return True


def in_grace(d: Draft) -> bool:
    """Whether warned jobs still have time to checkpoint."""
    record = d.record
    if record.grace_until is None:
        return False
    alive = d.seen.instances is None or d.having(Status.RUNNING, Status.STOPPING, Status.DELETING)
    if alive and not d.reached(record.grace_until) and not service.drain(d, record.message):
        d.wait("jobs have been warned of the preemption", slurm=True, provider=True)
        return True
    d.decision.revive = record.signalled
    d.set(grace_until=None, signalled=())
    return False
