"""Stored events on request: the answers to `events` and `history`."""

import asyncio
import contextlib
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, Field

from slurmhelper.daemon.control import Reply
from slurmhelper.daemon.fleet.fleet import Fleet
from slurmhelper.daemon.journal import Journal
from slurmhelper.errors import BadInput
from slurmhelper.events.envelope import StoredEvent, cloud_event
from slurmhelper.store.database import Changes

_PAGE = 1000
_LONGEST_WAIT = 20.0


class _Events(BaseModel):
    after: int | None = Field(default=None, ge=0, lt=2**63)
    last: int = Field(default=20, ge=0)  # without `after`
    wait: bool = False


class _History(BaseModel):
    node: str = Field(max_length=255)
    last: int = Field(default=_PAGE, ge=1, le=_PAGE)


class Archive:
    def __init__(self, fleet: Fleet, journal: Journal) -> None:
        self._fleet = fleet
        self._journal = journal
        self._grown = asyncio.Event()
        journal.listeners.append(self._hear)

    def _hear(self, changes: Changes) -> None:
        if changes.events:
            self._grown.set()
            self._grown = asyncio.Event()

    async def events(self, message: dict[str, Any]) -> Reply:
        asked, journal = _Events.model_validate(message), self._journal
        after = max(journal.last_sequence - asked.last, 0) if asked.after is None else asked.after
        if asked.wait and after == journal.last_sequence:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LONGEST_WAIT):
                    await self._grown.wait()
        last = journal.last_sequence
        page = await journal.use(lambda store: store.events_after(after, _PAGE))
        return {"events": self._published(page), "last_sequence": last, "store": journal.store_id}

    async def history(self, message: dict[str, Any]) -> Reply:
        asked = _History.model_validate(message)
        found = await self._journal.use(lambda store: store.events_about(asked.node, asked.last))
        if not found and not self._fleet.roster.of(asked.node):
            raise BadInput(f"not among slurmhelper's nodes: {asked.node!r}")
        return {"events": self._published(found)}

    def _published(self, stored: Iterable[StoredEvent]) -> list[dict[str, Any]]:
        cluster, store_id = self._fleet.settings.cluster, self._journal.store_id
        return [cloud_event(each, cluster, store_id) for each in stored]
