"""A program under a keeper. A lock shows that the keeper lives, so a process id is never stale."""

import contextlib
import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from slurmhelper.timing import pauses

_KEEPER = Path(__file__).with_name("keeper.py")


@dataclass(frozen=True)
class Kept:
    folder: Path

    def start(
        self,
        argv: Sequence[str | Path],
        log: Path,
        env: Mapping[str, str],
        *,
        not_before: float = 0,
        linger: bool = False,
        owner: int | None = None,
        held: Sequence[int] = (),
    ) -> None:
        """With `linger`, what the program leaves behind lives on until `stop`. The keeper stops
        by itself when the process `owner` ends, and holds the descriptors `held` open."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / "lock").open("ab") as lock, log.open("ab") as output:
            fcntl.flock(lock, fcntl.LOCK_EX)
            lock.truncate(0)
            for name in ("child", "ended"):
                (self.folder / name).unlink(missing_ok=True)
            spec = {"argv": list(map(str, argv)), "not_before": not_before, "linger": linger}
            (self.folder / "run.json").write_text(json.dumps(spec | {"owner": owner, "held": held}))
            subprocess.run(
                [sys.executable, "-IS", _KEEPER, self.folder, str(lock.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=env,
                cwd="/",
                pass_fds=[lock.fileno(), *held],
                start_new_session=True,
                check=True,
            )

    @property
    def alive(self) -> bool:
        try:
            with (self.folder / "lock").open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    @property
    def child(self) -> int | None:
        """The program's process id, while it runs."""
        return self._pid("child")

    @property
    def ended(self) -> bool:
        return (self.folder / "ended").exists() or not self.alive

    def terminate(self) -> None:
        if pid := self._pid("lock"):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)

    def _pid(self, name: str) -> int | None:
        try:
            text = (self.folder / name).read_text()
        except FileNotFoundError:
            return None
        return int(text) if text and self.alive else None


def stop(programs: Iterable[Kept], timeout: float = 60) -> None:
    """Return once they and all their descendants are gone."""
    left = list(programs)
    for pause in pauses(timeout, 0.02):
        time.sleep(pause)
        if not (left := [each for each in left if each.alive]):
            return
        for each in left:
            each.terminate()
    raise TimeoutError(f"the processes of {left[0].folder} do not end")
