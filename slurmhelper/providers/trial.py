"""`slurmhelper provider test`: one instance, from its creation to its end."""

import asyncio
import functools
import time
import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from slurmhelper.config.settings import Settings
from slurmhelper.config.values import format_duration
from slurmhelper.errors import Failure
from slurmhelper.model.group import Group
from slurmhelper.model.instance import CONSOLE_LIMIT
from slurmhelper.providers.contract import Instance, Order, Provider, ProviderError, Status
from slurmhelper.timing import pauses

T = TypeVar("T")

_ATTEMPTS = 4
_PAUSE = 1.0
_CONSOLES = 2  # The other hosts of a slice tell the same story.
_CONSOLE_PATIENCE = 15.0


def made_up(settings: Settings, name: str) -> Group:
    """Nodes that Slurm does not know, so that no job can land on them."""
    nodeset, stem = settings.nodesets[name], f"trial-{name}"
    nodes = tuple(f"{stem}-{index}" for index in range(nodeset.hosts_per_group))
    return Group(stem, name, nodeset.provider or "", nodeset.kind, nodes, static=False)


class Boot(Protocol):
    """What a test with `--boot` waits for."""

    waits_for: str
    unregistered: Sequence[str]

    async def has_run_a_job(self, addresses: Mapping[str, str]) -> bool: ...


class Trial:
    def __init__(
        self,
        provider: Provider[Any],
        group: Group,
        say: Callable[[str], None],
        boot: Boot | None = None,
    ) -> None:
        self.is_clean = True  # whether no instance of its own can be left
        self._provider = provider
        self._group = group
        self._say = say
        self._boot = boot
        self._real_nodes = group in provider.settings.groups
        self._patience = provider.settings.nodesets[group.nodeset].boot_timeout
        self._made: Sequence[Instance] = ()
        self._unsure = False  # whether an instance may exist that no listing has shown
        self._earlier: set[tuple[str, str]] | None = None  # what was listed before its creation

    async def run(self) -> None:
        earlier = await self._list_all()
        own = [each for each in earlier if self._is_own(each)]
        if self._real_nodes and (taken := earlier if self._provider.fixed_machines else own):
            raise Failure(f"{taken[0].node} has an instance: choose another with --node")
        self._earlier = _keys(earlier) - _keys(own)
        if own:
            self._say("An earlier test left an instance.")
            await self.delete()
        self._say("The provider accepts the credentials, and lists instances.")
        try:
            self.is_clean = False
            await self._create()
            if self._boot:
                await self._follow(self._boot)
        except Exception:
            await self._show_consoles()
            raise
        finally:  # Also after Ctrl-C.
            await self.delete()

    async def _create(self) -> None:
        group, began = self._group, time.monotonic()
        order = Order(str(uuid.uuid4()), group.nodes, group.slice)

        async def create() -> Sequence[Instance]:
            unsure, self._unsure = self._unsure, True
            try:
                created = await self._provider.create(group.nodeset, [order])
                if fault := created.faults.get(order.token):
                    raise ProviderError(fault.kind, fault.message, fault.retry_after)
            except ProviderError as error:
                self._unsure = unsure or error.fault.passing
                raise
            return created.instances

        self._say(f"Creating {group.name}...")
        self._made = await _insist("create", create)
        if sorted(each.node for each in self._made) != sorted(group.nodes):
            raise Failure("create did not answer with one instance for each node")
        self._say(f"Created {self._made[0].id} in {time.monotonic() - began:.1f}s.")
        wanted = _keys(self._made)
        for pause in pauses(self._provider.options.listing_lag, _PAUSE):
            await asyncio.sleep(pause)
            if wanted <= _keys(listed := await self._list()):
                break
        else:
            raise Failure(f"{self._made[0].id} was created, but is not listed")
        self._unsure = False
        for each in listed:
            self._say(f"Listed {each.node}: {each.status}, at {each.address or 'no address yet'}.")
            self._judge(each)

    def _judge(self, instance: Instance) -> None:
        if instance.status is Status.FAILED and (fault := instance.fault):
            raise Failure(f"create failed ({fault.kind}): {fault.message}")
        # A made-up node's slurmd is bound to fail.
        if instance.status is Status.FAILED and self._real_nodes:
            raise Failure(f"the instance has failed: {instance.message}")

    async def _follow(self, boot: Boot) -> None:
        began = seen = time.monotonic()
        deadline, said = began + self._patience, ""
        while True:
            listed, now = await self._list(), time.monotonic()
            for each in listed:
                self._judge(each)
                if each.preemption or each.status in (Status.STOPPED, Status.DELETING):
                    what = "preempted" if each.preemption else each.status
                    raise Failure(f"{boot.waits_for}: the instance is {what}")
            if _keys(listed) >= _keys(self._made):
                seen = now
            elif now > seen + self._provider.options.listing_lag:
                raise Failure(f"{boot.waits_for}: the instance is gone")
            booting = bool(boot.unregistered)
            queued = any(each.status is Status.QUEUED for each in listed)
            if booting and said != (awaited := "capacity" if queued else "slurmd to register"):
                self._say(f"Waiting for {(said := awaited)}...")
            if await boot.has_run_a_job({e.node: e.address for e in listed if e.address}):
                self._say(f"The job has run, {time.monotonic() - began:.0f}s after the creation.")
                return
            if queued or booting != bool(boot.unregistered):
                deadline = now + self._patience
            elif now > deadline:
                raise Failure(f"{boot.waits_for} within {format_duration(self._patience)}")
            await asyncio.sleep(2 * _PAUSE)

    async def _show_consoles(self) -> None:
        suspects = (self._boot and self._boot.unregistered) or self._group.nodes
        for each in [each for each in self._made if each.node in suspects][:_CONSOLES]:
            try:
                async with asyncio.timeout(_CONSOLE_PATIENCE):
                    text = (await self._provider.console_log(each) or "")[-CONSOLE_LIMIT:]
            except Exception as error:  # Nothing may stand in the way of the deletion.
                self._say(f"Cannot read the console of {each.node}: {str(error) or 'no answer'}")
                continue
            self._say(
                f"--- The console of {each.node}:\n{text.rstrip()}\n---"
                if text
                else f"The provider has no console output for {each.node}."
            )

    async def delete(self) -> None:
        began, doomed, deleted = time.monotonic(), self._made, False
        watch_until = began + self._provider.options.listing_lag * self._unsure
        if watch_until > began:
            self._say("Watching for an instance that is not listed yet...")
        try:
            while True:
                if doomed:
                    await _insist("delete", functools.partial(self._provider.delete, doomed))
                    deleted = True
                if listed := await self._list():
                    watch_until = began
                elif time.monotonic() >= watch_until:
                    break
                if listed and time.monotonic() > began + self._patience:
                    raise Failure("it is still listed after its deletion")
                doomed = [each for each in listed if each.status is not Status.DELETING]
                await asyncio.sleep(_PAUSE)
        except Failure as error:
            what = self._made[0].id if self._made else f"the instance of {self._group.name}"
            raise Failure(f"{error}. Check whether {what} still exists, and delete it") from None
        self.is_clean = True
        if deleted:
            self._say(f"Deleted it in {time.monotonic() - began:.1f}s.")

    async def _list(self) -> list[Instance]:
        return [each for each in await self._list_all() if self._is_own(each)]

    async def _list_all(self) -> list[Instance]:
        listing = await _insist("list", self._provider.list)
        return [each for each in listing if each.node in self._group.nodes]

    def _is_own(self, instance: Instance) -> bool:
        if instance.installation:
            return instance.installation == self._provider.settings.installation
        # The provider keeps no label. Only a test makes an instance for a made-up node.
        key = instance.node, instance.id
        if self._made and self._real_nodes:
            return key in _keys(self._made)
        return not self._real_nodes or (self._earlier is not None and key not in self._earlier)


def _keys(instances: Sequence[Instance]) -> set[tuple[str, str]]:
    return {(each.node, each.id) for each in instances}


async def _insist(what: str, call: Callable[[], Awaitable[T]]) -> T:
    attempt = 0
    while True:
        try:
            return await call()
        except ProviderError as error:
            fault, attempt = error.fault, attempt + 1
            if not fault.passing or attempt == _ATTEMPTS:
                raise Failure(f"{what} failed ({fault.kind}): {fault.message}") from None
            await asyncio.sleep(max(fault.retry_after, _PAUSE * 2 ** (attempt - 2)))
