"""A closer look at a few nodes. Slurm itself takes minutes to notice that a slurmd is gone."""

import asyncio
import itertools
import re
from collections.abc import Collection, Mapping

from slurmhelper.model.nodes import Inspection, node_view

_PATIENCE = 3.0
_AT_ONCE = 256  # Any others wait for Slurm's own verdict.


def node_fields(shown: str, nodes: Collection[str]) -> dict[str, dict[str, str]]:
    """`shown` is what `scontrol --oneliner show node` says of them."""
    found: dict[str, dict[str, str]] = {}
    for line in shown.splitlines():
        # Reversed, so that a field wins over a look-alike in the reason or comment after it.
        fields = dict(reversed(re.findall(r"(?:^| )(\w+)=(\S*)", line)))
        if fields.get("NodeName") in nodes and "NodeAddr" in fields:
            found.setdefault(fields["NodeName"], fields)
    return found


def moment(fields: Mapping[str, str], key: str) -> int:
    """0 if there is none."""
    return int(text) if (text := fields.get(key, "")).isdecimal() else 0


async def inspect(found: Mapping[str, Mapping[str, str]], usual_port: str) -> dict[str, Inspection]:
    ports = ((each["NodeAddr"], each.get("Port", usual_port)) for each in found.values())
    answers = await asyncio.gather(*itertools.starmap(listens, itertools.islice(ports, _AT_ONCE)))
    return {
        node: Inspection(
            answered,
            moment(fields, "BootTime") > moment(fields, "LastBusyTime") > 0,
            fields.get("NextState", "").startswith("DOWN"),
            node_view(fields.get("State", ""), ""),
            address=fields["NodeAddr"],
            instance_id=fields.get("InstanceId", "").replace("(null)", ""),
        )
        for (node, fields), answered in zip(
            found.items(), itertools.chain(answers, itertools.repeat(True)), strict=False
        )
    }


async def listens(address: str, port: str) -> bool:
    try:
        async with asyncio.timeout(_PATIENCE):
            _, writer = await asyncio.open_connection(address, port)
    except (OSError, UnicodeError):
        return False
    writer.close()
    return True
