"""The gate: a reservation of every licence that unsteered NPU jobs ask for.

It is held on a lease, so that jobs start without the daemon if nothing else lifts it.
"""

from collections.abc import Mapping

from slurmhelper.slurm.commands import Commands
from slurmhelper.slurm.reservations import Reservation

GATE = "npugate"
GATE_LICENCES = 1_000_000
LEASE = 600
# SlurmUser's jobs of this name hold faulty NPUs, and do not wait at the gate.
PLACEHOLDER = "slurmhelper-faulty-npu"


async def hold(slurm: Commands, reservations: Mapping[str, Reservation], now: float) -> None:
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
