"""Keeping `render` from taking a node out of Slurm's files while it has an instance."""

from slurmhelper import hostlist
from slurmhelper.api.client import Unreachable, ask
from slurmhelper.api.requests import GetStatus
from slurmhelper.config.settings import Settings
from slurmhelper.errors import Failure
from slurmhelper.install.plan import Plan
from slurmhelper.slurm.render.output import Rendering
from slurmhelper.slurm.site import Site


def check_emptied(settings: Settings, site: Site, rendering: Rendering) -> None:
    """Slurm would end the jobs on such a node. Only a host that runs the daemon can tell."""
    before, after = Plan(site, rendering, []).node_shapes()
    if not (removed := before.keys() - after.keys()):
        return
    try:
        nodes = ask(settings.socket_path, GetStatus()).nodes
    except Unreachable:
        return
    if up := hostlist.fold(e.node for e in nodes if e.node in removed and e.instance_id):
        raise Failure(
            f"{up} would leave Slurm with their instances up, and their jobs would be ended: run "
            "`slurmhelper reload`, and try again when `slurmhelper status` no longer shows them"
        )
