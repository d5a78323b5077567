"""Connecting to the broker. Secrets are read at each attempt, so that they can be replaced."""

import logging
import socket
import ssl
from pathlib import Path
from urllib.parse import urlsplit

import aiomqtt

from slurmhelper.config.monitoring import Mqtt
from slurmhelper.events.client import Client

WINDOW = 20  # What mosquitto lets a client have in flight by default.
KEEPALIVE = 15
_UNSUPPORTED_PROTOCOL = 0x84
_PROTOCOLS = {"5": aiomqtt.ProtocolVersion.V5, "3.1.1": aiomqtt.ProtocolVersion.V311}


def client(options: Mqtt, identifier: str, will: aiomqtt.Will | None = None) -> Client:
    """Raises OSError, with the key's name, if a file cannot or must not be used."""
    if exposure := options.password_exposure:
        raise OSError(": ".join(exposure))
    url = urlsplit(options.url)
    quiet = logging.getLogger("slurmhelper.mqtt")
    quiet.setLevel(logging.CRITICAL)  # Its errors reach us as exceptions.
    return Client(
        url.hostname or "",
        url.port or (8883 if options.secure else 1883),
        identifier=identifier,
        username=options.username,
        password=_password(options.password_file) if options.password_file else None,
        will=will,
        tls_context=_tls(options) if options.secure else None,
        protocol=_PROTOCOLS[options.protocol],
        keepalive=KEEPALIVE,
        timeout=15,
        logger=quiet,
        max_inflight_messages=WINDOW,
        socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
    )


def explain(error: Exception, options: Mqtt) -> str:
    # Under TLS 1.3 a broker refuses a client's certificate after the handshake, and all that
    # reaches us is that no answer comes.
    if options.secure and isinstance(error.__context__, TimeoutError):
        return f"{error}; does the broker want a client certificate, or another one?"
    if isinstance(error, aiomqtt.MqttCodeError) and error.rc == _UNSUPPORTED_PROTOCOL:
        return f"{error}; for a broker without MQTT 5, set mqtt.protocol to 3.1.1"
    return str(error)


def _password(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.readline(4096).rstrip("\n")
    except (OSError, UnicodeDecodeError) as error:
        why = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise OSError(f"cannot read mqtt.password_file {path}: {why}") from None


def _tls(options: Mqtt) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=options.ca_file)
    except OSError as error:
        raise OSError(f"cannot use mqtt.ca_file {options.ca_file}: {error.strerror}") from None
    if options.cert_file:
        try:
            # Without a password, OpenSSL would ask the terminal about an encrypted key.
            context.load_cert_chain(options.cert_file, options.key_file, password="")
        except OSError as error:
            key = f" with mqtt.key_file {options.key_file}" if options.key_file else ""
            raise OSError(
                f"cannot use mqtt.cert_file {options.cert_file}{key}: {error.strerror}"
            ) from None
    return context
