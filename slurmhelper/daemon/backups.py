"""The daily backup of the store, and the removal of the oldest."""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path

import structlog

from slurmhelper.config.settings import Settings
from slurmhelper.errors import Failure
from slurmhelper.runtime.runner import Next
from slurmhelper.store import backup
from slurmhelper.store.threaded import ThreadedStore

log = structlog.get_logger()

_CHECK_EVERY = 60.0
_PATIENCE = 5.0


class Backups:
    def __init__(self, settings: Callable[[], Settings], store: ThreadedStore) -> None:
        self._settings = settings
        self._store = store
        self._first = True
        self._before_the_loss: Path | None = None  # the last backup of a store that is gone
        self._under_way: asyncio.Task[None] | None = None

    async def turn(self) -> Next:
        """Never waits long. A restart by the watchdog would not cure a folder that hangs."""
        work = self._under_way = self._under_way or asyncio.create_task(self._back_up_if_due())
        await asyncio.wait([work], timeout=_PATIENCE)
        if not work.done():
            return Next(_PATIENCE, worked=False)
        self._under_way = None
        work.result()
        if self._before_the_loss:
            raise Failure(
                "the database was lost, and with it what budgets have counted, a pause, unmanaged "
                f"nodes and faulty NPUs: run `slurmhelper restore {self._before_the_loss}`, "
                "or restart the daemon to do without them"
            )
        return Next(_CHECK_EVERY)

    def _daily(self) -> backup.Daily:
        settings = self._settings()
        folder = settings.backups.folder or settings.state_dir / backup.FOLDER
        return backup.Daily(folder, settings.cluster, settings.backups.keep)

    async def _back_up_if_due(self) -> None:
        daily, state_dir = self._daily(), self._settings().state_dir
        if self._first and self._store.is_new:
            self._before_the_loss = await asyncio.to_thread(daily.newest)
        self._first = False
        if daily.keep and (
            made := await asyncio.to_thread(
                daily.make_if_due, self._store.snapshot, state_dir, time.time()
            )
        ):
            log.info("backed the store up", file=str(made))
