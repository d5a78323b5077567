"""The store as the event loop uses it: on a thread of its own."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from slurmhelper.controller.changes import Changes
from slurmhelper.model.events import StoredEvent
from slurmhelper.model.instance import ConsoleLog
from slurmhelper.store.database import Database

T = TypeVar("T")


class ThreadedStore:
    def __init__(self, database: Database) -> None:
        self.id = database.id
        self.path = database.path
        self.is_new = database.is_new
        self.last_sequence = database.last_sequence()
        self.snapshot = database.snapshot
        self._database = database
        self._thread = ThreadPoolExecutor(1, "store")

    def close(self) -> None:
        self._thread.shutdown()
        self._database.close()

    async def commit(self, changes: Changes) -> None:
        shared = self._database.shared
        if shared:  # Its storage can hang.
            await self._run(self._database.check_in_place)
        else:
            self._database.check_in_place()
        if changes or shared:  # Even without changes, a commit shows that we still lead.
            await self._run(lambda: self._database.commit(changes))
            self.last_sequence += len(changes.events)

    async def events_after(self, sequence: int, limit: int) -> Sequence[StoredEvent]:
        return await self._run(lambda: self._database.events_after(sequence, limit))

    async def events_about(self, node: str, limit: int) -> Sequence[StoredEvent]:
        return await self._run(lambda: self._database.events_about(node, limit))

    async def console(self, node: str) -> ConsoleLog | None:
        return await self._run(lambda: self._database.console(node))

    async def expired(self, before: float, keep: int) -> range:
        return await self._run(lambda: self._database.expired(before, keep))

    async def _run(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)
