"""A forecast of the jobs that will need idle nodes, from the jobs that came and went.

Jobs come in bursts, and after others have ended. So each start and each end raises the expected
rate of jobs, by amounts that fade on several time scales: a Hawkes process. The amounts are learned
by sharing the credit for each new job among the earlier events that predicted it.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from operator import mul

from slurmhelper.model.pools import ArrivalMemory

SCALES = (15.0, 90.0, 540.0, 3240.0, 19_440.0, 604_800.0)  # in seconds
_BURST = 30.0  # Jobs this close together need their nodes at once, and count as one wide job.
_KEPT = 1 - 1 / 2000  # of what has been learned, at each new job
_PRIOR_JOBS, _PRIOR_EVENTS = 0.1, 2.0
_NEGLIGIBLE = 0.01
_STARTS, _ENDS = 0, 1


class Arrivals:
    """The lists of two have starts and then ends. The lists of four have those for the same width,
    and then those for any width."""

    def __init__(self, memory: ArrivalMemory | None, now: float) -> None:
        memory = memory or ArrivalMemory(
            now, [[{} for _ in SCALES]] * 2, [[_PRIOR_JOBS] * len(SCALES)] * 4, _PRIOR_EVENTS
        )
        self._at = memory.at
        self._recent = [list(map(dict, each)) for each in memory.recent]
        self._followers = list(memory.followers)
        self._events = memory.events
        self._busy = 0
        self._levels: deque[tuple[float, int]] = deque()  # until when so many nodes were busy

    def memory(self) -> ArrivalMemory:
        recent = [list(map(dict, each)) for each in self._recent]
        return ArrivalMemory(self._at, recent, self._followers, self._events)

    def see_start(self, now: float, nodes: int) -> None:
        earlier = self._change(now, nodes)
        width = self._busy - min(earlier)
        usual = self._recent[_STARTS][-1]
        share = usual.get(width, 0) / (sum(usual.values()) or 1)
        causes = [[each.get(width, 0) for each in recent] for recent in self._recent]
        causes += [[sum(each.values()) * share for each in recent] for recent in self._recent]
        parts = [list(map(mul, *pair)) for pair in zip(self._weights(), causes, strict=True)]
        if rate := sum(map(sum, parts)):
            self._followers = [
                [_fade(old, _PRIOR_JOBS) + part / rate for old, part in zip(*pair, strict=True)]
                for pair in zip(self._followers, parts, strict=True)
            ]
        self._events = _fade(self._events, _PRIOR_EVENTS) + 1
        self._count(_STARTS, width)

    def see_end(self, now: float, nodes: int) -> None:
        earlier = self._change(now, -nodes)
        self._count(_ENDS, max(earlier) - self._busy)

    def rates(self, now: float, widest: int) -> list[tuple[int, list[float]]]:
        """For each width, narrowest first: jobs a second, as parts that fade with SCALES."""
        self._advance(now)
        weights, usual = list(self._weights()), self._recent[_STARTS][-1]
        total, any_width = sum(usual.values()), [0.0] * len(SCALES)
        found: dict[int, list[float]] = defaultdict(lambda: [0.0] * len(SCALES))
        for kind, recent in enumerate(self._recent):
            for scale, counts in enumerate(recent):
                any_width[scale] += weights[2 + kind][scale] * sum(counts.values())
        for width, count in usual.items():
            if width <= widest:
                found[width] = [each * count / total for each in any_width]
        for kind, recent in enumerate(self._recent):
            for scale, counts in enumerate(recent):
                for width, count in counts.items():
                    if width <= widest:
                        found[width][scale] += weights[kind][scale] * count
        return sorted(found.items())

    def _weights(self) -> Iterator[Sequence[float]]:
        for followers in self._followers:
            yield [n / self._events / scale for n, scale in zip(followers, SCALES, strict=True)]

    def _change(self, now: float, nodes: int) -> list[int]:
        """Returns how many nodes were busy at each moment of the present burst."""
        self._advance(now)
        self._levels.append((now, self._busy))
        self._busy += nodes
        while self._levels[0][0] < now - _BURST:
            self._levels.popleft()
        return [level for _, level in self._levels]

    def _count(self, kind: int, width: int) -> None:
        for counts in self._recent[kind]:
            counts[width] = counts.get(width, 0) + 1

    def _advance(self, now: float) -> None:
        if now <= self._at:
            return
        for index, scale in enumerate(SCALES):
            left = math.exp((self._at - now) / scale)
            for recent in self._recent:
                counts = recent[index].items()
                recent[index] = {w: n * left for w, n in counts if n * left > _NEGLIGIBLE}
        self._at = now


def _fade(learned: float, prior: float) -> float:
    return prior + (learned - prior) * _KEPT
