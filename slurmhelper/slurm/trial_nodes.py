"""Slurm's part in `provider test --boot`: nodes that no user's job can get, and a job on them.

Slurm is never asked to power them up, so nothing else creates an instance for them. A slurmd that
registers powers its node up by itself.
"""

import asyncio
import contextlib
import copy
import os
import pwd
import time
from collections.abc import Callable, Mapping, Sequence

from slurmhelper import hostlist
from slurmhelper.errors import Failure
from slurmhelper.model.effects import NodeState
from slurmhelper.model.group import Group
from slurmhelper.model.job_states import ENDED
from slurmhelper.model.nodes import OUR_REASON, NodeView, Power
from slurmhelper.slurm.commands import Commands
from slurmhelper.slurm.errors import SlurmError
from slurmhelper.timing import pauses

_REASON = f"{OUR_REASON}provider test"
_PATIENCE = 90.0  # for Slurm to take the nodes back
_PAUSE = 0.5
# The job gets no others, since an administrator's environment may hold the cloud's credentials.
# SLURM_JWT is among those: sbatch hands it on, and on the controller it can do without.
_JOB_VARIABLES = ("PATH", "SLURM_CONF", "SBATCH_", "LD_", "NSS_WRAPPER_")


def is_unused(node: NodeView | None) -> bool:
    if not node or "CLOUD" not in node.flags or "POWER_UP" in node.flags:
        return False
    return node.power is Power.OFF and not (node.busy or node.held_by_admin or node.future)


async def unused_groups(slurm: Commands, groups: Sequence[Group], seconds: float) -> list[Group]:
    """Those that are powered down, and that nobody has reserved for that long."""
    nodes, until = await slurm.nodes(), time.time() + seconds
    reservations = (await slurm.reservations()).values()
    reserved = {node for each in reservations if each.start < until for node in each.nodes}
    return [
        g for g in groups if all(is_unused(nodes.get(n)) and n not in reserved for n in g.nodes)
    ]


class TrialNodes:
    def __init__(
        self, slurm: Commands, reservation: str, group: Group, say: Callable[[str], None]
    ) -> None:
        self.waits_for = "slurmd did not register"
        self.unregistered: Sequence[str] = group.nodes
        self._slurm = slurm
        self._reservation = reservation
        self._group = group
        self._listed = hostlist.fold(group.nodes)
        self._say = say
        self._job = 0
        self._drained_for: dict[str, str] = {}  # by the daemon, before the test
        self._addresses: dict[str, str] = {}

    async def reserve(self) -> None:
        # Without IGNORE_JOBS it fails if a job has come first. MAINT keeps warm pools away.
        await self._slurm.run(
            *("scontrol", "create", "reservation", f"ReservationName={self._reservation}"),
            *("StartTime=now", "Duration=infinite", f"Nodes={self._listed}", "Flags=MAINT"),
            f"Users={pwd.getpwuid(os.getuid()).pw_name}",
        )
        nodes = await self._views()
        if not all(map(is_unused, nodes.values())):
            raise Failure(f"{self._listed} has just been taken: try again")
        self._drained_for = {name: node.reason for name, node in nodes.items() if node.drained}

    async def prepare(self) -> None:
        """The job comes before the instance, so that a refusal costs nothing."""
        submitter, count = copy.copy(self._slurm), len(self._group.nodes)
        submitter.environment = {
            k: v for k, v in self._slurm.environment.items() if k.startswith(_JOB_VARIABLES)
        }
        said = await submitter.run(
            *("sbatch", "--parsable", "--hold", "--no-requeue", "--job-name=slurmhelper-test"),
            *(f"--reservation={self._reservation}", f"--partition={self._group.nodeset}"),
            *(f"--nodelist={self._listed}", f"--nodes={count}", "--ntasks-per-node=1"),
            *("--time=5", "--chdir=/", "--output=/dev/null", "--wrap=srun true"),
        )
        self._job = int(said.partition(";")[0])
        await self._clear_reports()
        await self._slurm.update_nodes(self._group.nodes, NodeState.DRAIN, _REASON)

    async def has_run_a_job(self, addresses: Mapping[str, str]) -> bool:
        """Takes the next step. It raises once no job can run."""
        await self._slurm.label_nodes("NodeAddr", dict(addresses.items() - self._addresses.items()))
        self._addresses |= addresses
        nodes = await self._views()
        for name, node in nodes.items():
            if "INVALID_REG" in node.flags:
                raise Failure(f"Slurm refused the registration of {name}: {node.reason}")
            # The job could then run on an instance of the daemon's, and prove nothing.
            if node.power is Power.BOOTING or not (self.unregistered or node.power is Power.ON):
                raise Failure(f"Slurm has changed the power state of {name} during the test")
            if _held_by_a_person(node) or (node.held_by_slurm and not self.unregistered):
                raise Failure(f"{name} was taken out of service: {node.reason}")
        if not self.unregistered:
            await self._resume(nodes)  # The daemon's last drain can cross the first.
            return await self._has_completed()
        for name, report in (await self._slurm.check_reports(nodes)).items():
            self.unregistered = [name]
            raise Failure(f"the health check failed on {name}: {report}")
        self.unregistered = [name for name, node in nodes.items() if node.power is not Power.ON]
        if not self.unregistered:
            self._say(f"slurmd has registered. Running job {self._job}...")
            self.waits_for = f"job {self._job} did not end"
            await self._resume(nodes)
            await self._slurm.run("scontrol", "release", str(self._job))
        return False

    async def _resume(self, nodes: Mapping[str, NodeView]) -> None:
        held = [name for name, node in nodes.items() if node.down or node.drained]
        await self._slurm.update_nodes(held, NodeState.RESUME)

    async def _has_completed(self) -> bool:
        show = ("squeue", "--noheader", "--states=all", f"--jobs={self._job}")
        shown = await self._slurm.run(*show, "--format=%T %r")
        state, _, reason = shown.strip().partition(" ")
        if not state or (state in ENDED and state != "COMPLETED"):
            raise Failure(f"job {self._job} ended as {state} ({reason})")
        why = f" ({reason})" if reason != "None" else ""
        self.waits_for = f"job {self._job} is {state}{why}, and did not end"
        return state == "COMPLETED"

    async def give_back(self) -> None:
        """Leaves them powered down and usable. An administrator's drain stays."""
        await self._slurm.run("scancel", f"--reservation={self._reservation}")
        await self._clear_reports()
        await self._slurm.label_nodes("NodeAddr", {name: name for name in self._addresses})
        for pause in pauses(_PATIENCE, _PAUSE):
            await asyncio.sleep(pause)
            if all(map(_is_back, (nodes := await self._views()).values())):
                break
            for name, node in nodes.items():
                for state in _way_back(node):
                    reason = _REASON if state is NodeState.DOWN else ""
                    with contextlib.suppress(SlurmError):  # The daemon may have come first.
                        await self._slurm.update_nodes([name], state, reason)
        else:
            raise Failure(f"Slurm does not power {self._listed} down")
        for name, reason in self._drained_for.items():
            await self._slurm.update_nodes([name], NodeState.DRAIN, reason)

    async def _clear_reports(self) -> None:
        await self._slurm.clear_comments([*await self._slurm.check_reports(self._group.nodes)])

    async def _views(self) -> dict[str, NodeView]:
        nodes = await self._slurm.nodes()
        if not nodes.keys() >= set(self._group.nodes):
            raise Failure(f"Slurm no longer lists {self._listed}")
        return {name: nodes[name] for name in self._group.nodes}


def _held_by_a_person(node: NodeView) -> bool:
    return node.held_by_admin and bool(node.reason)  # A registration erases our drain's reason.


def _is_back(node: NodeView) -> bool:
    return node.power is not Power.ON and not _way_back(node)


def _way_back(node: NodeView) -> list[NodeState]:
    """The next updates for a node whose instance is gone. `lifecycle.slurm_nodes` explains them."""
    ours, up = not _held_by_a_person(node), node.power is Power.ON
    held = (node.down or node.drained) and (node.reason in (_REASON, "") or node.held_by_slurm)
    due = {
        NodeState.DOWN: up and ours and not node.down,
        NodeState.POWER_DOWN: up and not node.powers_down_when_idle,
        NodeState.IDLE: not up and held,
        NodeState.RESUME: ours and node.power is Power.LEAVING,
    }
    return [state for state, is_due in due.items() if is_due]
