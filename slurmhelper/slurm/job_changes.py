"""The commands that change a job. In the daemon, only the job patcher calls them."""

from collections.abc import Sequence

from slurmhelper.model.effects import Recipient
from slurmhelper.model.patches import Keys
from slurmhelper.slurm.commands import Commands

_RECIPIENTS = {
    Recipient.STEPS: [],
    Recipient.SCRIPT: ["--batch"],
    Recipient.SCRIPT_AND_CHILDREN: ["--full"],
}


class JobCommands:
    def __init__(self, slurm: Commands) -> None:
        self._slurm = slurm

    async def update_jobs(self, addresses: Sequence[str], keys: Keys) -> None:
        await self._slurm.run("scontrol", "update", f"JobId={','.join(addresses)}", *keys)

    async def start_now(self, label: str) -> None:
        await self.update_jobs([label], ("StartTime=now",))

    async def allow_requeue(self, label: str, allowed: bool) -> None:
        await self.update_jobs([label], (f"Requeue={int(allowed)}",))

    async def requeue(self, label: str) -> None:
        await self._slurm.run("scontrol", "requeue", label)

    async def signal(self, label: str, name: str, recipient: Recipient) -> None:
        await self._slurm.run("scancel", f"--signal={name}", *_RECIPIENTS[recipient], label)

    async def kill_steps(self, steps: Sequence[str]) -> None:
        await self._slurm.run("scancel", "--signal=KILL", *steps)

    async def cancel(self, label: str) -> None:
        await self._slurm.run("scancel", label)
