"""Leading beside a backup slurmctld. Slurm elects: a daemon leads where slurmctld is in control.

Two things keep a former leader from acting. The store takes commits only from the daemon that took
the lead last. And a leader talks to Slurm and the broker only on a short lease, which it renews
while its slurmctld is in control and it can commit, and which its successor waits out.
"""

import asyncio
import contextlib
import secrets
import signal
import socket
import time
from collections.abc import Callable, Iterator
from typing import NoReturn

import structlog

from slurmhelper.api.views import PairView
from slurmhelper.config.settings import Settings
from slurmhelper.controller.changes import Changes
from slurmhelper.runtime.clock import SystemClock
from slurmhelper.runtime.protocols import Store
from slurmhelper.slurm.errors import NotAsked, SlurmError
from slurmhelper.standby import presence, restart
from slurmhelper.standby.controllers import OwnController, Standing
from slurmhelper.standby.peers import LEASE, Peers
from slurmhelper.standby.presence import Note, Presence
from slurmhelper.store import files
from slurmhelper.store.database import Database
from slurmhelper.store.files import FILE_NAME, StoreError
from slurmhelper.timing import wait_for_event

log = structlog.get_logger()

_BEAT = 0.5
_ASKING = 1.0
_PINGING = 5.0
_HANGS = 5.0
_now = SystemClock().elapsed


def runs_alone(own: OwnController, settings: Settings) -> bool:
    """A primary's daemon that has never had a standby goes on as that of a single controller."""
    return (
        own.is_primary and not restart.has_happened() and presence.is_unshared(settings.state_dir)
    )


async def await_standby(own: OwnController, settings: Settings, listener: socket.socket) -> None:
    """Beside a daemon that runs alone, whose lock keeps a standby out until it starts again."""
    while True:
        await asyncio.sleep(_ASKING)
        with contextlib.suppress(OSError):
            if set(own.others) & set(await asyncio.to_thread(presence.hosts, settings.state_dir)):
                own.close()
                restart.restart(listener, "another controller's daemon has come", had_store=True)


class Pair:
    def __init__(self, settings: Settings, own: OwnController, listener: socket.socket) -> None:
        self.own = own
        self._settings = settings
        self._listener = listener
        why, had_store = restart.before()
        if why:
            log.warning("started again, as the standby", why=why)
        self._presence = Presence(
            settings.state_dir, own.name, had_store=had_store, primary=own.is_primary
        )
        self._peers = Peers(own.others)
        self._read_at = 0.0
        self._free = False  # Nobody else's lease can be running.
        self._tried = False  # to open the store
        self._lease: str | None = None
        self._lease_ends = 0.0
        self._confirmed = asyncio.Event()  # Our slurmctld has just shown that it is in control.
        self._waiting_since: float | None = None  # for the storage
        self._store_error: str | None = None
        self._slurm_error: str | None = None

    @property
    def may_act(self) -> bool:
        return _now() < self._lease_ends

    @property
    def problems(self) -> dict[str, str]:
        found = {"slurm": self._slurm_error, "store": self._store_error}
        if self._waiting_since and (waited := _now() - self._waiting_since) > _HANGS:
            found["store"] = (
                f"{self._settings.state_dir} has not answered for {waited:.0f}s, so nothing is "
                "done: the shared storage hangs, or a frozen program holds the store's lock"
            )
        return {part: problem for part, problem in found.items() if problem}

    def view(self) -> PairView:
        """As of the last reading: storage that hangs says nothing about the other daemon."""
        now, name = self._read_at, self.own.name
        leader = name if self._lease else self._peers.leader(now)
        return PairView(name, leader, self._peers.views(self._settings.digest, now))

    async def until_informed(self) -> None:
        """Before the notes have been read, `view` would say that no daemon leads."""
        while not (self._read_at or "store" in self.problems):
            await asyncio.sleep(0.02)

    def start_again(self, why: str) -> NoReturn:
        self.own.close()
        restart.restart(self._listener, why, had_store=self._presence.had_store)

    async def permit(self) -> None:
        """Comes before each of a leader's calls to Slurm."""
        given_up = _now() + _HANGS
        while not self.may_act:
            if self.problems or _now() > given_up:
                silent = f"slurmctld on {self.own.name} or the shared storage answers too slowly"
                why = "it is not asked while the store cannot be used" if self.problems else silent
                raise NotAsked(self._slurm_error or why)
            await asyncio.sleep(0.02)

    async def take_over(self) -> Database:
        """Returns once this daemon is the leader."""
        async with asyncio.TaskGroup() as group:
            asking = group.create_task(self._watch_slurmctld())
            while not (database := await self._try_to_take_over()):
                await self._until_confirmed()
            asking.cancel()
        log.info("leading, since this host's slurmctld is in control", host=self.own.name)
        return database

    async def _try_to_take_over(self) -> Database | None:
        confirmed, database = self._confirmed.is_set(), None
        self._confirmed.clear()
        try:
            await self._exchange_notes()
            if confirmed and self._free:
                self._tried = True
                with self._waiting():
                    database = await asyncio.to_thread(self._take_store)
                self._lease, self._free = secrets.token_hex(4), False
                while not self._free:  # A renewal can have crossed that. No later one succeeds.
                    await self._exchange_notes()
                    await asyncio.sleep(0 if self._free else _BEAT)
        except StoreError as error:
            if database:
                self.start_again(str(error))
            if str(error) != self._store_error:
                log.error("cannot take over until the store can be used", error=str(error))
            self._store_error = str(error)
        else:
            # A store that could not be opened stays a problem until a daemon has opened it.
            if database or not (self._tried and self._free):
                self._store_error, self._tried = None, False
        return database

    def _take_store(self) -> Database:
        files.keep_private(path := self._settings.state_dir / FILE_NAME)
        database = Database(path, self._settings.cluster, time.time(), shared=True)
        try:
            database.take_lead(self.own.name, time.time())
        except StoreError:
            database.close()
            raise
        return database

    async def _watch_slurmctld(self) -> None:
        """As the standby. It is asked only while nobody leads, to keep its log clean."""
        next_ping = 0.0
        while True:
            if self._free:
                if await self._standing() is Standing.IN_CONTROL:
                    self._confirmed.set()
                await asyncio.sleep(_ASKING)
            elif _now() >= next_ping:
                down = f"slurmctld on {self.own.name} does not answer"
                self._slurm_error = None if await self.own.runs() else down
                next_ping = _now() + _PINGING
            else:
                await asyncio.sleep(0.1)

    async def lead(self, store: Store, settings: Callable[[], Settings]) -> None:
        """Until it is cancelled. It steps down by starting again."""
        restart.on_thaw(LEASE, self.start_again)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._keep_renewing(store))
                while (standing := await self._standing()) is not Standing.STANDBY:
                    self._settings = settings()
                    if standing:
                        self._confirmed.set()
                    await asyncio.sleep(_ASKING)
                self.start_again("this host's slurmctld has handed control back")
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    async def _keep_renewing(self, store: Store) -> None:
        while True:
            await self._until_confirmed(2 * _ASKING)
            began, renewing = _now(), self._confirmed.is_set()
            self._confirmed.clear()
            if renewing:
                self._lease = secrets.token_hex(4)
            try:
                # In this order: a successor reads the note after it has taken the store.
                await self._exchange_notes()
                with self._waiting():
                    await store.commit(Changes())
            except StoreError as error:
                self.start_again(str(error))
            if renewing:
                self._lease_ends = began + LEASE

    async def _standing(self) -> Standing | None:
        try:
            standing, self._slurm_error = await self.own.standing(), None
        except SlurmError as error:
            standing, self._slurm_error = None, f"slurmctld on {self.own.name}: {error}"
        return standing

    async def _until_confirmed(self, patience: float = _BEAT) -> None:
        await wait_for_event(self._confirmed, patience)

    async def _exchange_notes(self) -> None:
        problem = next(iter(self.problems.values()), "")[:150] or None
        note, began = (
            Note(secrets.token_hex(4), self._lease, self._settings.digest, problem),
            _now(),
        )
        with self._waiting():
            notes = await asyncio.to_thread(self._presence.exchange, note, self.own.others)
        self._read_at = _now()
        self._peers.see(notes, self._read_at)
        self._free = not self._peers.may_act(began)

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[None]:
        self._waiting_since = _now()
        timer = asyncio.get_running_loop().call_later(
            _HANGS + 0.1, lambda: log.error(self.problems.get("store", "the storage hangs"))
        )
        try:
            yield
        finally:
            timer.cancel()
            if _now() - self._waiting_since > _HANGS:
                log.info("the storage answers again")
            self._waiting_since = None
