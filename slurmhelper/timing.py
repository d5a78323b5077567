"""Waiting for a limited time: for an event, or by polling."""

import asyncio
import contextlib
import time
from collections.abc import Iterator


async def wait_for_event(event: asyncio.Event, seconds: float | None) -> None:
    """Returns once the event is set, or once the time is over."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


def pauses(patience: float, pause: float, longest: float = 0) -> Iterator[float]:
    """Yields how long to sleep before each poll, until `patience` seconds are over.

    The first is 0. The others begin at `pause`, and double up to `longest` if that is given.
    """
    deadline = time.monotonic() + patience
    yield 0
    while time.monotonic() < deadline:
        yield pause
        pause = min(pause * 2, max(longest, pause))
