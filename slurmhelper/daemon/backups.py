"""The daily backup of the store, and the removal of the oldest."""

import asyncio
import time
from collections.abc import Callable

import structlog

from slurmhelper.config.settings import Settings
from slurmhelper.store import backup
from slurmhelper.store.files import StoreError
from slurmhelper.store.threaded import ThreadedStore

log = structlog.get_logger()

_CHECK_EVERY = 60.0


class Backups:
    def __init__(self, settings: Callable[[], Settings], store: ThreadedStore) -> None:
        self.problem: str | None = None
        self._settings = settings
        self._store = store

    async def run(self) -> None:
        if self._store.is_new and (newest := await asyncio.to_thread(self._daily().newest)):
            log.warning(
                "the store is new, so budgets, a pause and faulty NPUs are forgotten: "
                "`slurmhelper restore` brings them back",
                backup=str(newest),
            )
        while True:
            try:
                await self._back_up_if_due()
                self.problem = None
            except StoreError as error:
                if not self.problem:
                    log.error("cannot back the store up", error=str(error))
                self.problem = str(error)
            await asyncio.sleep(_CHECK_EVERY)

    def _daily(self) -> backup.Daily:
        settings = self._settings()
        folder = settings.backups.folder or settings.state_dir / backup.FOLDER
        return backup.Daily(folder, settings.cluster, settings.backups.keep)

    async def _back_up_if_due(self) -> None:
        daily, state_dir = self._daily(), self._settings().state_dir
        if daily.keep and (
            made := await asyncio.to_thread(
                daily.make_if_due, self._store.snapshot, state_dir, time.time()
            )
        ):
            log.info("backed the store up", file=str(made))
