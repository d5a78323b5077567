"""The installation label of `provider test`'s instances, and whether their test still runs.

To the daemon such an instance is someone else's while its test runs, and a leak of its own after.
"""

import contextlib
import socket
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from slurmhelper.config.settings import Settings
from slurmhelper.errors import Failure
from slurmhelper.model.instance import Instance

_PREFIX = "test-"


def of(settings: Settings, nodeset: str) -> str:
    """The same for each test of this nodeset from this host, whichever user runs it."""
    where = f"{socket.gethostname()} {settings.socket_path} {settings.cluster} {nodeset}"
    return f"{_PREFIX}{zlib.crc32(where.encode(errors='replace')):08x}"


def _address(label: str) -> str:
    return f"\0slurmhelper-{label}"  # The kernel frees such a name when its process ends.


@contextlib.contextmanager
def held(settings: Settings, nodeset: str) -> Iterator[None]:
    """For the length of a test. A second one would take the first one's instance for a leak."""
    with socket.socket(socket.AF_UNIX) as lock:
        try:
            lock.bind(_address(of(settings, nodeset)))
        except OSError:
            raise Failure(f"another test of {nodeset} is under way") from None
        lock.listen()
        yield


def _has_ended(label: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(_address(label))
        except OSError as error:  # Any other error is a full queue.
            return isinstance(error, ConnectionRefusedError)
    return False


def claim_abandoned(listed: Sequence[Instance], settings: Settings) -> Sequence[Instance]:
    """Returns the listing, with what a killed test has left shown as this installation's."""
    labels = {each.installation for each in listed if each.installation.startswith(_PREFIX)}
    if not labels:
        return listed
    ended = set(filter(_has_ended, labels & {of(settings, name) for name in settings.nodesets}))
    ours = settings.installation
    return [replace(e, installation=ours) if e.installation in ended else e for e in listed]
