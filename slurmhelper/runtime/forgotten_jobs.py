"""Finding the jobs that slurmctld has forgotten. One that was killed lacks its last few seconds,
and a primary that returns can lack all that its backup did. The nodes of those jobs then show as
powered down, or are about to. Only their slurmds know better."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace

from slurmhelper.config.providers import LocalSettings
from slurmhelper.controller.state import ClusterState
from slurmhelper.model.nodes import NodeView, Power
from slurmhelper.model.phases import Serving
from slurmhelper.runtime.clock import monotonic

# From nodes, with the address of each if it is known, to the jobs that their slurmds run.
AskSlurmds = Callable[[Mapping[str, str | None]], Awaitable[Mapping[str, frozenset[str]]]]

_ASK_AGAIN = 2.0
# A primary that thaws says so too, of a node whose registration has waited in its socket.
_REBOOTED = "Node unexpectedly rebooted"


class ForgottenJobs:
    def __init__(self, state: ClusterState, ask: AskSlurmds) -> None:
        self._state = state
        self._ask = ask
        self._answers: dict[str, frozenset[str]] = {}
        self._due = 0.0
        self.recheck_every_node()

    def recheck_every_node(self) -> None:
        """Asks every slurmd again, since another slurmctld may have given any node a job."""
        records = self._state.groups.records.values()
        self._inherited = {host for each in records for host in each.hosts}

    async def mark(self, nodes: Mapping[str, NodeView]) -> Mapping[str, NodeView]:
        doubtful = self._doubtful(nodes)
        answers = {node: jobs for node, jobs in self._answers.items() if node in doubtful}
        again = monotonic() >= self._due
        settled = {node for node, jobs in answers.items() if not (jobs and again)}
        if asked := {node: at for node, at in doubtful.items() if node not in settled}:
            answers |= dict.fromkeys(asked, frozenset()) | dict(await self._ask(asked))
            self._due = monotonic() + _ASK_AGAIN
        self._answers = answers
        marked = {n: replace(nodes[n], forgotten_jobs=jobs) for n, jobs in answers.items() if jobs}
        return {**nodes, **marked} if marked else nodes

    def _usual_address(self, provider: str) -> str | None:
        """Slurm forgets a node's address when it powers it down, even one from slurm.conf."""
        local = isinstance(self._state.settings.providers.get(provider), LocalSettings)
        return "127.0.0.1" if local else None

    def _doubtful(self, nodes: Mapping[str, NodeView]) -> dict[str, str | None]:
        """Nodes in service that Slurm does not show as up. The usual way down is not doubted for
        an instance that was made under this slurmctld, if that has answered ever since."""
        return {
            host.node: host.address or self._usual_address(record.group.provider)
            for record in self._state.groups.records.values()
            if isinstance(record.phase, Serving)
            for host in record.hosts
            if (view := nodes.get(host.node))
            if view.power is not Power.ON or (view.down and _REBOOTED in view.reason)
            if view.power is not Power.LEAVING or host in self._inherited
        }
