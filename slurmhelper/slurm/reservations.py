"""Slurm's reservations. Only administrators can write their fields."""

import math
import re

from slurmhelper import hostlist
from slurmhelper.model.nodes import Reservation


def parse_reservations(text: str) -> dict[str, Reservation]:
    found = {}
    for line in text.splitlines():
        if head := re.match(r"ReservationName=(.*?) StartTime=(\S+) EndTime=(\S+) ", line):
            # Reversed, so that a field wins over a look-alike in the comment after it.
            fields = dict(reversed(re.findall(r" (\w+)=(\S*)", line[head.end() :])))
            nodes = fields.get("Nodes", "").replace("(null)", "")
            found[head[1]] = Reservation(
                _moment(head[2]),
                _moment(head[3]),
                frozenset(hostlist.expand(nodes)),
                frozenset(fields.get("Flags", "").split(",")),
                fields.get("PartitionName", "").replace("(null)", ""),
            )
    return found


def _moment(text: str) -> float:
    """Slurm has a word for a time that never comes."""
    return int(text) if text.isdecimal() else math.inf
