"""Who may change anything through the socket, and see everything: root, SlurmUser and the admin
group."""

import asyncio
import contextlib
import grp
import math
import os
import pwd
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from slurmhelper.api import privacy
from slurmhelper.api.caller import CALLER, Caller
from slurmhelper.config.settings import Settings
from slurmhelper.errors import BadInput
from slurmhelper.model.slurm_config import SlurmConfig
from slurmhelper.slurm.commands import Commands
from slurmhelper.slurm.errors import SlurmError

_LASTS = 1.0
_PATIENCE = 2.0  # `status` must answer also while slurmctld does not.
_UNTIL_SLURM_ANSWERS = SlurmConfig(private_data=frozenset(privacy.KINDS))


@dataclass(frozen=True)
class Peer:
    pid: int
    uid: int
    gid: int


def check_admin_group(settings: Settings) -> None:
    try:
        if settings.admin_group:
            grp.getgrnam(settings.admin_group)
    except (KeyError, ValueError):
        raise BadInput(f"admin_group: there is no group {settings.admin_group!r}") from None


class Access:
    refusal = "only root, SlurmUser and the members of admin_group may do this"

    def __init__(self, settings: Callable[[], Settings], slurm: Commands) -> None:
        self._settings = settings
        self._slurm = slurm
        self._configuration = _UNTIL_SLURM_ANSWERS
        # At once, so that a user can have the status when slurmctld has gone away.
        self._reading: asyncio.Task[None] | None = asyncio.create_task(self._read())
        self._read_at = -math.inf
        self._jobs: dict[int, tuple[float, set[int]]] = {}  # by user: when they were read

    async def answer(
        self, peer: Peer, handler: Callable[[Any], Awaitable[object]], query: object
    ) -> object:
        """The handler finds in CALLER who asks."""
        if await self.allows(peer):
            CALLER.set(Caller(peer.uid, admin=True))
            return await handler(query)
        CALLER.set(caller := Caller(peer.uid, False, self._configuration.private_data))
        view = await handler(query)
        needed = "jobs" in caller.private and privacy.names_jobs(view)
        own_jobs = await self._jobs_of(peer.uid) if needed else set()
        return await asyncio.to_thread(privacy.redacted, view, caller, own_jobs)

    async def _jobs_of(self, uid: int) -> set[int]:
        """Those that Slurm still remembers. A live view asks every second."""
        now = time.monotonic()
        self._jobs = {user: kept for user, kept in self._jobs.items() if now < kept[0] + _LASTS}
        if uid not in self._jobs:
            argv = ("squeue", "--all", "--noheader", "--states=all", f"--user={uid}")
            try:
                text = await self._slurm.run(*argv, "--format=%U %A %F", timeout=_PATIENCE)
            except SlurmError:
                return set()
            rows = re.findall(rf"(?m)^{uid} ([0-9]+) ([0-9]+)$", text)
            self._jobs[uid] = now, {int(id) for row in rows for id in row}
        return self._jobs[uid][1]

    async def allows(self, peer: Peer) -> bool:
        # The daemon's own user can only be root or SlurmUser, or Slurm would not obey it.
        if peer.uid in (0, os.getuid(), self._configuration.slurm_user):
            return True
        if group := self._settings().admin_group:
            member = await asyncio.to_thread(_is_member, peer, group)
            if member:
                return True
        await self._refresh()
        return peer.uid == self._configuration.slurm_user

    async def private_data(self) -> frozenset[str]:
        await self._refresh()
        return self._configuration.private_data

    async def _refresh(self) -> None:
        if time.monotonic() > self._read_at + _LASTS:
            self._reading = self._reading or asyncio.create_task(self._read())
            await asyncio.wait([self._reading], timeout=_PATIENCE)

    async def _read(self) -> None:
        try:
            with contextlib.suppress(SlurmError):
                self._configuration = SlurmConfig.parse(await self._slurm.configuration())
        finally:
            self._reading, self._read_at = None, time.monotonic()


def _is_member(peer: Peer, group: str) -> bool:
    try:
        wanted = grp.getgrnam(group).gr_gid
        if peer.gid == wanted:
            return True
        user = pwd.getpwuid(peer.uid)
    except KeyError:
        return False
    return wanted in os.getgrouplist(user.pw_name, user.pw_gid)
