"""Time, as decisions see it and as people read it."""

from datetime import UTC, datetime
from typing import NamedTuple

_LAST_SECOND = 253_402_300_799


class Now(NamedTuple):
    """Timeouts and records count in steady time, which a step of the wall clock does not move."""

    steady: float
    offset: float = 0  # the sum of those steps

    @property
    def wall(self) -> float:
        return self.steady + self.offset


def timestamp(seconds: float) -> str:
    """RFC 3339 in UTC, to the millisecond. A time outside the years 1970 to 9999 is moved in."""
    seconds = min(max(0, seconds), _LAST_SECOND)
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"
