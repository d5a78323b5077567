"""Finding other programs and running them with a deadline. There is never a shell."""

import asyncio
import contextlib
import os
import shutil
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Result:
    status: int
    stdout: str
    stderr: str

    @property
    def complaint(self) -> str:
        """The end of what the program said about its failure, on one line."""
        said = " ".join((self.stderr.strip() or self.stdout).split())[-500:]
        return said.encode(errors="replace").decode() or f"exit status {self.status}"


def find(name: str) -> Path | None:
    """Look on PATH, then in the sbin folders that an ordinary user's PATH leaves out."""
    folders = [os.environ.get("PATH", os.defpath), "/usr/local/sbin", "/usr/sbin"]
    found = shutil.which(name, path=os.pathsep.join(folders))
    return Path(found).absolute() if found else None


async def run(
    argv: Sequence[str],
    *,
    timeout: float,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
) -> Result:
    """Run to completion. At the deadline the process group is killed and TimeoutError raised."""
    process = await asyncio.create_subprocess_exec(
        *argv,
        stdin=asyncio.subprocess.PIPE if stdin else asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        env=env,
        start_new_session=True,
    )
    try:
        async with asyncio.timeout(timeout):
            stdout, stderr = await process.communicate(stdin or None)
    except BaseException:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        # A child that left the group can hold the pipes open, and wait() waits for those too.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(1):
                await process.wait()
        raise
    assert process.returncode is not None
    # surrogateescape lets bytes that are not UTF-8 go back to another program unchanged.
    return Result(
        process.returncode,
        stdout.decode(errors="surrogateescape"),
        stderr.decode(errors="surrogateescape"),
    )
