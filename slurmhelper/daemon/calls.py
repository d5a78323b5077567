"""Provider calls and listings, each in a task of its own, so that none holds up another."""

import asyncio
import contextlib
import random
import time
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

import structlog

from slurmhelper.daemon.fleet.fleet import Fleet
from slurmhelper.daemon.fleet.sightings import Listing
from slurmhelper.daemon.fleet.work import Batch
from slurmhelper.daemon.pacing import paced
from slurmhelper.lifecycle.outcome import Outcome
from slurmhelper.lifecycle.record import Record
from slurmhelper.providers.contract import (
    Call,
    Created,
    Fault,
    FaultKind,
    Order,
    Provider,
    ProviderError,
)

log = structlog.get_logger()

_CALL_DEADLINE = 3600.0  # A provider has its own limits. This one catches a provider without.
_LISTING_DEADLINE = 600.0
_WATCH_INTERVAL = 2.0
_LEAST_GAP = 0.05


def order_for(record: Record) -> Order:
    return Order(record.token or "", record.group.nodes, record.group.slice, record.jobs)


def outcomes(batch: Batch, result: Created | Fault | None, jitter: float) -> Iterator[Outcome]:
    """One for each item. A result of None is the success of a call that returns nothing."""
    created = {each.node: each for each in result.instances} if isinstance(result, Created) else {}
    for record, operation in batch.items:
        instances, fault = operation.instances, None
        if isinstance(result, Fault):
            fault = result
        elif result:
            instances = tuple(created[node] for node in record.group.nodes if node in created)
            fault = result.faults.get(record.token or "")
            if not fault and len(instances) < len(record.group.nodes):
                fault = Fault(FaultKind.TRANSIENT, "the provider's answer left out a node")
        yield Outcome(batch.call, instances, fault, jitter)


def _fault(error: Exception) -> Fault:
    if isinstance(error, ProviderError):
        return error.fault
    log.exception("a provider raised an unexpected error")
    return Fault(FaultKind.TRANSIENT, f"{type(error).__name__}: {error}")


class Calls:
    def __init__(self, fleet: Fleet, wake: Callable[[], None]) -> None:
        self.providers: dict[str, Provider[Any]] = {}
        self._fleet = fleet
        self._wake = wake
        self._arrived: dict[str, Listing] = {}
        self._nudges: dict[str, asyncio.Event] = {}
        self._absorbing = asyncio.Lock()
        self._listers: list[asyncio.Task[None]] = []
        self._tasks: set[asyncio.Task[None]] = set()

    def use(self, providers: dict[str, Provider[Any]]) -> None:
        """Start on these providers, and close the earlier ones once their calls have ended."""
        for lister in self._listers:
            lister.cancel()
        self._spawn(_close(self.providers, [*self._tasks, *self._listers]))
        self.providers = providers
        self._nudges = {name: asyncio.Event() for name in providers}
        self._listers = [asyncio.create_task(self._keep_listing(p)) for p in providers.values()]

    async def close(self) -> None:
        tasks = [*self._tasks, *self._listers]
        for task in tasks:
            task.cancel()
        await _close(self.providers, tasks)

    def accept_listings(self, now: float) -> None:
        """Called before Slurm is read, so that no listing is newer than the reading."""
        arrived, self._arrived = self._arrived, {}
        for name, listing in arrived.items():
            self._fleet.see_listing(name, listing, now)

    def start(self, batch: Batch) -> None:
        self._fleet.call_began(record.group.name for record, _ in batch.items)
        self._spawn(self._call(batch))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _call(self, batch: Batch) -> None:
        about = {"provider": batch.provider, "nodeset": batch.nodeset, "groups": len(batch.items)}
        log.info(f"calling {batch.call}", **about)
        result: Created | Fault | None
        try:
            async with asyncio.timeout(_CALL_DEADLINE):
                provider = self.providers[batch.provider]
                if batch.call is Call.CREATE:
                    orders = [order_for(record) for record, _ in batch.items]
                    result = await provider.create(batch.nodeset, orders)
                else:
                    instances = [i for _, operation in batch.items for i in operation.instances]
                    result = await getattr(provider, batch.call.value)(instances)
        except Exception as error:
            result = _fault(error)
        async with self._absorbing:  # Many batches can end at once, and must not hog the loop.
            results = list(outcomes(batch, result, random.uniform(0.5, 1)))
            async for (record, _), outcome in paced(zip(batch.items, results, strict=True)):
                self._fleet.call_ended(record.group.name, outcome, time.time())
            await asyncio.sleep(0)
        for fault in {outcome.fault for outcome in results if outcome.fault}:
            log.warning(f"{batch.call} failed", **about, kind=fault.kind.value, error=fault.message)
        if nudge := self._nudges.get(batch.provider):
            nudge.set()
        self._wake()

    async def _keep_listing(self, provider: Provider[Any]) -> None:
        name, nudge, failures = provider.name, self._nudges[provider.name], 0
        interval = provider.options.poll_interval
        while True:
            nudge.clear()
            began = time.monotonic()
            listing = await self._list(provider)
            if name in self._arrived or self._fleet.is_news(name, listing):
                self._arrived[name] = listing
                self._wake()
            if fault := listing.fault:
                failures += 1
                if failures == 1:
                    log.warning("cannot list instances", provider=name, error=fault.message)
                backoff = min(2 ** min(failures - 1, 10), interval) * random.uniform(0.5, 1)
                await asyncio.sleep(max(backoff, fault.retry_after))
                continue
            failures = 0
            await asyncio.sleep(max(_LEAST_GAP, (time.monotonic() - began) / 2))
            while (left := began + interval - time.monotonic()) > 0:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(min(left, _WATCH_INTERVAL)):
                        await nudge.wait()
                if nudge.is_set() or self._fleet.watches(name):
                    break

    async def _list(self, provider: Provider[Any]) -> Listing:
        ticket, began = self._fleet.sightings.ticket(), time.time()
        try:
            async with asyncio.timeout(_LISTING_DEADLINE):
                return Listing.of(ticket, began, await provider.list())
        except Exception as error:
            return Listing(ticket, began, fault=_fault(error))


async def _close(providers: dict[str, Provider[Any]], after: list[asyncio.Task[None]]) -> None:
    if after:
        await asyncio.wait(after)
    await asyncio.gather(*(each.close() for each in providers.values()), return_exceptions=True)
