"""Having Slurm keep the jobs of stopped accounts off our nodes, and giving them back."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping

import structlog

from slurmhelper import hostlist
from slurmhelper.controller.inputs import SubAccountsRead
from slurmhelper.cost.account_budgets import Stop, descendants, unknown_accounts
from slurmhelper.cost.deferral import NOTICE, AccountJob, Partition, updates
from slurmhelper.runtime.clock import time_of_programs
from slurmhelper.runtime.stop_list import StopList
from slurmhelper.runtime.writer import Writer
from slurmhelper.slurm.account_jobs import AccountJobReader, JobName, labels, parent_accounts
from slurmhelper.slurm.commands import Commands
from slurmhelper.slurm.errors import SlurmError
from slurmhelper.slurm.gate import JOBS_PER_UPDATE

log = structlog.get_logger()

_REST = 30  # times what a round costs
_QUIET_INTERVAL = 60.0


class AccountStops:
    def __init__(self, writer: Writer, slurm: Commands) -> None:
        self._writer = writer
        self._state = writer.state
        self._slurm = slurm
        self._jobs = AccountJobReader(slurm)
        self._list = StopList(writer.state.settings.budget_marker)
        self._problems: dict[str, str] = {}  # by task
        self._partitions: dict[str, Partition] = {}
        self._unknown: str | None = None  # names the accounts that slurmdbd lacks
        self._private = True  # Slurm's PrivateData hides accounts, or has not been read
        self._refused = False  # an update, in the last round
        self._news: object = None
        self._wakers: list[asyncio.Event] = []

    @property
    def problem(self) -> str | None:
        return "; ".join(filter(None, [*self._problems.values(), self._unknown])) or None

    async def run(self) -> None:
        await self._list.load()
        self._writer.listeners.append(lambda _: self._hear())
        # Apart, so that neither a deep queue nor a slow slurmdbd holds up the others.
        await asyncio.gather(
            self._repeat("tell the job filter of stopped accounts", self._tell_filter),
            self._repeat("defer or give back the jobs of accounts", self._update_jobs),
            self._repeat("read the accounts and partitions", self._survey),
        )

    def _hear(self) -> None:
        state = self._state
        news = (state.account_budgets.stops, state.settings.cost, dict(state.leaving))
        if news != self._news:
            self._news = news
            for each in self._wakers:
                each.set()

    async def _repeat(self, task: str, work: Callable[[], Awaitable[bool]]) -> None:
        """`work` says whether it is wanted again soon."""
        self._wakers.append(woken := asyncio.Event())
        while True:
            woken.clear()
            began, soon = time_of_programs(), True
            try:
                soon = bool(self._writer.problem) or await work()
                self._problems.pop(task, None)
            except Exception as error:  # It must not stop the lifecycle.
                if task not in self._problems:
                    log.warning(f"cannot {task}", error=str(error))
                self._problems[task] = f"cannot {task}: {error}"
            rest = max(
                _REST * (time_of_programs() - began), self._state.settings.slurm.poll_interval
            )
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(rest, NOTICE / 3) if soon else _QUIET_INTERVAL):
                    await woken.wait()

    async def _tell_filter(self) -> bool:
        settings = self._state.settings
        ours = {name for name, each in self._partitions.items() if each.ours}
        for name in settings.paid_options:
            ours |= {name, *settings.nodesets[name].partitions}
        await self._list.write(self._state.account_budgets.stops, ours, private=self._private)
        return False

    async def _survey(self) -> bool:
        self._unknown = self._unknown if self._state.settings.cost.accounts else None
        if accounts := self._state.settings.cost.accounts:
            await self._read_partitions()
            await self._tell_filter()
            parents = await parent_accounts(self._slurm)
            self._unknown, below = (
                unknown_accounts(parents, accounts),
                descendants(parents, accounts),
            )
            if below != self._state.facts.sub_accounts:
                await self._writer.submit(SubAccountsRead(below))
        return False

    async def _read_partitions(self) -> None:
        shown, state = await self._slurm.partitions(), self._state
        private = (await self._slurm.configuration()).get("PrivateData", "").lower().split(",")
        self._private = "accounts" in private or "usage" in private
        # Slurm ends a job that excludes a node which is no longer there.
        leaving = frozenset().union(*state.leaving.values())
        paid = state.settings.paid_options
        self._partitions = await asyncio.to_thread(_partitions, shown, paid, leaving)

    async def _update_jobs(self) -> bool:
        if not (self._state.account_budgets.stops or self._list.periods):
            return False
        await self._read_partitions()
        await self._tell_filter()  # First, or a job could be deferred and not be known for ours.
        stops = self._state.account_budgets.stops
        periods = self._list.periods | {stop.until for stop in stops.values()}
        jobs = await self._jobs.read()
        now = self._writer.clock.now().wall
        due = await asyncio.to_thread(_due, jobs, stops, self._partitions, periods, now)
        refusal = await self._update(due)
        # A job that has started or ended meanwhile is refused too, but only once.
        self._refused, again = bool(refusal), self._refused
        if refusal and again:
            raise refusal
        # A job that runs keeps our exclusions, and could yet be requeued.
        if not any(job.excluded != job.own_exclusions for job in set(jobs.values())):
            await self._list.remove_if_over(now)
        return bool(stops or due)

    async def _update(self, due: Mapping[tuple[str, ...], list[JobName]]) -> SlurmError | None:
        refusal = None
        for keys, names in due.items():
            alike = labels(names)
            for first in range(0, len(alike), JOBS_PER_UPDATE):
                some = ",".join(alike[first : first + JOBS_PER_UPDATE])
                try:
                    await self._slurm.run("scontrol", "update", f"JobId={some}", *keys)
                except SlurmError as error:
                    refusal = error
        return refusal


def _partitions(
    shown: Mapping[str, Mapping[str, str]], nodesets: Collection[str], leaving: Collection[str]
) -> dict[str, Partition]:
    """Only the nodes of these nodesets count as ours. They are taken from Slurm, which knows of
    new ones before we do."""
    listed = {name: keys.get("nodes", "").replace("(null)", "") for name, keys in shown.items()}
    nodes = {name: hostlist.expand(text) for name, text in listed.items()}
    ours = {node for name in nodesets for node in nodes.get(name, ())}
    return {
        name: Partition(
            tuple(node for node in members if node in ours and node not in leaving),
            has_others=not ours.issuperset(members),
        )
        for name, members in nodes.items()
    }


def _due(
    jobs: Mapping[JobName, AccountJob],
    stops: Mapping[str, Stop],
    partitions: Mapping[str, Partition],
    periods: Collection[int],
    now: float,
) -> dict[tuple[str, ...], list[JobName]]:
    alike = defaultdict(list)
    for name, job in jobs.items():
        if job.pending:
            alike[job].append(name)
    due: dict[tuple[str, ...], list[JobName]] = defaultdict(list)
    for job, names in alike.items():
        if keys := updates(job, stops.get(job.account), partitions, periods, now):
            due[keys] += names
    return due
