"""The gate: a reservation of every licence that unsteered NPU jobs ask for.

It is held on a lease, so that jobs start without the daemon if nothing else lifts it.
"""

import asyncio
import contextlib
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace

from slurmhelper.chunks import chunks
from slurmhelper.config.settings import Settings
from slurmhelper.model.nodes import Reservation
from slurmhelper.model.reading import Fields
from slurmhelper.npu.requests import GATE, Gres, NpuJob
from slurmhelper.slurm.commands import Commands
from slurmhelper.slurm.errors import SlurmError
from slurmhelper.slurm.job_changes import JobCommands
from slurmhelper.slurm.jobs import QueueReader

JOBS_PER_UPDATE = 200
GATE_LICENCES = 1_000_000
LEASE = 600
_WAIT_FOR_LOAD = 3.0


async def renew(slurm: Commands, reservations: Mapping[str, Reservation], now: float) -> None:
    """Any update of a reservation aborts Slurm's backfill cycle, so it is renewed seldom."""
    gate, end = reservations.get(GATE), f"EndTime=now+{LEASE}"
    if gate and gate.end > now:
        if gate.end < now + LEASE / 2:
            await slurm.run("scontrol", "update", f"ReservationName={GATE}", end)
        return
    if gate:  # Slurm keeps an ended reservation for a while, and will not extend it.
        await slurm.unreserve(GATE)
    await slurm.run(
        *("scontrol", "create", "reservation", f"ReservationName={GATE}", "StartTime=now", end),
        *(f"Licenses={GATE}:{GATE_LICENCES}", "Flags=ANY_NODES", "Users=root"),
    )


async def bypass(settings: Settings, on: bool) -> None:
    """Tell the filter to give new jobs their rings itself, and not to gate them."""
    with contextlib.suppress(OSError):  # The filter then cannot see the folder either.
        if on:
            await asyncio.to_thread(settings.bypass_marker.touch)
        else:
            await asyncio.to_thread(settings.bypass_marker.unlink, missing_ok=True)


async def release_all(slurm: Commands, settings: Settings | None) -> bool:
    """Lift the gate. False if it was not there. It stays if its jobs cannot be given rings."""
    if settings:
        await bypass(settings, True)
    if GATE not in await slurm.reservations():
        return False
    if not slurm.capabilities.steers_again:
        await _give_rings(slurm, settings)
    try:
        await slurm.unreserve(GATE)
    except SlurmError:
        if GATE in await slurm.reservations():
            raise
    return True


async def _give_rings(slurm: Commands, settings: Settings | None) -> None:
    """On older releases a job at the gate has no ring, and between two updates no NPUs at all."""
    nodesets = settings.npu_nodesets.items() if settings else ()
    layouts = {(name, *each.partitions): each.npu.layout for name, each in nodesets if each.npu}
    queue, labels = QueueReader(slurm), defaultdict(list)
    load: Counter[int] = Counter()  # NPUs, by ring
    with contextlib.suppress(SlurmError):  # It only serves to spread the jobs.
        partitions = {name for names in layouts for name in names}
        for job in await queue.jobs(Fields.REQUEST, partitions, _WAIT_FOR_LOAD):
            if (job.pending or job.holds_nodes) and (held := Gres.parse(job.gres)):
                load.update(dict.fromkeys(held.rings, held.npus))
    for job in await queue.with_licence(GATE):
        if not (found := NpuJob.of(job)) or found.placement.rings:
            continue
        named = job.partitions.split(",")
        usable = [each for names, each in layouts.items() if set(names).intersection(named)]
        offers = (each.choices(found.npus) for each in usable or layouts.values())
        choices = min(filter(None, offers), key=len, default=((),))
        emptiest = min(choices, key=lambda rings: sum(load[ring] for ring in rings))
        gres = replace(found.gres, rings=found.gres.rings or emptiest)
        load.update(dict.fromkeys(gres.rings, gres.npus))
        if gres.rings or not job.gres:
            labels[f"Gres={gres}"].append(job.address)
    for key, alike in labels.items():
        for jobs in chunks(alike, JOBS_PER_UPDATE):
            for each in ("TresPerNode=", key):
                with contextlib.suppress(SlurmError):  # One of them has been cancelled.
                    await JobCommands(slurm).update_jobs(jobs, (each,))
