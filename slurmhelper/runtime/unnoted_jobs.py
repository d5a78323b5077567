"""Migrates the jobs that an earlier release deferred. `cost/unnoted.py` has the rule."""

from slurmhelper.cost.unnoted import note_for
from slurmhelper.model.patches import JobPatch, Owner
from slurmhelper.model.reading import Fields, Need
from slurmhelper.runtime.runner import Next
from slurmhelper.runtime.runtime import Runtime
from slurmhelper.runtime.stop_list import StopList
from slurmhelper.slurm.commands import Commands
from slurmhelper.slurm.exclusions import exclusions_as_written

_NEED = Need(Fields.STANDING | Fields.COMMENT)
_RETRY_INTERVAL = 2.0
_STUCK_INTERVAL = 60.0
_DONE = 86400.0


class UnnotedJobs:
    def __init__(self, runtime: Runtime, slurm: Commands, stop_list: StopList) -> None:
        self.problem: str | None = None
        self._runtime = runtime
        self._slurm = slurm
        self._stop_list = stop_list

    async def turn(self) -> Next:
        runtime = self._runtime
        if not (periods := await self._stop_list.unnoted_periods()):
            return Next(_DONE)
        reading = await runtime.feed.read_alone(_NEED)
        excluded, now = await exclusions_as_written(self._slurm), runtime.writer.clock.now().wall
        patches = [
            JobPatch(job, keys)
            for job in reading.jobs
            if (keys := note_for(job, excluded.get(job.id, ""), periods, now))
        ]
        if not patches:
            await self._stop_list.forget_periods()
            self.problem = None
            return Next(_DONE)
        result = await runtime.patcher.apply(Owner.BUDGETS, patches, reading.began)
        runtime.account_stops.look_again()
        if stuck := [label for label in result.refused if result.is_from_scrontab(label)]:
            self.problem = (
                f"job {stuck[0]} from scrontab was deferred before the upgrade, and Slurm lets "
                "nobody update it: its owner must save the entry again"
            )
        return Next(_STUCK_INTERVAL if len(stuck) == len(patches) else _RETRY_INTERVAL)
