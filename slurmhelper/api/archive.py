"""Stored events on request: the answers to `events` and `history`."""

import asyncio
from collections.abc import Iterable

from slurmhelper.api.caller import CALLER
from slurmhelper.api.privacy import refuse_nodes
from slurmhelper.api.requests import PAGE, GetEvents, GetHistory
from slurmhelper.api.views import EventPage, Events
from slurmhelper.controller.changes import Changes
from slurmhelper.errors import BadInput
from slurmhelper.events.envelope import CloudEvent, cloud_event
from slurmhelper.model.events import StoredEvent
from slurmhelper.runtime.writer import Writer
from slurmhelper.store.threaded import ThreadedStore
from slurmhelper.timing import wait_for_event

_LONGEST_WAIT = 20.0


class Archive:
    def __init__(self, writer: Writer, store: ThreadedStore) -> None:
        self._state = writer.state
        self._store = store
        self._grown = asyncio.Event()
        writer.listeners.append(self._hear)

    def _hear(self, changes: Changes) -> None:
        if changes.events:
            self._grown.set()
            self._grown = asyncio.Event()

    async def events(self, asked: GetEvents) -> EventPage:
        after = (
            max(self._store.last_sequence - asked.last, 0) if asked.after is None else asked.after
        )
        if asked.wait and after == self._store.last_sequence:
            await wait_for_event(self._grown, _LONGEST_WAIT)
        last = self._store.last_sequence
        page = await self._store.events_after(after, PAGE)
        covers = (page[0].sequence, page[-1].sequence) if page else None
        return EventPage(self._published(page), last, self._store.id, covers)

    async def history(self, asked: GetHistory) -> Events:
        refuse_nodes(CALLER.get(), "events")
        found = await self._store.events_about(asked.node, asked.last)
        if not found and not self._state.groups.of(asked.node):
            raise BadInput(f"not among slurmhelper's nodes: {asked.node!r}")
        return Events(self._published(found))

    def _published(self, stored: Iterable[StoredEvent]) -> list[CloudEvent]:
        cluster, store_id = self._state.settings.cluster, self._store.id
        return [cloud_event(each, cluster, store_id) for each in stored]
