"""How a server's NPUs are wired, and which free counts its vendor prefers."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Topology:
    name: str
    rings: tuple[tuple[int, ...], ...]
    # For each request that one ring serves: the ring's free counts, best first.
    preference: Mapping[int, tuple[int, ...]]

    @property
    def size(self) -> int:
        return sum(map(len, self.rings))

    @property
    def valid_requests(self) -> tuple[int, ...]:
        """The numbers of NPUs that a job may take on one node."""
        return tuple(sorted({*self.preference, self.size}))

    def describe_requests(self) -> str:
        *most, last = self.valid_requests
        return f"{', '.join(map(str, most))} or {last}" if most else str(last)


ATLAS_800 = Topology(
    name="atlas-800",
    rings=((0, 1, 2, 3), (4, 5, 6, 7)),
    preference={1: (1, 3, 2, 4), 2: (2, 4, 3), 3: (3, 4), 4: (4,)},
)

TOPOLOGIES = {topology.name: topology for topology in (ATLAS_800,)}
