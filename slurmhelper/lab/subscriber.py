"""An ordinary MQTT subscriber with a persistent session, which keeps what it receives."""

import contextlib
import json
import threading
import uuid
from dataclasses import dataclass
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

from slurmhelper.errors import Failure

_PATIENCE = 60.0


@dataclass(frozen=True)
class Message:
    topic: str
    payload: str
    retained: bool


class Subscriber:
    def __init__(self, port: int) -> None:
        self.messages: list[Message] = []
        self._events: dict[str, dict[str, Any]] = {}
        self._name = f"lab-{uuid.uuid4().hex[:12]}"
        self._synced = threading.Event()
        self._client = client = Client(CallbackAPIVersion.VERSION2, self._name, clean_session=False)
        client.on_message = lambda _client, _data, message: self._receive(message)
        client.reconnect_delay_set(1, 1)
        client.connect("127.0.0.1", port)
        client.subscribe([("#", 1)])
        client.loop_start()
        self.sync()

    def _receive(self, message: MQTTMessage) -> None:
        if message.topic.startswith("lab-"):
            if message.topic == self._name:
                self._synced.set()
            return
        self.messages.append(Message(message.topic, message.payload.decode(), message.retain))
        if "/events/" in message.topic:
            event = json.loads(message.payload)
            self._events.setdefault(event["id"], event)

    def events(self) -> list[dict[str, Any]]:
        """In the order of their first arrival, without repeats."""
        return list(self._events.values())

    def sync(self) -> None:
        """Return once everything that the broker has so far has arrived."""
        self._synced.clear()
        self._client.publish(self._name, qos=1)
        if not self._synced.wait(_PATIENCE):
            raise Failure("the lab's broker does not answer")

    def close(self) -> None:
        self._client.disconnect()
        # paho's thread clears its own attribute as it ends, which can be just before the join.
        with contextlib.suppress(AttributeError):
            self._client.loop_stop()
