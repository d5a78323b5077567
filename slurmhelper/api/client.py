"""Asking the daemon, for the commands and the lab."""

import contextlib
import json
import socket
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from slurmhelper.api.requests import Query, View
from slurmhelper.errors import BadInput, Failure
from slurmhelper.events.envelope import encode

_SILENCE = 30.0


class Unreachable(Failure):
    pass


class StandsBy(Unreachable):
    """Only a standby was reached."""


def socket_link(config: Path) -> Path:
    """Leads to the daemon's socket, for users who may not read that configuration file."""
    return config.with_name(f"{config.name}.sock")


@contextlib.contextmanager
def _request(path: Path, message: Mapping[str, object]) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_SILENCE)
        connection.connect(str(path))
        connection.sendall(encode(message).encode() + b"\n")
        yield connection


@contextlib.contextmanager
def keep_asking(path: Path, query: Query[Any]) -> Iterator[None]:
    """For a request that holds while its connection is open, and so never outlives its asker."""

    def discard_heartbeats() -> None:
        with contextlib.suppress(OSError):
            while connection.recv(4096):
                pass

    with _request(path, _message(query)) as connection:
        threading.Thread(target=discard_heartbeats, daemon=True).start()
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


def _message(query: Query[Any]) -> dict[str, object]:
    return {"command": query.command, **vars(query)}


def ask(path: Path, query: Query[View]) -> View:
    try:
        return TypeAdapter(query.view).validate_python(exchange(path, _message(query)))
    except ValidationError:
        raise Failure("the daemon's answer is that of another release: restart it") from None


def exchange(path: Path, message: Mapping[str, object]) -> dict[str, Any]:
    try:
        with _request(path, message) as connection, connection.makefile("rb") as lines:
            answer = next((line for line in lines if line.strip()), b"")
    except (FileNotFoundError, ConnectionRefusedError):
        raise Unreachable(f"the daemon is not running: nothing listens on {path}") from None
    except OSError as error:
        raise Unreachable(f"the daemon at {path} does not answer: {error}") from None
    if not answer.endswith(b"\n"):
        raise Unreachable("the daemon stopped before it had answered")
    reply: dict[str, Any] = json.loads(answer)
    if not reply.pop("ok"):
        kind = BadInput if reply["exit_status"] == 2 else Failure
        raise (StandsBy if reply.get("standby") else kind)(reply["error"])
    return reply
