"""The commands that change a job. In the daemon, only the job patcher calls them."""

from collections.abc import Sequence

from slurmhelper.model.patches import Keys
from slurmhelper.slurm.commands import Commands


class JobCommands:
    def __init__(self, slurm: Commands) -> None:
        self._slurm = slurm

    async def update_jobs(self, addresses: Sequence[str], keys: Keys) -> None:
        await self._slurm.run("scontrol", "update", f"JobId={','.join(addresses)}", *keys)
