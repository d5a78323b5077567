"""The inventory file of `slurmhelper rank`: nodes, and their free and faulty NPUs."""

from pathlib import Path

from pydantic import model_validator

from slurmhelper.affinity.ranking import NpuNode
from slurmhelper.affinity.topology import TOPOLOGIES
from slurmhelper.config import document
from slurmhelper.config.accelerators import TopologyName
from slurmhelper.config.document import Section, complaint


class _Entry(Section):
    name: str
    free: tuple[int, ...]
    faulty: tuple[int, ...] = ()
    topology: TopologyName | None = None


class _Inventory(Section):
    topology: TopologyName = "atlas-800"
    nodes: tuple[_Entry, ...]

    @model_validator(mode="after")
    def _consistent(self) -> "_Inventory":
        seen = set()
        for index, entry in enumerate(self.nodes):
            if entry.name in seen:
                raise complaint(("nodes", index, "name"), f"{entry.name!r} is listed twice")
            seen.add(entry.name)
            size = TOPOLOGIES[entry.topology or self.topology].size
            for key, devices in (("free", entry.free), ("faulty", entry.faulty)):
                if len(set(devices)) < len(devices) or not all(0 <= d < size for d in devices):
                    raise complaint(
                        ("nodes", index, key),
                        f"expected distinct device numbers from 0 to {size - 1}, "
                        f"not {list(devices)}",
                    )
        return self


def load_inventory(path: Path) -> list[NpuNode]:
    inventory = document.read(path, _Inventory)
    return [
        NpuNode(
            entry.name,
            TOPOLOGIES[entry.topology or inventory.topology],
            frozenset(entry.free),
            frozenset(entry.faulty),
        )
        for entry in inventory.nodes
    ]
