"""Giving a group's jobs time to save their work before they lose it."""

from collections.abc import Collection

from slurmhelper.lifecycle.decision import Draft
from slurmhelper.model.effects import JobAction, JobEffect
from slurmhelper.model.jobs import Run

# After the grace, for the requeue. Setting the node DOWN would record the run as NODE_FAIL.
REQUEUE_TIME = 5.0


def warn(d: Draft, until: float, warned: Collection[Run] = ()) -> tuple[Run, ...]:
    """Has the jobs signalled, and requeued by `until`. Returns the runs that were not yet."""
    runs = (Run(each.job, each.restarts) for each in d.seen.jobs)
    new = tuple(run for run in runs if run not in warned)
    signal = d.seen.rules.preemption_signal
    d.decision.job_effects += (JobEffect(JobAction.SIGNAL, run, until, signal) for run in new)
    return new
