"""What Slurm must be told about the records: addresses, instance ids, and times to keep clear."""

import re
import time
import zlib
from collections.abc import Iterable

import structlog

from slurmhelper import hostlist
from slurmhelper.daemon.fleet.fleet import Fleet
from slurmhelper.lifecycle.instance import Window
from slurmhelper.lifecycle.notices import blackouts
from slurmhelper.slurm.commands import Commands, SlurmError

log = structlog.get_logger()

PREFIX = "slurmhelper_"
_LIST_ITEM = re.compile(r"[A-Za-z0-9_.:/-]{1,250}")  # Slurm reads these values as hostlists.
_RECHECK = 60.0

Reservations = dict[str, tuple[tuple[str, ...], Window]]


class Annotations:
    def __init__(self, fleet: Fleet, slurm: Commands) -> None:
        self._fleet = fleet
        self._slurm = slurm
        self._stale: set[str] = {name for name, r in fleet.roster.records.items() if r.hosts}
        self._told: dict[str, dict[str, str]] = {"NodeAddr": {}, "InstanceId": {}}
        self._blackouts: dict[str, Reservations] = {}  # by group
        self._reserved: Reservations | None = None
        self._checked_at = 0.0

    def changed(self, groups: Iterable[str]) -> None:
        self._stale.update(groups)

    async def sync(self) -> None:
        stale, self._stale = self._stale, set()
        try:
            await self._label(stale)
            await self._reserve()
        except SlurmError as error:
            log.warning("cannot annotate nodes in Slurm", error=str(error))
            self._stale |= stale

    async def _label(self, groups: set[str]) -> None:
        news: dict[str, dict[str, str]] = {key: {} for key in self._told}
        for name in groups:
            self._blackouts.pop(name, None)
            if not (record := self._fleet.roster.records.get(name)):
                continue
            if windows := blackouts(record):
                self._blackouts[name] = _named(name, record.group.nodes, windows)
            hosts = {host.node: host for host in record.hosts}
            for node in record.group.nodes:
                host = hosts.get(node)
                # A stale address could lead Slurm to another machine, so it goes back to the name.
                self._want(news, "NodeAddr", node, host.address if host else None, node)
                if self._slurm.capabilities.instance_id:
                    self._want(news, "InstanceId", node, record.instance_id(node), None)
        for key, values in news.items():
            known = {
                node: text for node, text in values.items() if node in self._fleet.sightings.nodes
            }
            await self._slurm.label_nodes(key, known)
            self._told[key] |= {node: text for node, text in values.items() if text != node}
            for node in [node for node, text in values.items() if text == node]:
                self._told[key].pop(node, None)

    def _want(
        self,
        news: dict[str, dict[str, str]],
        key: str,
        node: str,
        value: str | None,
        blank: str | None,
    ) -> None:
        told = self._told[key]
        if value and _LIST_ITEM.fullmatch(value):
            if told.get(node) != value:
                news[key][node] = value
        elif node in told and blank:
            news[key][node] = blank
        else:
            told.pop(node, None)

    async def _reserve(self) -> None:
        now = time.time()
        wanted = {k: v for each in self._blackouts.values() for k, v in each.items()}
        for name, nodeset in self._fleet.settings.nodesets.items():
            if nodeset.reservation_end and nodeset.size and now < nodeset.reservation_end:
                wanted |= _named(name, nodeset.node_names(name), [Window(nodeset.reservation_end)])
        wanted = {k: v for k, v in wanted.items() if v[1].end is None or v[1].end > now + 1}
        if wanted == self._reserved and (not wanted or now < self._checked_at + _RECHECK):
            return
        present = {name for name in await self._slurm.reservations() if name.startswith(PREFIX)}
        self._reserved, self._checked_at = wanted, now
        for name in sorted(present ^ wanted.keys(), key=wanted.__contains__):
            try:
                if name in wanted:
                    await self._slurm.reserve(name, *wanted[name])
                else:
                    await self._slurm.unreserve(name)
            except SlurmError as error:
                log.warning("cannot update a reservation", name=name, error=str(error))
                self._reserved = None


def _named(owner: str, nodes: tuple[str, ...], windows: list[Window]) -> Reservations:
    """A name stands for its nodes and times, so that Slurm's list of names is all we read."""
    listed = hostlist.fold(nodes)
    return {
        f"{PREFIX}{owner}_{zlib.crc32(f'{listed} {window}'.encode()):08x}": (nodes, window)
        for window in windows
    }
