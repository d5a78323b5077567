"""Giving a group's jobs time to save their work before they lose it."""

from collections.abc import Collection

from slurmhelper.lifecycle import slurm_nodes
from slurmhelper.lifecycle.decision import Draft
from slurmhelper.model.effects import JobAction, JobEffect
from slurmhelper.model.jobs import Run
from slurmhelper.model.nodes import Power
from slurmhelper.model.phases import Serving

# After the grace, for the requeue. Setting the node DOWN would record the run as NODE_FAIL.
REQUEUE_TIME = 5.0


def warn(d: Draft, until: float, warned: Collection[Run] = ()) -> tuple[Run, ...]:
    """Has the jobs signalled, and requeued by `until`. Returns the runs that were not yet."""
    runs = (Run(each.job, each.restarts) for each in d.seen.jobs)
    new = tuple(run for run in runs if run not in warned)
    signal = d.seen.rules.preemption_signal
    d.decision.job_effects += (JobEffect(JobAction.SIGNAL, run, until, signal) for run in new)
    return new


def make_way(d: Draft, message: str) -> bool:
    """For an operator's `--force`. True once the jobs have gone, or have had their time."""
    until = _warn_once(d) if _can_be_warned(d) else None
    if until and not (d.reached(until + REQUEUE_TIME) or slurm_nodes.drain(d, message)):
        return False
    d.set_claim(warned_until=None)
    return True


def warn_before_blackout(d: Draft, start: float | None) -> None:
    """`start` is the time of day of the next maintenance or end. Its reservation keeps the jobs
    from coming back."""
    lead = d.seen.rules.preemption_grace + REQUEUE_TIME
    if start is None or not d.busy or not d.reached(start - d.seen.clock_offset - lead):
        d.set_claim(warned_until=None)
    elif _can_be_warned(d):
        _warn_once(d)


def _can_be_warned(d: Draft) -> bool:
    return isinstance(d.record.phase, Serving) and d.all_powered(Power.ON) and d.slurmd_answers


def _warn_once(d: Draft) -> float | None:
    """Returns the end of the jobs' grace, unless there were none to warn."""
    if (claim := d.record.claim) and claim.warned_until is None and d.runs_a_job:
        warn(d, until := d.seen.now + d.seen.rules.preemption_grace)
        d.set_claim(warned_until=until)
        return until
    return claim.warned_until if claim else None
