"""How many idle nodes a nodeset should have now. Times are those of the wall clock."""

import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, time, timedelta, tzinfo
from typing import NamedTuple

from slurmhelper.config.warm import Warm, format_time_of_day
from slurmhelper.model.pools import Booking

_BOOT_MARGIN = 1.2
_SLURMS_DELAY = 5.0  # from our request to its power-up


class PoolSize(NamedTuple):
    idle_nodes: int
    reason: str
    nodes: Mapping[str, str]  # that are wanted by name, each with its reason
    until: float  # it is the same until then


NO_POOL = PoolSize(0, "none is wanted", {}, math.inf)


def lead_time(boot_times: Sequence[float], boot_timeout: float) -> float:
    """How long before they are wanted nodes are started."""
    return max(boot_times) * _BOOT_MARGIN + _SLURMS_DELAY if boot_times else boot_timeout


def pool_size(
    warm: Warm, zone: tzinfo, bookings: Sequence[Booking], now: float, lead: float
) -> PoolSize:
    periods = list(_periods(warm, zone, now))
    edges = [edge for each in (*periods, *bookings) for edge in (each.start, each.end)]
    wanted = [NO_POOL[:2]]
    for moment in (now, *(edge for edge in edges if edge - lead <= now < edge)):
        scheduled = [
            (each.count, each.reason) for each in periods if each.start <= moment < each.end
        ]
        wanted += scheduled or [(warm.idle_nodes, "warm.idle_nodes")]
    booked = [each for each in bookings if each.start - lead <= now < each.end]
    wanted += [(each.count, each.reason) for each in booked]
    if for_jobs := [each for each in booked if each.jobs]:  # Each needs nodes of its own.
        wanted.append((sum(each.count for each in for_jobs), for_jobs[0].reason))
    named = {node: each.reason for each in booked for node in each.nodes}
    changes = (moment for edge in edges for moment in (edge - lead, edge) if moment > now)
    return PoolSize(*max(wanted, key=lambda each: each[0]), named, min(changes, default=math.inf))


def _periods(warm: Warm, zone: tzinfo, now: float) -> Iterator[Booking]:
    """From yesterday's to those of a week ahead."""
    today = datetime.combine(datetime.fromtimestamp(now, zone), time(), zone)
    for each in warm.schedule:
        begins, ends = format_time_of_day(each.start), format_time_of_day(each.end)
        reason = f"the schedule from {begins} to {ends}"
        # These sums go by the clock on the wall, whatever daylight saving does in between.
        for day in (today + timedelta(step) for step in range(-1, 9)):
            if day.weekday() in each.days:
                start = day + timedelta(seconds=each.start)
                end = day + timedelta(each.end < each.start, each.end)
                yield Booking("", start.timestamp(), end.timestamp(), each.idle_nodes, (), reason)
