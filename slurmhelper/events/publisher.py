"""Delivers stored events to the broker, in order and at least once, and the retained state."""

import asyncio
import contextlib
import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

import aiomqtt
import structlog

from slurmhelper.config.monitoring import Mqtt
from slurmhelper.events import connection
from slurmhelper.events.client import Client
from slurmhelper.events.envelope import cloud_event, published
from slurmhelper.model.events import NodeEntry, StoredEvent
from slurmhelper.timing import wait_for_event

log = structlog.get_logger()

_BATCH = 1000
# Packets that are written in one go. On a busy machine, each can cost us the processor for a while.
_BURST = 4
_MAX_BACKOFF = 5.0
_UNNOTICED = 2 * connection.KEEPALIVE + 5  # A broker can have been dead for this long.
_LAST_DELIVERIES = 2.0  # seconds, at a stop. The rest stays stored.
_MOST_DOUBTED = 200  # events

Message = tuple[str, str, bool]  # topic, payload, retain


class Outbox(Protocol):
    store_id: str

    async def undelivered(self, limit: int) -> Sequence[StoredEvent]: ...

    async def mark_delivered(self, sequence: int) -> None: ...

    async def rewind(self, count: int) -> None: ...


class Backlog:
    """What is still to be said, as messages. It is separate from the connection that says it."""

    def __init__(
        self,
        cluster: str,
        store_id: str,
        entry: Callable[[str], NodeEntry | None],
        topic_prefix: str = "slurmhelper",
    ) -> None:
        self.prefix = f"{topic_prefix}/{cluster}"
        self.stale: dict[str, None] = {}  # nodes whose retained state is behind, oldest first
        self._cluster = cluster
        self._store_id = store_id
        self._entry = entry

    def events(self, batch: Iterable[StoredEvent]) -> Iterator[Message]:
        for stored in batch:
            event = stored.event
            payload = published(cloud_event(stored, self._cluster, self._store_id))
            yield f"{self.prefix}/events/{event.topic}", payload, False
            # The stored event is what remembers, across a restart, that a topic must be cleared.
            if event.type == "node.transition" and event.data["to"] is None:
                yield self._state(event.subject)

    def states(self, limit: int) -> list[Message]:
        nodes = [node for node, _ in zip(self.stale, range(limit), strict=False)]
        for node in nodes:
            del self.stale[node]
        return [self._state(node) for node in nodes]

    def _state(self, node: str) -> Message:
        entry = self._entry(node)
        return f"{self.prefix}/state/{node}", published(entry) if entry else "", True


class Publisher:
    def __init__(
        self,
        options: Mqtt,
        cluster: str,
        outbox: Outbox,
        entry: Callable[[str], NodeEntry | None],
        all_nodes: Callable[[], Iterable[str]],
        may_connect: Callable[[], bool] = lambda: True,
    ) -> None:
        self._may_connect = may_connect
        self.connected = False
        self.problem: str | None = None
        self._options = options
        self._cluster = cluster
        self._outbox = outbox
        self._all_nodes = all_nodes
        self._backlog = Backlog(cluster, outbox.store_id, entry, options.topic_prefix)
        self._work = asyncio.Event()
        self._stopping = False
        self._give_up_at = math.inf
        self._pace = _Pace(options.max_rate)
        self._refusals: dict[str, str] = {}  # by the kind of topic
        self._latest: deque[tuple[float, int]] = deque(maxlen=_MOST_DOUBTED)  # when, and sequence

    def notify(self, changed_nodes: Iterable[str] = ()) -> None:
        self._backlog.stale.update(dict.fromkeys(changed_nodes))
        self._work.set()

    def stop(self) -> None:
        """Have `run` deliver what is stored, say `offline`, and return."""
        self._stopping, self._give_up_at = True, time.monotonic() + _LAST_DELIVERIES
        self._work.set()

    async def run(self) -> None:
        backoff = 0.1
        while not self._stopping:
            if not self._may_connect():  # The broker would drop a successor's connection for ours.
                await asyncio.sleep(0.1)
                continue
            try:
                async with self._client() as client:
                    self.connected, self.problem, backoff = True, None, 0.1
                    self._refusals.clear()
                    log.info("connected to the broker", url=self._options.url)
                    await self._serve(client)
            except (aiomqtt.MqttError, OSError) as error:
                problem = connection.explain(error, self._options)
                if self.problem is None:
                    log.warning("the broker is away; events are kept", error=problem)
                self.connected, self.problem = False, problem
                await self._doubt_the_latest()
            finally:
                self.connected = False
            if not self._stopping:
                await asyncio.sleep(backoff)
                backoff = min(backoff * 1.5, _MAX_BACKOFF)

    def _client(self) -> Client:
        will = aiomqtt.Will(f"{self._backlog.prefix}/status", "offline", qos=1, retain=True)
        # A fixed id makes the broker end an old connection, and send its will, before ours.
        return connection.client(self._options, f"slurmhelper-{self._cluster}", will)

    async def _serve(self, client: Client) -> None:
        tasks = [asyncio.create_task(each) for each in (self._drain(client), _until_lost(client))]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            await _cancel(tasks)

    async def _doubt_the_latest(self) -> None:
        """A broker that has crashed may not have passed on what it acknowledged last."""
        since = time.monotonic() - _UNNOTICED
        doubtful = [sequence for at, sequence in self._latest if at > since]
        self._latest.clear()
        if doubtful:
            await self._outbox.mark_delivered(min(doubtful) - 1)

    async def _drain(self, client: Client) -> None:
        backlog, status = self._backlog, f"{self._backlog.prefix}/status"
        await self._send(client, "status", [(status, "online", True)])
        await self._outbox.rewind(self._options.replay)
        # The broker may have lost its retained messages.
        backlog.stale.update(dict.fromkeys(self._all_nodes()))
        while True:
            self._work.clear()
            # After a refusal, one message finds out whether the broker has changed its mind.
            size = min(self._options.max_rate, _BATCH)
            batch = await self._outbox.undelivered(1 if "events" in self._refusals else size)
            if batch and await self._send(client, "events", backlog.events(batch)):
                await self._outbox.mark_delivered(batch[-1].sequence)
                self._latest.extend((time.monotonic(), each.sequence) for each in batch)
            if len(batch) < size or "events" in self._refusals:
                await self._send_states(client, 1 if "state" in self._refusals else size)
            if "status" in self._refusals:
                await self._send(client, "status", [(status, "online", True)])
            waiting = {"events": batch, "state": backlog.stale}
            more = any(left for kind, left in waiting.items() if kind not in self._refusals)
            if more and time.monotonic() < self._give_up_at:
                continue
            if self._stopping:
                await self._send(client, "status", [(status, "offline", True)])
                return
            await wait_for_event(self._work, _MAX_BACKOFF if self._refusals else None)

    async def _send_states(self, client: Client, limit: int) -> None:
        messages = self._backlog.states(limit)
        if messages and not await self._send(client, "state", messages):
            self._backlog.stale.update({topic.rpartition("/")[2]: None for topic, *_ in messages})

    async def _send(self, client: Client, kind: str, messages: Iterable[Message]) -> bool:
        """Returns whether the broker has taken them all. `kind` is their topics' level."""
        client.refusal = None
        await _publish(client, messages, self._pace)
        self._refusals.pop(kind, None)
        if client.refusal:
            self._refusals[kind] = f"{self._backlog.prefix}/{kind} ({client.refusal})"
        refused = ", ".join(sorted(self._refusals.values()))
        problem = f"it refuses our messages on {refused}: see its ACL" if refused else None
        if problem and not self.problem:
            log.warning("the broker refuses messages; they are kept", error=problem)
        self.problem = problem
        return kind not in self._refusals


class _Pace:
    """Lets a second's worth of messages go at once, and then so many a second."""

    def __init__(self, rate: int) -> None:
        self._interval = 1 / rate
        self._next = 0.0

    async def wait(self) -> None:
        now = time.monotonic()
        self._next = max(self._next, now - 1) + self._interval
        if self._next > now:
            await asyncio.sleep(self._next - now)


async def _until_lost(client: Client) -> None:
    """We subscribe to nothing, so this only raises when the connection ends."""
    async for _ in client.messages:
        pass


async def _publish(client: Client, messages: Iterable[Message], pace: _Pace) -> None:
    """Publish through a sliding window. Tasks start in the order made, so the order holds."""
    window: deque[asyncio.Task[None]] = deque()
    try:
        for count, (topic, payload, retain) in enumerate(messages, 1):
            if len(window) == connection.WINDOW:
                await window.popleft()
            await pace.wait()
            if client.refusal:
                break
            window.append(asyncio.create_task(client.publish(topic, payload, 1, retain)))
            if count % _BURST == 0:
                await asyncio.sleep(0)
        while window:
            await window.popleft()
    finally:
        await _cancel(window)


async def _cancel(tasks: Iterable[asyncio.Task[None]]) -> None:
    pending = list(tasks)
    for task in pending:
        task.cancel()
    with contextlib.suppress(aiomqtt.MqttError):
        await asyncio.gather(*pending, return_exceptions=True)
