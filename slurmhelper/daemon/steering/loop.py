"""The steering loop, and the requests that it serves."""

from slurmhelper.daemon.control import Handler
from slurmhelper.daemon.fleet.fleet import Fleet
from slurmhelper.daemon.journal import Journal
from slurmhelper.slurm.commands import Commands


class Steering:
    def __init__(self, fleet: Fleet, journal: Journal, slurm: Commands) -> None:
        self._fleet = fleet
        self._journal = journal
        self._slurm = slurm
        self.beats = 0  # rises while the loop lives, also when it has nothing to do

    def handlers(self) -> dict[str, Handler]:
        return {}

    async def run(self) -> None:
        pass
