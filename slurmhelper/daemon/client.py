"""Asking the daemon, for the commands and the lab."""

import json
import socket
from pathlib import Path
from typing import Any

from slurmhelper.errors import BadInput, Failure

_SILENCE = 30.0


class Unreachable(Failure):
    pass


def ask(path: Path, command: str, **fields: Any) -> dict[str, Any]:
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_SILENCE)
            connection.connect(str(path))
            connection.sendall(json.dumps({"command": command, **fields}).encode() + b"\n")
            with connection.makefile("rb") as lines:
                answer = next((line for line in lines if line.strip()), b"")
    except (FileNotFoundError, ConnectionRefusedError):
        raise Unreachable(f"the daemon is not running: nothing listens on {path}") from None
    except OSError as error:
        raise Unreachable(f"the daemon at {path} does not answer: {error}") from None
    if not answer.endswith(b"\n"):
        raise Unreachable("the daemon stopped before it had answered")
    reply: dict[str, Any] = json.loads(answer)
    if not reply.pop("ok"):
        raise (BadInput if reply["exit_status"] == 2 else Failure)(reply["error"])
    return reply
