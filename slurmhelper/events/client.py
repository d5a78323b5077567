"""aiomqtt's client, with two gaps closed. Its callbacks are the only place to do that."""

import asyncio
import contextlib
from typing import Any

import aiomqtt
from paho.mqtt import client as paho
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode


class Client(aiomqtt.Client):
    # The broker's reason for refusing a message, until the caller clears it. aiomqtt takes every
    # answer to a publish for a success.
    refusal: str | None = None

    def _on_publish(
        self,
        client: paho.Client,
        userdata: Any,
        mid: int,
        reason_code: ReasonCode,
        properties: Properties,
    ) -> None:
        if reason_code.is_failure:
            self.refusal = str(reason_code)
        super()._on_publish(client, userdata, mid, reason_code, properties)

    def _on_socket_register_write(self, client: paho.Client, userdata: Any, sock: Any) -> None:
        """Watch the socket from the loop's next turn on, unless it has been closed by then."""

        def write() -> None:
            try:
                client.loop_write()
            except Exception as error:
                with contextlib.suppress(asyncio.InvalidStateError):
                    self._disconnected.set_exception(error)

        def watch() -> None:
            if sock.fileno() >= 0:
                self._loop.add_writer(sock.fileno(), write)

        self._loop.call_soon_threadsafe(watch)
