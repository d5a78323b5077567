"""Who asks the metrics port, and which metrics are for administrators only."""

import hmac
import os
import sys
from collections.abc import Collection
from ipaddress import ip_address
from pathlib import Path

from prometheus_client.core import Metric

Address = tuple[str, int]

# They tell only what every user is told: that a budget is nearly or wholly used up.
_ALARMS = ("slurmhelper_budget_stage",)
_ESTABLISHED = "01"


def is_public(family: Metric, private: Collection[str]) -> bool:
    """`private` is Slurm's PrivateData."""
    if ("cost" in family.name or "budget" in family.name) and family.name not in _ALARMS:
        return False
    return "nodes" not in private or not any("nodeset" in each.labels for each in family.samples)


def has_token(authorization: str, token_file: Path | None) -> bool:
    """The file is read each time, so that a new token needs no restart."""
    try:
        token = token_file.read_bytes().strip() if token_file else b""
    except OSError:
        return False
    scheme, _, given = authorization.partition(" ")
    matches = hmac.compare_digest(given.strip().encode("latin-1"), token)
    return bool(token) and scheme.lower() == "bearer" and matches


def is_local_administrator(client: Address, server: Address) -> bool:
    """Whether root or the daemon's user holds the other end, by the kernel's table of sockets."""
    if not ip_address(client[0]).is_loopback:
        return False
    wanted = [_as_listed(client), _as_listed(server), _ESTABLISHED]
    try:
        with open(f"/proc/self/net/tcp{'6' * (':' in client[0])}") as table:
            rows = (line.split() for line in table)
            return any(row[1:4] == wanted and int(row[7]) in (0, os.getuid()) for row in rows)
    except OSError:
        return False


def _as_listed(address: Address) -> str:
    packed = ip_address(address[0]).packed
    words = (int.from_bytes(packed[i : i + 4], sys.byteorder) for i in range(0, len(packed), 4))
    return f"{''.join(f'{word:08X}' for word in words)}:{address[1]:04X}"
