"""How long idle nodes stay up. The daemon and `simulate` both go by this.

An idle node's rank is 1 if it was the last to run a job, 2 if it was the last but one, and so on.
"""

import math
from typing import NamedTuple

from slurmhelper.config.nodeset import Nodeset


class IdlePlan(NamedTuple):
    least: float  # seconds after its last job
    most: float
    # Between those bounds: how many nodes stay until when. The largest count comes first.
    steps: tuple[tuple[int, float], ...] = ()

    def deadline(self, since: float, rank: float, pool: int) -> float:
        if rank <= pool:
            return math.inf
        wanted = since + self.least
        for count, until in self.steps:
            if count >= rank and until > wanted:
                wanted = until
        return min(wanted, since + self.most)

    def kept(self, since: float, at: float, pool: int) -> int:
        """The last rank that stays past `at`, among nodes that have had their least time."""
        if at >= since + self.most:
            return pool
        return max(pool, next((count for count, until in self.steps if until > at), 0))


def fixed(seconds: float) -> IdlePlan:
    return IdlePlan(seconds, seconds)


def plan_for(nodeset: Nodeset) -> IdlePlan:
    """With `auto`, the one to begin with. An unused TPU slice stays only for a pool."""
    if nodeset.kind == "tpu":
        return fixed(0)
    return fixed(math.inf if nodeset.idle_timeout == "never" else nodeset.usual_idle_timeout)


def shortfall(pool: int, idle: int, booting: int) -> int:
    return max(pool - idle - booting, 0)
