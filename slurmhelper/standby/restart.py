"""Stepping down is starting again, in the same process. So nothing of a leader's memory is left,
no thread of its goes on, and nothing that belongs to a stop is done, such as lifting the gate."""

import os
import signal
import socket
import sys
from collections.abc import Callable
from typing import NoReturn

from slurmhelper import systemd
from slurmhelper.runtime.clock import SystemClock

_WHY, _HAD_STORE = "SLURMHELPER_RESTARTED", "SLURMHELPER_HAD_STORE"
_TICK = 0.5


def has_happened() -> bool:
    return _WHY in os.environ


def before() -> tuple[str | None, bool]:
    """Why this daemon has started again, if it has, and whether it had seen a store."""
    return os.environ.pop(_WHY, None), bool(os.environ.pop(_HAD_STORE, ""))


def restart(listener: socket.socket, why: str, *, had_store: bool) -> NoReturn:
    """The socket stays open, so hooks and commands wait in its queue."""
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    told = {_WHY: why, _HAD_STORE: "1" if had_store else "", **systemd.pass_on(listener)}
    os.execve(sys.executable, sys.orig_argv, os.environ | told)


def on_thaw(longer_than: float, react: Callable[[str], object]) -> None:
    """A signal's handler runs before any task goes on with what it was doing."""
    clock = SystemClock()
    last = clock.elapsed()

    def tick(*_: object) -> None:
        nonlocal last
        before, last = last, clock.elapsed()
        if last - before > longer_than:
            react(f"it was frozen for {last - before:.0f}s")

    signal.signal(signal.SIGALRM, tick)
    signal.siginterrupt(signal.SIGALRM, False)
    signal.setitimer(signal.ITIMER_REAL, _TICK, _TICK)
