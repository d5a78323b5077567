"""Keeping `render` from taking nodes or partitions out of Slurm's files while they are in use."""

from slurmhelper import hostlist
from slurmhelper.api.client import Unreachable, ask
from slurmhelper.api.requests import GetStatus
from slurmhelper.config.settings import Settings
from slurmhelper.errors import Failure
from slurmhelper.model.capabilities import Capabilities
from slurmhelper.site.apply import consequences
from slurmhelper.site.apply.plan import Plan
from slurmhelper.site.apply.slurmctld import Slurmctld
from slurmhelper.site.reading.site import Site
from slurmhelper.site.render.output import Rendering
from slurmhelper.site.render.places import installed_file
from slurmhelper.slurm.commands import Commands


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


def check_nothing_is_lost(
    settings: Settings, site: Site, rendering: Rendering, slurm: Capabilities
) -> None:
    """As `apply` does, if these files replace the ones in force and the daemon runs here."""
    installed = installed_file(site)
    before = site.texts.get(installed) if installed and installed in rendering.files else None
    if before in (None, rendering.main):
        return
    try:
        ask(settings.socket_path, GetStatus())
    except Unreachable:
        return
    options = settings.slurm.model_copy(update={"conf": site.path})
    slurmctld = Slurmctld(Commands(options, slurm), None)
    if not (live := slurmctld.read()):
        return
    change, jobs = (settings, Plan(site, rendering, []), live), slurmctld.jobs()
    running = consequences.for_running_jobs(*change, jobs, ())
    if losses := [
        *(each.message for each in running if each.level == "error"),
        *consequences.lost_jobs(*change, jobs),
        *consequences.lost_reservations(*change, slurmctld.reservations()),
    ]:
        raise Failure("\n".join([*losses, consequences.NO_LEAVE]))
