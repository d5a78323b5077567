"""The control socket: one line of JSON in, one line of JSON out.

While a request takes long, a blank line goes out every second to show that the daemon lives.
"""

import asyncio
import contextlib
import json
import os
import socket
import struct
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import structlog
from pydantic import TypeAdapter, ValidationError

from slurmhelper.api.access import Access, Peer
from slurmhelper.api.client import StandsBy
from slurmhelper.api.requests import Query
from slurmhelper.chunks import chunks
from slurmhelper.errors import BadInput, Failure
from slurmhelper.events.envelope import encode, published
from slurmhelper.runtime.pacing import paced

log = structlog.get_logger()

MAX_MESSAGE = 1024 * 1024
_PATIENCE = 10.0
_SLICE = 1000
_CONNECTIONS_PER_USER = 16  # Anyone may ask for the status, but may not crowd out the hooks.


Handlers = Mapping[type[Query[Any]], Callable[[Any], Awaitable[object]]]


def listen(path: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_socket():
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(str(path)) == 0:
                    raise Failure(f"another program already listens on {path}")
            path.unlink()
        listener.bind(str(path))
        os.chmod(path, 0o666)  # Peer credentials decide who may change anything.
    except OSError as error:
        listener.close()
        raise Failure(f"cannot listen on {path}: {error.strerror}") from None
    return listener


def point(link: Path, target: Path) -> None:
    (draft := link.with_name(f".{target.name}")).unlink(missing_ok=True)
    draft.symlink_to(target)
    draft.replace(link)


class Control:
    def __init__(
        self, handlers: Handlers, access: Access, refuse: Callable[[], object] = lambda: None
    ) -> None:
        """`refuse` can raise its own Failure for a command that has no handler."""
        self._refuse = refuse
        self._handlers = handlers
        self._queries = {each.command: each for each in handlers}
        self._parser = {each: TypeAdapter(each) for each in handlers}
        self._access = access
        self._connections: Counter[int] = Counter()

    async def run(self, listener: socket.socket) -> None:
        # The path stays: under socket activation it is systemd's.
        options: dict[str, Any] = {"cleanup_socket": False} if sys.version_info >= (3, 13) else {}
        server = await asyncio.start_unix_server(
            self._converse, sock=listener, limit=MAX_MESSAGE, backlog=4096, **options
        )
        try:
            await asyncio.Event().wait()
        finally:
            server.close()

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        raw = writer.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        peer = Peer(*struct.unpack("iII", raw))
        self._connections[peer.uid] += 1
        try:
            reply = await self._answer(peer, reader, writer)
            async for piece in paced(_pieces(reply)):
                if writer.is_closing():  # asyncio would log each further write.
                    return
                writer.write(piece.encode())
            writer.write(b"\n")
            async with asyncio.timeout(_PATIENCE):
                await writer.drain()
        except (OSError, asyncio.CancelledError):
            pass  # A power hook does not wait for its answer.
        finally:
            self._connections[peer.uid] -= 1
            writer.close()
            # Or asyncio logs the broken pipe of a hook that has hung up, when it collects it.
            with contextlib.suppress(OSError, asyncio.CancelledError):
                async with asyncio.timeout(1):
                    await writer.wait_closed()

    async def _answer(
        self, peer: Peer, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> Mapping[str, object]:
        try:
            crowded = self._connections[peer.uid] > _CONNECTIONS_PER_USER
            if crowded and not await self._access.allows(peer):
                raise Failure("too many connections from this user")
            message = await _receive(reader)
            command = message.pop("command", None)
            kind = self._queries.get(command) if isinstance(command, str) else None
            if not kind:
                self._refuse()
                raise BadInput(f"expected a command: one of {', '.join(self._queries)}")
            if kind.privileged and not await self._access.allows(peer):
                log.warning("refused a request", command=command, uid=peer.uid)
                raise Failure(self._access.refusal)
            query = self._parser[kind].validate_python(message)
            answer = self._access.answer(peer, self._handlers[kind], query)
            return {"ok": True, **vars(await _with_heartbeat(answer, writer))}
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            return {"ok": False, "error": f"{where}: {first['msg']}", "exit_status": 2}
        except StandsBy as error:
            return {"ok": False, "error": str(error), "exit_status": 1, "standby": True}
        except Failure as error:
            return {"ok": False, "error": str(error), "exit_status": error.exit_status}
        except OSError:
            raise
        except Exception:
            log.exception("a request failed")
            return {"ok": False, "error": "an internal error: see the log", "exit_status": 1}


def _pieces(reply: Mapping[str, object]) -> Iterator[str]:
    """Its JSON, with long values in slices: one `dumps` of a large cluster would stall the loop."""
    for index, (key, value) in enumerate(reply.items()):
        yield f"{',' if index else '{'}{encode(key)}:"
        if not isinstance(value, list | dict) or not value:
            yield published(value)
            continue
        listed = isinstance(value, list)
        items: list[Any] = value if isinstance(value, list) else list(value.items())
        for number, part in enumerate(chunks(items, _SLICE)):
            text = published(part if listed else dict(part))
            yield ("," if number else text[0]) + text[1:-1]
        yield "]" if listed else "}"
    yield "}"


async def _receive(reader: asyncio.StreamReader) -> dict[str, Any]:
    try:
        async with asyncio.timeout(_PATIENCE):
            line = await reader.readline()
    except TimeoutError:
        raise BadInput(f"expected a line within {_PATIENCE:g}s") from None
    except ValueError:
        # Closing with unread input would reset the connection, and lose our answer.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(1):
                while (rest := await reader.read(MAX_MESSAGE)) and b"\n" not in rest:
                    pass
        raise BadInput(f"the message is larger than the limit of {MAX_MESSAGE} bytes") from None
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict):
        raise BadInput("expected a JSON object on one line")
    return message


async def _with_heartbeat(work: Awaitable[object], writer: asyncio.StreamWriter) -> object:
    task = asyncio.ensure_future(work)
    try:
        while not (await asyncio.wait([task], timeout=1))[0]:
            writer.write(b"\n")
            await writer.drain()  # This raises once the other end is gone.
        return task.result()
    finally:
        task.cancel()
