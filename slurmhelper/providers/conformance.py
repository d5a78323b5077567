"""The tests that every provider passes. This module needs pytest and pytest-asyncio.

Subclass `Conformance` in a test file, and give it a fixture `platform` that makes a `Platform`.
"""

import asyncio
import uuid
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, ClassVar

import pytest
import pytest_asyncio

from slurmhelper.providers.contract import (
    Call,
    Created,
    Fault,
    FaultKind,
    Instance,
    Order,
    Provider,
    ProviderError,
    Status,
)
from slurmhelper.timing import pauses

__all__ = ["Conformance", "Platform"]

_PATIENCE = 60.0
Open = Callable[..., Provider[Any]]


class Platform(ABC):
    """What a provider talks to, as a test controls it. Its pages should hold two instances."""

    @abstractmethod
    def provider(self, cluster: str) -> Provider[Any]:
        """A new object, as after a restart, whose settings have one nodeset of at least five
        nodes or slices. The clusters are `ours` and `theirs`, on one account."""

    @abstractmethod
    def count(self) -> int:
        """How many hosts exist, in all clusters, found without the provider."""

    @abstractmethod
    def refusing(self, kind: FaultKind) -> AbstractContextManager[object]:
        """Meanwhile, creation fails in the platform's own words for this kind of fault."""

    @abstractmethod
    def short_of_room(self) -> AbstractContextManager[object]:
        """Meanwhile, the nodeset's first node or slice could be created, but not its second too."""

    @abstractmethod
    def losing_replies(self) -> AbstractContextManager[object]:
        """Meanwhile, a request to create is carried out, but its reply does not arrive."""

    @abstractmethod
    def failing_listings(self) -> AbstractContextManager[object]:
        """Meanwhile, a listing fails: after its first page, if it has pages."""


def orders_for(provider: Provider[Any], count: int, jobs: tuple[int, ...] = ()) -> list[Order]:
    groups = provider.settings.groups[:count]
    return [Order(str(uuid.uuid4()), each.nodes, each.slice, jobs) for each in groups]


async def attempt(provider: Provider[Any], orders: Sequence[Order]) -> Created:
    """With a failure of the whole call given to each order, as the daemon does."""
    try:
        return await provider.create(provider.settings.groups[0].nodeset, orders)
    except ProviderError as error:
        return Created(faults={order.token: error.fault for order in orders})


async def create(provider: Provider[Any], orders: Sequence[Order]) -> Sequence[Instance]:
    created = await attempt(provider, orders)
    assert not created.faults
    assert sorted(each.node for each in created.instances) == _nodes(orders)
    return created.instances


async def listed(
    provider: Provider[Any], wanted: Callable[[Sequence[Instance]], object]
) -> Sequence[Instance]:
    """The first listing that is as wanted."""
    for pause in pauses(_PATIENCE, 0.05):
        await asyncio.sleep(pause)
        if wanted(listing := await provider.list()):
            return listing
    raise AssertionError(f"the listing stays {listing}")


def _nodes(orders: Sequence[Order]) -> list[str]:
    return sorted(node for order in orders for node in order.nodes)


def _ids(instances: Sequence[Instance]) -> list[tuple[str, str]]:
    return sorted((each.node, each.id) for each in instances)


def _kinds(faults: Sequence[Fault]) -> list[FaultKind]:
    return [fault.kind for fault in faults]


async def _running(provider: Provider[Any], made: Sequence[Instance]) -> Sequence[Instance]:
    return await listed(
        provider,
        lambda now: _ids(now) == _ids(made) and {i.status for i in now} == {Status.RUNNING},
    )


@pytest.mark.asyncio
class Conformance:
    # Narrow this to the faults that the platform can have.
    faults: ClassVar[Sequence[FaultKind]] = tuple(FaultKind)

    keeps_installation: ClassVar[bool] = True

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if metafunc.function.__name__.startswith("test_each_fault"):
            metafunc.parametrize("kind", self.faults)

    @pytest_asyncio.fixture
    async def connect(self, platform: Platform) -> AsyncIterator[Open]:
        opened = []

        def one(cluster: str = "ours") -> Provider[Any]:
            opened.append(platform.provider(cluster))
            return opened[-1]

        yield one
        for provider in opened:
            await provider.close()

    async def test_what_is_created_is_listed_on_however_many_pages_until_it_is_deleted(
        self, platform: Platform, connect: Open
    ) -> None:
        provider = connect()
        assert not await provider.list()
        orders = orders_for(provider, 5)
        made = [*await create(provider, orders[:3])]
        for order in orders[3:]:
            made += await create(provider, [order])
        restarted = connect()
        listing = await _running(restarted, made)
        assert platform.count() == len(made)
        assert {each.nodeset for each in listing} == set(provider.settings.nodesets)
        assert not any(each.held or each.preemption for each in listing)
        await restarted.delete([each for each in listing if each.node in orders[0].nodes])
        rest = await _running(provider, [e for e in made if e.node not in orders[0].nodes])
        await provider.delete(rest)
        await listed(provider, lambda now: not now)
        assert platform.count() == 0

    async def test_a_repeat_creates_nothing_even_after_a_restart_and_in_another_batch(
        self, platform: Platform, connect: Open
    ) -> None:
        orders = orders_for(connect(), 3)
        first = await create(connect(), orders[:2])
        assert _ids(await create(connect(), orders[:2])) == _ids(first)
        mixed = await create(connect(), orders[:0:-1])
        assert platform.count() == len({*_ids(first), *_ids(mixed)}) == len(_nodes(orders))

    async def test_a_lost_reply_is_transient_and_its_repeat_finds_the_same_instances(
        self, platform: Platform, connect: Open
    ) -> None:
        orders = orders_for(connect(), 3)
        with platform.losing_replies():
            lost = await attempt(connect(), orders[:2])
        assert {fault.kind for fault in lost.faults.values()} <= {FaultKind.TRANSIENT}
        assert platform.count() > 0
        made = [*await create(connect(), orders[1:]), *await create(connect(), orders[:1])]
        await _running(connect(), made)
        assert platform.count() == len(_nodes(orders))

    async def test_deleting_what_is_gone_succeeds_and_spares_no_other_in_the_batch(
        self, platform: Platform, connect: Open
    ) -> None:
        provider = connect()
        first, second = orders_for(provider, 2)
        gone, left = await create(provider, [first]), await create(provider, [second])
        await provider.delete(gone)
        await _running(provider, left)
        await provider.delete([*gone, *left])
        await listed(provider, lambda now: not now)
        assert platform.count() == 0

    async def test_a_late_deletion_does_not_reach_the_next_instance_of_that_node(
        self, platform: Platform, connect: Open
    ) -> None:
        provider = connect()
        old = await create(provider, orders_for(provider, 1))
        await provider.delete(old)
        await listed(provider, lambda now: not now)
        new = await create(provider, orders_for(provider, 1))
        if not provider.fixed_machines:  # There, the next instance is the same machine.
            await provider.delete(old)
        await _running(provider, new)
        assert platform.count() == len(new)

    async def test_another_clusters_instances_are_neither_listed_nor_touched(
        self, platform: Platform, connect: Open
    ) -> None:
        ours, theirs = connect(), connect("theirs")
        foreign = await create(theirs, orders_for(theirs, 1))
        own = await create(ours, orders_for(ours, 1))
        await _running(ours, own)
        await ours.delete([*own, *foreign])
        await listed(ours, lambda now: not now)
        await _running(theirs, foreign)
        assert platform.count() == len(foreign)

    async def test_an_instance_says_which_installation_made_it(self, connect: Open) -> None:
        usual = connect()
        first, second = (
            type(usual)(usual.name, usual.options, usual.settings.for_installation(id))
            for id in ("1" * 16, "2" * 16)
        )
        try:
            made = await create(first, orders_for(first, 1))
            # A fixed machine's label is in the store, which these two share.
            for provider in (first,) if first.fixed_machines else (first, second):
                labels = {each.installation for each in await _running(provider, made)}
                assert labels == ({"1" * 16} if self.keeps_installation else {""})
            await second.delete(made)  # as for `orphans --delete`
            await listed(first, lambda now: not now)
        finally:
            await first.close()
            await second.close()

    async def test_each_fault_has_its_kind_and_a_refusal_leaves_nothing(
        self, platform: Platform, connect: Open, kind: FaultKind
    ) -> None:
        provider = connect()
        orders = orders_for(provider, 2, jobs=(7,))
        with platform.refusing(kind):
            created = await attempt(provider, orders)
        assert _kinds([created.faults[order.token] for order in orders]) == [kind, kind]
        assert all(fault.message for fault in created.faults.values())
        assert kind is FaultKind.TRANSIENT or platform.count() == 0
        if created.faults[orders[0].token].passing:
            made = await create(provider, orders)
            assert platform.count() == len(made)

    async def test_a_job_gets_all_its_nodes_or_none(
        self, platform: Platform, connect: Open
    ) -> None:
        provider = connect()
        with platform.short_of_room():
            created = await attempt(provider, orders_for(provider, 2, jobs=(7,)))
        assert _kinds([*created.faults.values()]) == [FaultKind.NO_CAPACITY] * 2
        assert platform.count() == 0

    async def test_one_jobs_failure_does_not_fail_another_job(
        self, platform: Platform, connect: Open
    ) -> None:
        provider = connect()
        orders = [replace(each, jobs=(job,)) for job, each in enumerate(orders_for(provider, 2), 1)]
        with platform.short_of_room():
            created = await attempt(provider, orders)
        assert _kinds([*created.faults.values()]) == [FaultKind.NO_CAPACITY]
        served = [order for order in orders if order.token not in created.faults]
        assert sorted(each.node for each in created.instances) == _nodes(served)
        assert platform.count() == len(created.instances)

    async def test_a_listing_that_fails_raises_and_gives_no_part(
        self, platform: Platform, connect: Open
    ) -> None:
        provider = connect()
        for order in orders_for(provider, 3):
            await create(provider, [order])
        with platform.failing_listings(), pytest.raises((ProviderError, OSError)):
            await provider.list()

    async def test_a_stop_is_held_across_a_restart_or_else_is_refused(
        self, platform: Platform, connect: Open
    ) -> None:
        provider = connect()
        made = await _running(provider, await create(provider, orders_for(provider, 1)))
        for call in (Call.STOP, Call.SUSPEND):
            halt = getattr(provider, call.value)
            if call not in provider.calls:
                with pytest.raises(ProviderError) as refusal:
                    await halt(made)
                assert refusal.value.fault.kind is FaultKind.INVALID_REQUEST
                continue
            for _ in range(2):
                await halt(made)
                now = await listed(connect(), lambda now: now and now[0].status is Status.STOPPED)
                assert all(each.held and not each.preemption for each in now)
            for _ in range(2):
                await provider.start(made)
                assert not any(each.held for each in await _running(provider, made))
