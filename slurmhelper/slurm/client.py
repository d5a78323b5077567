"""Choosing the back end through which Slurm is read and updated."""

from slurmhelper.config.settings import Slurm
from slurmhelper.slurm.capabilities import Capabilities
from slurmhelper.slurm.commands import Commands


async def connect(options: Slurm, capabilities: Capabilities) -> Commands:
    return Commands(options, capabilities)
