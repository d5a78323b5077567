"""Sending a round's node updates to Slurm."""

import time
import uuid
from collections.abc import Collection

import structlog

from slurmhelper import hostlist
from slurmhelper.daemon.annotations import PREFIX
from slurmhelper.daemon.fleet.work import Work
from slurmhelper.lifecycle.instance import Window
from slurmhelper.slurm.commands import Commands, SlurmError

log = structlog.get_logger()

_LONGEST_COVER = 60.0  # Slurm ends it then, if we cannot.


async def send_updates(slurm: Commands, work: Work) -> None:
    exposed = work.briefly_open()
    cover = await _cover(slurm, exposed) if exposed else None
    for nodes, order, reason in work.grouped_updates():
        about = {"nodes": hostlist.fold(nodes)[:200], "state": order.value}
        try:
            await slurm.update_nodes(nodes, order, reason)
            log.debug("updated nodes", **about, reason=reason)
        except SlurmError as error:
            log.warning("cannot update nodes", **about, error=str(error))
    if cover:
        try:
            await slurm.unreserve(cover)
        except SlurmError as error:
            log.warning("cannot delete a reservation", name=cover, error=str(error))


async def _cover(slurm: Commands, nodes: Collection[str]) -> str | None:
    """Slurm has no update that resumes a node and keeps it drained. A job that got on between the
    two would be requeued or ended by the second. Returns the reservation's name, if it was made."""
    name, now = f"{PREFIX}cover_{uuid.uuid4().hex[:8]}", time.time()
    try:
        await slurm.reserve(name, nodes, Window(now, now + _LONGEST_COVER))
    except SlurmError as error:
        log.warning("cannot create a reservation", name=name, error=str(error))
        return None
    return name
