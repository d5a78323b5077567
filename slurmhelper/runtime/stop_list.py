"""The file by which the filter defers the new jobs of stopped accounts.

It also names the periods that jobs were deferred to, so that a later daemon can give them back.
"""

import asyncio
import contextlib
from collections.abc import Collection, Mapping
from pathlib import Path

from slurmhelper.cost.account_budgets import Stop

_HEADER = "The accounts whose budget is used up. slurmhelper writes this file."


class StopList:
    """Its folder can be on NFS, so threads do the I/O."""

    def __init__(self, path: Path) -> None:
        self.periods: frozenset[int] = frozenset()  # their starts; none while there is no file
        self._path = path
        self._text = ""
        self._changing = asyncio.Lock()

    async def load(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            self._text = await asyncio.to_thread(self._path.read_text, "utf-8")
            rows = (line.partition("\t") for line in self._text.splitlines())
            self.periods = frozenset(int(start) for kind, _, start in rows if kind == "period")

    async def write(
        self, stops: Mapping[str, Stop], partitions: Collection[str], *, private: bool = False
    ) -> None:
        """Under `private`, the filter tells a user only of their default account's budget."""
        async with self._changing:
            self.periods |= {stop.until for stop in stops.values()}
            lines = [
                _HEADER,
                *["private"] * private,
                *(f"period\t{start}" for start in sorted(self.periods)),
                *(f"partition\t{name}" for name in sorted(partitions)),
                *(f"account\t{name}\t{s.until}\t{s.reason}" for name, s in sorted(stops.items())),
            ]
            if self.periods and (text := "\n".join(lines) + "\n") != self._text:
                await asyncio.to_thread(self._replace, text)
                self._text = text

    def _replace(self, text: str) -> None:
        draft = self._path.with_suffix(".new")
        draft.write_text(text, "utf-8")
        draft.chmod(0o644)  # The daemon need not run as SlurmUser.
        draft.replace(self._path)

    async def remove_if_over(self, now: float) -> None:
        """Until then, a slurmctld that has crashed could bring a deferred job back."""
        async with self._changing:
            if self.periods and max(self.periods) < now:
                await asyncio.to_thread(self._path.unlink, missing_ok=True)
                self._text, self.periods = "", frozenset()
