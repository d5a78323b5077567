"""The publisher, against a mosquitto whose limits are the defaults."""

import asyncio
import contextlib
import json
import os
import pwd
import signal
import socket
import threading
import time

import pytest
from paho.mqtt.client import CallbackAPIVersion, Client

from slurmhelper.config.monitoring import Mqtt
from slurmhelper.events import connection
from slurmhelper.events.publisher import Publisher
from slurmhelper.model.events import StoredEvent, cluster_event
from tests.harness.programs import listens, program
from tests.harness.waiting import until

pytestmark = [pytest.mark.tools, pytest.mark.long]


class Outbox:
    store_id = "store"

    def __init__(self, count):
        event = cluster_event("paused", "c", 1, "")
        self.events = [StoredEvent(number, event, "writer") for number in range(1, count + 1)]
        self.delivered = 0

    async def undelivered(self, limit):
        return self.events[self.delivered : self.delivered + limit]

    async def mark_delivered(self, sequence):
        self.delivered = sequence

    async def rewind(self, count):
        self.delivered = max(self.delivered - count, 0)


class Broker:
    def __init__(self, folder, background):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.options = Mqtt(url=f"mqtt://127.0.0.1:{self.port}")
        self.acl, self._conf, self._background = folder / "acl", folder / "conf", background
        self.acl.write_text("topic readwrite #\n")
        self._conf.write_text(
            f"listener {self.port} 127.0.0.1\nuser {pwd.getpwuid(os.getuid()).pw_name}\n"
            f"allow_anonymous true\nacl_file {self.acl}\n"
        )
        self.start()

    def start(self):
        self.process = self._background(program("mosquitto"), "-c", self._conf)
        until(lambda: listens(self.port), "the broker")

    def kill(self):
        self.process.kill()
        self.process.wait()

    @contextlib.contextmanager
    def subscriber(self, awake=None):
        """Yields the sequences as they arrive. It reads none until the event `awake` is set."""
        got, subscribed = [], []

        def receive(_client, _data, message):
            if awake:
                awake.wait(120)
            got.append(int(json.loads(message.payload)["sequence"]))

        client = Client(CallbackAPIVersion.VERSION2)
        client.on_message, client.on_subscribe = receive, lambda *_: subscribed.append(True)
        client.connect("127.0.0.1", self.port)
        client.subscribe("slurmhelper/c/events/#", 1)
        client.loop_start()
        try:
            until(lambda: subscribed, "the subscription")
            yield got
        finally:
            client.disconnect()
            with contextlib.suppress(AttributeError):  # paho's thread has just ended.
                client.loop_stop()


@pytest.fixture
def broker(tmp_path, background):
    return Broker(tmp_path, background)


@contextlib.asynccontextmanager
async def publishing(options, outbox):
    publisher = Publisher(options, "c", outbox, lambda _: None, lambda: ["cpu-0"])
    task = asyncio.create_task(publisher.run())
    try:
        yield publisher
    finally:
        publisher.stop()
        await task


async def eventually(condition, what):
    return await asyncio.to_thread(until, condition, what)


async def test_a_backlog_takes_seconds_to_fill_the_queue_of_a_stalled_subscriber(broker):
    outbox, awake, began = Outbox(1000), threading.Event(), time.monotonic()
    with broker.subscriber(awake) as got:
        async with publishing(broker.options, outbox):
            await eventually(lambda: outbox.delivered == 1000, "the acknowledgements")
            stalled = time.monotonic() - began
            awake.set()
            await eventually(lambda: 1000 in got, "the last event")
    assert got == list(range(1, 1001))
    assert stalled > 2.9  # Only a lower bound, which no slow machine can miss.


@pytest.mark.parametrize("denied", ["#", "events/#"])
async def test_events_that_the_acl_denies_are_reported_and_kept(broker, denied):
    broker.acl.write_text(f"topic readwrite #\ntopic deny slurmhelper/c/{denied}\n")
    broker.kill(), broker.start()
    outbox = Outbox(30)
    with broker.subscriber() as got:
        async with publishing(broker.options, outbox) as publisher:
            said = "slurmhelper/c/events (Not authorized)"
            await eventually(lambda: said in (publisher.problem or ""), "the refusal")
            assert outbox.delivered == 0
            broker.acl.write_text("topic readwrite #\n")
            broker.process.send_signal(signal.SIGHUP)
            await eventually(lambda: 30 in got and not publisher.problem, "the events")
    assert got == list(range(1, 31))


async def test_a_denied_state_topic_is_reported_and_holds_up_no_event(broker):
    broker.acl.write_text("topic readwrite #\ntopic deny slurmhelper/c/state/#\n")
    broker.kill(), broker.start()
    outbox = Outbox(300)
    async with publishing(broker.options, outbox) as publisher:
        await eventually(lambda: outbox.delivered == 300 and publisher.problem, "both")
        assert "slurmhelper/c/state (Not authorized)" in publisher.problem


async def test_what_a_broker_took_just_before_it_crashed_is_sent_again(broker):
    outbox = Outbox(5)
    async with publishing(broker.options, outbox) as publisher:
        await eventually(lambda: outbox.delivered == 5, "the acknowledgements")
        broker.kill()
        await eventually(lambda: publisher.problem and outbox.delivered == 0, "the doubt")
        broker.start()
        with broker.subscriber() as got:  # The event loop has not run since the start.
            await eventually(lambda: got == [1, 2, 3, 4, 5], "the events")


async def test_the_older_protocol_can_be_chosen(broker):
    outbox = Outbox(5)
    async with publishing(Mqtt(url=broker.options.url, protocol="3.1.1"), outbox):
        await eventually(lambda: outbox.delivered == 5, "the acknowledgements")


async def test_a_connection_that_ends_just_as_we_write_leaves_no_error_in_the_event_loop(broker):
    errors = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))
    async with connection.client(broker.options, "test") as client:
        await client.publish("topic", qos=1)
        broker.kill()
        await asyncio.sleep(0)  # In this turn, the loop reads the end after we have published.
        with pytest.raises(connection.aiomqtt.MqttError):
            await client.publish("topic", qos=1, timeout=0.1)
    assert errors == []
