"""Asking slurmctld, and having it read its files again in the way that its release needs."""

import asyncio
import re
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from slurmhelper import hostlist
from slurmhelper.config.slurm_options import slurm_number
from slurmhelper.errors import Failure
from slurmhelper.model.job_states import ENDED, ENDING
from slurmhelper.model.nodes import Reservation
from slurmhelper.site.apply.consequences import QueuedJob, gres_counts
from slurmhelper.site.apply.live import Live, read_live
from slurmhelper.site.apply.services import Service
from slurmhelper.slurm.commands import Commands
from slurmhelper.slurm.errors import SlurmError
from slurmhelper.timing import pauses

_PATIENCE = 120.0


class Slurmctld:
    def __init__(self, slurm: Commands, service: Service | None) -> None:
        self.disturbed = False  # it may have read the new files
        self._slurm = slurm
        self._service = service
        self._patience = _PATIENCE

    def run(self, *argv: str) -> str:
        return asyncio.run(self._slurm.run(*argv))

    def read(self) -> Live | None:
        """None if it does not answer."""
        try:
            return asyncio.run(read_live(self._slurm))
        except SlurmError:
            return None

    def jobs(self) -> list[QueuedJob]:
        """Those that wait or have nodes. Slurm has checked each of these fields."""
        fields = "--format=%T|%i|%P|%N|%n,%x|%D|%m|%c|%b|%f"
        shown = self.run("squeue", "--all", "--noheader", fields)
        rows = (line.split("|", 9) for line in shown.splitlines())
        return [_job(row[1:]) for row in rows if len(row) == 10 and row[0] not in ENDED + ENDING]

    def reservations(self) -> dict[str, Reservation]:
        return asyncio.run(self._slurm.reservations())

    def powered(self, nodes: Collection[str]) -> str:
        """Those of the nodes that Slurm does not show as powered down, as a hostlist."""
        views = asyncio.run(self._slurm.nodes()).items()
        return hostlist.fold(
            n for n, view in views if n in nodes and "POWERED_DOWN" not in view.flags
        )

    def must_restart(self, live: Live) -> bool:
        keeps_partitions = "keeppartinfo" in live.items("ReconfigFlags")
        return keeps_partitions or not self._slurm.capabilities.reconfigures_nodes

    def check_can_activate(self, live: Live) -> None:
        if self.must_restart(live) and not self._service:
            raise Failure(
                "slurmctld must be restarted for this, and systemd does not run it: "
                "set slurm.restart_command in slurmhelper's configuration"
            )

    def activate(self, before: Live, faults: Callable[[Live], Iterable[object]]) -> None:
        """Returns once slurmctld runs with the files as they are, and has none of the `faults`."""
        self.disturbed = True
        if "SlurmctldHost[1]" in before.settings:  # A backup waits that long to take control again.
            self._patience = _PATIENCE + int(before.settings["SlurmctldTimeout"].split()[0])
        restart = self._service.restart if self._service and self.must_restart(before) else None
        (restart or self._reconfigure)()
        after = self._await(faults)
        # A restart does not have the nodes read the files. And when the list of nodes changes,
        # Slurm 24.11 takes the wrong nodes for those of exclusive jobs, until its next reading.
        if restart or after.nodes != before.nodes:
            self._reconfigure()
            self._await(faults)

    def _reconfigure(self) -> None:
        self.run("scontrol", "reconfigure")

    def recover(self, before: Live) -> None:
        """Like `activate`, for a slurmctld that may have died of the files that were put back."""
        if self._service and (self._has_ended() or not self.read()):
            self._service.restart()
            self._await(lambda _: ())
            self._reconfigure()
        else:  # The list of nodes may be changing back.
            self.activate(replace(before, nodes=frozenset()), lambda _: ())

    def _has_ended(self) -> bool:
        return self._service is not None and self._service.has_ended()

    def _await(self, faults: Callable[[Live], Iterable[object]]) -> Live:
        for pause in pauses(self._patience, 0.2):
            time.sleep(pause)
            if (live := self.read()) and live.has_read_slurm_conf:
                break
            if self._has_ended():
                raise Failure("slurmctld has ended: see its log")
        else:
            state = "still runs with other files" if live else "does not answer"
            raise Failure(f"slurmctld {state}: see its log")
        if found := [str(each) for each in faults(live)]:
            raise Failure("\n".join(found))
        return live


def _job(row: list[str]) -> QueuedJob:
    label, partitions, nodes, named, size, memory, cpus, gres, wants = row
    in_partitions, has, names = (frozenset(hostlist.expand(e)) for e in (partitions, nodes, named))
    features = frozenset(re.findall(r"[^\[\]()|&,*!]+", wants))
    count = int(size) if size.isdecimal() else 1
    needs = {"memory": _megabytes(memory), "cpus": slurm_number(cpus) or 0, **gres_counts(gres)}
    return QueuedJob(label, in_partitions, has, names, count, features, tuple(needs.items()))


def _megabytes(shown: str) -> float:
    """squeue does not say whether that is for each CPU or for a node, so it is a lower bound."""
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)([MGT]?)", shown)
    return float(match[1]) * {"G": 2**10, "T": 2**20}.get(match[2], 1) if match else 0
