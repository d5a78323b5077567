"""Why a node that Slurm has powered down is said to go."""

import pytest

from slurmhelper.controller.inputs import Decide
from slurmhelper.model.nodes import NodeView
from tests.harness.driver import UP, Driver, settings

BUSY = NodeView("ALLOCATED", frozenset({"CLOUD"}))
LEAVING = NodeView("IDLE", frozenset({"CLOUD", "POWERING_DOWN"}))


@pytest.mark.parametrize(
    ("idle", "cause"), [(5, "powered_down"), (280, "powered_down"), (300, "idle_timeout")]
)
def test_a_node_that_goes_sooner_after_its_last_job_than_the_timeout_was_told_to(idle, cause):
    driver = Driver(settings(1, idle_timeout=300))
    driver.give(driver.reading(UP), driver.listing("n-0"), Decide())
    for now, view in ((5000, BUSY), (5005, BUSY), (5010, UP)):
        driver.give(driver.reading(view), Decide(), now=now)
    changes, _ = driver.give(driver.reading(LEAVING), Decide(), now=5005 + idle + 1)
    assert [e.data["cause"] for e in changes.events if e.type == "node.teardown"] == [cause]
