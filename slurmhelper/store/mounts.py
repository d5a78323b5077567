"""Which file system a path is on."""

import re
from dataclasses import dataclass
from pathlib import Path

MOUNTS = Path("/proc/mounts")
_LOCAL = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "tmpfs", "overlay"}


@dataclass(frozen=True)
class Mount:
    type: str
    options: frozenset[str]


def mount_of(path: Path, mounts: str) -> Mount:
    """`mounts` is the text of /proc/mounts, where a later line hides an earlier one."""
    found = Mount("", frozenset())
    for _, point, type, options, *_ in (line.split(" ") for line in mounts.split("\n") if line):
        if path.is_relative_to(re.sub(r"\\([0-7]{3})", lambda m: chr(int(m[1], 8)), point)):
            found = Mount(type, frozenset(options.split(",")))
    return found


def is_local(path: Path) -> bool:
    """Whether the path is known to be on a file system that only this host can reach."""
    try:
        return mount_of(path.resolve(), MOUNTS.read_text(errors="surrogateescape")).type in _LOCAL
    except OSError:
        return False
