"""A group whose power and instances are left to the administrator."""

from slurmhelper.lifecycle import slurm_nodes
from slurmhelper.lifecycle.decision import Draft
from slurmhelper.model.nodes import Power

UNMANAGED = "unmanaged until `slurmhelper node manage`"


def decides(d: Draft) -> bool:
    """Calls no provider. Returns False for a managed group, and for one that leaves the
    configuration with no instance to lose."""
    seen = d.seen
    empty = not (d.record.claim or seen.elsewhere) and seen.instances == ()
    if not d.record.unmanaged or (seen.unwanted and empty):
        return False
    # A job would wait for a boot that nobody begins.
    out = not d.all_powered(Power.ON) and not d.runs_a_job
    if out and (not d.powered(Power.BOOTING) or slurm_nodes.force_power_down(d, UNMANAGED)):
        slurm_nodes.drain(d, UNMANAGED)
    d.wait(UNMANAGED)
    return True
