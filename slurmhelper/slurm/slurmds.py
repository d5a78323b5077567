"""Asking slurmds what slurmctld may not know: which jobs they run, and their real memory."""

import asyncio
import re
import socket
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path

from slurmhelper.errors import Failure
from slurmhelper.site.reading.conf_files import Reader
from slurmhelper.site.reading.site import RECORDS
from slurmhelper.slurm import probe
from slurmhelper.slurm.commands import Commands
from slurmhelper.slurm.errors import NotAsked, SlurmError

_AT_ONCE = 32


def jobs_in(shown: str) -> frozenset[str]:
    """An extern step does not count: only slurmctld would end it."""
    listed = re.search(r"(?m)^Active Steps\s*=(.*)", shown)
    steps = re.findall(r"[0-9][\w.+]*", listed[1]) if listed else []
    return frozenset(step.partition(".")[0] for step in steps if not step.endswith(".extern"))


async def running_jobs(
    slurm: Commands, conf: Path | None, addresses: Mapping[str, str | None]
) -> dict[str, frozenset[str]]:
    """By node. A slurmd that does not answer has none. An address of None is Slurm's, and so is
    a `conf` of None."""
    shown = await _ask(slurm, conf, addresses)
    return {node: jobs_in(text) for node, text in shown.items()}


async def real_memory(slurm: Commands, conf: Path, nodes: Collection[str]) -> dict[str, int]:
    """In MB, by node, of those that answer. slurmctld shows only what slurm.conf says."""
    shown = await _ask(slurm, conf, dict.fromkeys(nodes))
    found = {n: re.search(r"(?m)^Actual real memory\s*= ([0-9]+)", s) for n, s in shown.items()}
    return {node: int(match[1]) for node, match in found.items() if match}


async def _ask(
    slurm: Commands, conf: Path | None, addresses: Mapping[str, str | None]
) -> dict[str, str]:
    """What `scontrol show slurmd` says of each node, or nothing."""
    fields = await slurm.node_fields(list(addresses))
    live = await slurm.configuration()
    usual_port, conf = live.get("SlurmdPort", "6818"), conf or Path(live["SLURM_CONF"])
    try:
        lines = Reader(conf.parent, slurm.capabilities).lines(conf)
        common = [line.text for line in lines if line.key not in RECORDS]
    except Failure as error:
        raise SlurmError(str(error)) from None
    host, room = socket.gethostname().partition(".")[0], asyncio.Semaphore(_AT_ONCE)

    async def ask(node: str) -> str:
        address = addresses[node] or fields[node]["NodeAddr"]
        port = fields[node].get("Port", usual_port)
        # scontrol asks only this host's slurmd, so it is told that this host has that address.
        ours = f"NodeName={node} NodeHostname={host} NodeAddr={address} Port={port}"
        async with room:
            if not await probe.listens(address, port):  # One that does may take its time.
                return ""
            with tempfile.NamedTemporaryFile("w", errors="surrogateescape") as file:
                print(*common, f"SlurmdPort={port}", ours, sep="\n", file=file, flush=True)
                settings = {"SLURM_CONF": file.name, "SLURMD_NODENAME": node}
                try:
                    return await slurm.run("scontrol", "show", "slurmd", settings=settings)
                except NotAsked:
                    raise
                except SlurmError:
                    return ""

    answers = await asyncio.gather(*map(ask, fields))
    return dict(zip(fields, answers, strict=True))
