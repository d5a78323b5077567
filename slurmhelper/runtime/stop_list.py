"""Writes the file by which the job submit filter defers the new jobs of stopped accounts.

Its folder can be on NFS, so threads do the I/O.
"""

import asyncio
import contextlib
from collections.abc import Mapping

from slurmhelper import atomic
from slurmhelper.controller.changes import Changes
from slurmhelper.cost.account_budgets import Stop
from slurmhelper.cost.own_nodes import Layout
from slurmhelper.runtime.runner import Next
from slurmhelper.runtime.runtime import Runtime

_HEADER = "The accounts whose budget is used up. slurmhelper writes this file."
_INTERVAL = 60.0


class StopList:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._state = runtime.state
        self._path = runtime.state.settings.stop_list
        self._text: str | None = None  # of the file, once it has been read
        self._stops: Mapping[str, Stop] = {}
        self._partitions: frozenset[str] = frozenset()  # in which Slurm has paid nodes
        self._private = True  # Slurm's PrivateData hides accounts, or has not been read.
        self._changing = asyncio.Lock()
        self._task = runtime.runner.add("stopped accounts", self._turn, rest=0)
        runtime.writer.listeners.append(self._wake_on_change)

    def _wake_on_change(self, _: Changes) -> None:
        if self._state.account_budgets.stops != self._stops:
            self._stops = self._state.account_budgets.stops
            self._task.wake()

    async def _turn(self) -> Next:
        await self._write()  # First, so that a slow slurmctld cannot hold up a stop.
        if (settings := self._state.settings).cost.accounts:
            feed = self._runtime.feed
            self._partitions = Layout(await feed.hardware(), settings.paid_options).paid_partitions
            self._private = bool({"accounts", "usage"} & (await feed.configuration()).private_data)
            await self._write()
        return Next(_INTERVAL)

    async def unnoted_periods(self) -> frozenset[int]:
        """Returns the starts of the periods to which an earlier release has deferred jobs without
        a note. The file keeps them until `forget_periods`."""
        if self._text is None:
            self._text = await asyncio.to_thread(self._read)
        rows = (line.partition("\t") for line in self._text.splitlines())
        return frozenset(int(at) for kind, _, at in rows if kind == "period" and at.isdecimal())

    async def forget_periods(self) -> None:
        await self._write(keep_periods=False)

    async def _write(self, *, keep_periods: bool = True) -> None:
        async with self._changing:
            periods = await self.unnoted_periods()
            lines = [f"period\t{start}" for start in sorted(periods) if keep_periods]
            lines += self._lines_of_stops()
            text = "\n".join([_HEADER, *lines, ""]) if lines else ""
            if text != self._text:
                await asyncio.to_thread(self._replace, text)
                self._text = text
                self._runtime.account_stops.look_again()
                self._runtime.runner.wake()

    def _lines_of_stops(self) -> list[str]:
        settings, stops = self._state.settings, self._state.account_budgets.stops
        if not stops:
            return []
        partitions = set(self._partitions)
        for name in settings.paid_options:
            partitions |= {name, *settings.nodesets[name].partitions}
        return [
            *["private"] * self._private,  # Users are then told only of their default account.
            *(f"partition\t{name}" for name in sorted(partitions)),
            *(f"stop\t{name}\t{s.until}\t{s.reason}" for name, s in sorted(stops.items())),
        ]

    def _read(self) -> str:
        with contextlib.suppress(FileNotFoundError):
            return self._path.read_text("utf-8", "replace")
        return ""

    def _replace(self, text: str) -> None:
        if not text:
            self._path.unlink(missing_ok=True)
            return
        with atomic.replacing(self._path) as draft:
            draft.write_text(text, "utf-8")
            draft.chmod(0o644)  # The daemon need not run as SlurmUser.
