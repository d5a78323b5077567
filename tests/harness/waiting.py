import os
import time

PATIENCE = float(os.environ.get("TEST_PATIENCE", 90))


def until(condition, what, timeout=PATIENCE):
    """Polls until the condition gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout}s for: {what}")
        time.sleep(0.1)
    return result


def until_equal(read, expected):
    deadline = time.monotonic() + PATIENCE
    while (actual := read()) != expected:
        assert time.monotonic() < deadline, f"waited {PATIENCE}s for {expected}, but it is {actual}"
        time.sleep(0.1)
