"""Runs one program, detached, and on SIGTERM kills everything that the program ever started.

It is to a slurmd what the machine would be: deleting the instance takes its jobs along. Run as a
script, with a folder and the number of a descriptor that holds the folder's lock.
"""

import contextlib
import ctypes
import json
import os
import signal
import sys
import time
from typing import Any

_PR_SET_CHILD_SUBREAPER = 36
_SIGNALS = {signal.SIGTERM, signal.SIGCHLD}


def _children() -> list[int]:
    me = os.getpid()
    with contextlib.suppress(FileNotFoundError), open(f"/proc/{me}/task/{me}/children") as file:
        return [int(pid) for pid in file.read().split()]
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{name}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == me:
                found.append(int(name))
    return found


def _kill_descendants() -> None:
    """Each death hands us the orphans, so this ends with the whole tree."""
    with contextlib.suppress(ChildProcessError):
        while True:
            children = _children()
            for pid in children:
                os.kill(pid, signal.SIGKILL)
            for pid in children:
                os.waitpid(pid, 0)
            os.waitpid(-1, os.WNOHANG)


def _terminated(timeout: float, owner: int | None) -> bool:
    received = signal.sigtimedwait(_SIGNALS, min(timeout, 1) if owner else timeout)
    orphaned = owner is not None and not os.path.exists(f"/proc/{owner}")
    return orphaned or (received is not None and received.si_signo == signal.SIGTERM)


def _keep(folder: str, spec: dict[str, Any]) -> None:
    owner = spec["owner"]
    while (left := spec["not_before"] - time.time()) > 0:
        if _terminated(min(left, 3600), owner):
            return
    defaults = (signal.SIGPIPE, signal.SIGINT, signal.SIGHUP)
    child = os.posix_spawn(
        spec["argv"][0], spec["argv"], os.environ, setsigmask=(), setsigdef=defaults
    )
    with open(f"{folder}/child", "w") as file:
        file.write(str(child))
    with contextlib.suppress(ChildProcessError):
        while not _terminated(3600, owner):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == child:
                    os.rename(f"{folder}/child", f"{folder}/ended")
                    if not spec["linger"]:
                        return


def main(folder: str, lock: int) -> None:
    os.set_inheritable(lock, False)
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    with open(f"{folder}/run.json") as file:
        spec = json.load(file)
    for held in spec["held"]:
        os.set_inheritable(held, False)
    if pid := os.fork():
        os.write(lock, str(pid).encode())
        os._exit(0)
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        _keep(folder, spec)
    finally:
        _kill_descendants()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
