"""Turns back the jobs of stopped accounts that Slurm has given paid nodes all the same.

A job from scrontab cannot be deferred, and a requeued one can get nodes before it is. Such a job is
requeued while its prolog waits, and no instance is created for it.
"""

from collections.abc import Iterable, Sequence

from slurmhelper.controller.account_stops import stop_of
from slurmhelper.controller.state import ClusterState
from slurmhelper.lifecycle.job_effects import REQUEUE_DELAY
from slurmhelper.model.effects import JobAction, JobEffect
from slurmhelper.model.jobs import Allocation, Job, Run
from slurmhelper.model.nodes import Power
from slurmhelper.model.timestamps import Now

_POWERS_UP_WITHIN = 5.0  # Slurm can begin to power a node up just after its job has left.


def has_paid_node(state: ClusterState, nodes: Iterable[str]) -> bool:
    paid = state.settings.paid_options
    return any(record.group.nodeset in paid for record in filter(None, map(state.groups.of, nodes)))


def is_barred(state: ClusterState, job: Job, slurm_user: int | None) -> bool:
    """Whether a job that has paid nodes, and has not begun, must give them back. One that got them
    before the stop keeps them. So does one that Slurm cannot requeue, since it would be lost."""
    since = state.facts.stopped_since.get(job.account.lower(), 0)
    return bool(stop_of(state, job, slurm_user)) and job.requeueable and job.starts_at >= since


def see(state: ClusterState, barred: Sequence[Allocation], now: Now) -> None:
    """Asks for the requeue of these jobs, and keeps their nodes from getting an instance."""
    observed = state.observed
    observed.barred_jobs = frozenset(each.job for each in barred)
    for node, seen_at in list(observed.barred_nodes.items()):
        booting = node in observed.nodes and observed.nodes[node].power is Power.BOOTING
        if node in observed.jobs or (not booting and now.steady > seen_at + _POWERS_UP_WITHIN):
            del observed.barred_nodes[node]
    for each in barred:
        observed.barred_nodes |= dict.fromkeys(each.nodes, now.steady)
        run = Run(each.job, each.restarts)
        effect = JobEffect(JobAction.TURN_BACK, run, now.steady + REQUEUE_DELAY)
        if not (stored := state.job_effects.get(effect.key)) or stored.run != run:
            state.job_effects[effect.key] = state.changes.job_effects[effect.key] = effect
