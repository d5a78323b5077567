"""The stored events that the broker has yet to take, and their retention."""

import asyncio
from collections.abc import Sequence

import structlog

from slurmhelper.controller.inputs import EventsDelivered, EventsExpired
from slurmhelper.model.events import StoredEvent
from slurmhelper.runtime.protocols import Store
from slurmhelper.runtime.writer import Writer
from slurmhelper.store.files import StoreError

log = structlog.get_logger()

_PRUNE_INTERVAL = 600.0


class StoredOutbox:
    def __init__(self, writer: Writer, store: Store) -> None:
        self.store_id = store.id
        self._cursor = writer.state.facts.delivered
        self._writer = writer
        self._store = store

    @property
    def backlog(self) -> int:
        return self._store.last_sequence - self._cursor

    async def undelivered(self, limit: int) -> Sequence[StoredEvent]:
        return await self._store.events_after(self._cursor, limit)

    async def mark_delivered(self, sequence: int) -> None:
        """Up to this one, and none after it. An earlier one has the rest sent again."""
        self._cursor = sequence
        await self._writer.submit(EventsDelivered(sequence))

    async def rewind(self, count: int) -> None:
        self._cursor = max(self._cursor - count, 0)

    async def keep_pruning(self) -> None:
        while True:
            options = self._writer.state.settings.events
            before = self._writer.clock.now().wall - options.retention
            try:
                if old := await self._store.expired(before, options.max_stored):
                    await self._writer.submit(EventsExpired(old))
                    self._cursor = max(self._cursor, old[-1])
            except StoreError as error:
                log.error("cannot drop old events", error=str(error))
            await asyncio.sleep(min(_PRUNE_INTERVAL, options.retention))
