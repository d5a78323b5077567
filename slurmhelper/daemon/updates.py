"""Sending a round's node updates to Slurm."""

import contextlib
import time
import uuid
from collections.abc import AsyncIterator, Collection

import structlog

from slurmhelper import hostlist
from slurmhelper.daemon.annotations import PREFIX
from slurmhelper.daemon.fleet.work import Work
from slurmhelper.lifecycle.instance import Window
from slurmhelper.slurm.commands import Commands, SlurmError

log = structlog.get_logger()

_LONGEST_COVER = 60.0  # Slurm ends it then, if we cannot.


async def send_updates(slurm: Commands, work: Work) -> None:
    async with _no_job_on(slurm, work.briefly_open()):
        for nodes, order, reason in work.grouped_updates():
            about = {"nodes": hostlist.fold(nodes)[:200], "state": order.value}
            try:
                await slurm.update_nodes(nodes, order, reason)
                log.debug("updated nodes", **about, reason=reason)
            except SlurmError as error:
                log.warning("cannot update nodes", **about, error=str(error))


@contextlib.asynccontextmanager
async def _no_job_on(slurm: Commands, nodes: Collection[str]) -> AsyncIterator[None]:
    """Slurm has no update that resumes a node and keeps it drained. A job that got on between the
    two would be requeued or ended by the second."""
    name, now, reserved = f"{PREFIX}cover_{uuid.uuid4().hex[:8]}", time.time(), False
    if nodes:
        try:
            await slurm.reserve(name, nodes, Window(now, now + _LONGEST_COVER))
            reserved = True
        except SlurmError as error:
            log.warning("cannot create a reservation", name=name, error=str(error))
    yield
    if reserved:
        try:
            await slurm.unreserve(name)
        except SlurmError as error:
            log.warning("cannot delete a reservation", name=name, error=str(error))
