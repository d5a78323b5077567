"""systemd's notification and socket activation protocols. Without systemd they do nothing."""

import contextlib
import os
import socket

_FIRST_PASSED_DESCRIPTOR = 3


def notify(**fields: object) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        message = "".join(f"{k}={' '.join(str(v).split())}\n" for k, v in fields.items())
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as out:
            out.setblocking(False)
            target = "\0" + address[1:] if address[0] == "@" else address
            out.sendto(message.encode(errors="replace"), target)


def watchdog_limit() -> float | None:
    microseconds = os.environ.get("WATCHDOG_USEC", "")
    return int(microseconds) / 1e6 if microseconds.isdecimal() else None


def journal_is_stderr() -> bool:
    with contextlib.suppress(OSError):
        stderr = os.fstat(2)
        return os.environ.get("JOURNAL_STREAM") == f"{stderr.st_dev}:{stderr.st_ino}"
    return False


def pass_on(listener: socket.socket) -> dict[str, str]:
    """To the program that replaces this one, with the variables that it returns."""
    os.dup2(listener.fileno(), _FIRST_PASSED_DESCRIPTOR)
    os.set_inheritable(_FIRST_PASSED_DESCRIPTOR, True)
    return {"LISTEN_PID": str(os.getpid()), "LISTEN_FDS": "1"}


def passed_socket() -> socket.socket | None:
    if os.environ.get("LISTEN_PID") != str(os.getpid()) or os.environ.get("LISTEN_FDS") == "0":
        return None
    os.set_inheritable(_FIRST_PASSED_DESCRIPTOR, False)
    return socket.socket(fileno=_FIRST_PASSED_DESCRIPTOR)
