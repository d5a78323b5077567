"""The reservations that keep jobs clear of an instance's end and of its maintenance."""

from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from slurmhelper.controller.changes import Stored
from slurmhelper.model.instance import Window
from slurmhelper.model.phases import Serving
from slurmhelper.model.record import Claim, Host, Record
from slurmhelper.runtime.annotations import Annotations
from tests.harness.driver import Driver, settings

NOW, SOON, YEAR_9999 = 1000, 5000, 253_402_300_799


@pytest.mark.parametrize(
    ("notices", "reserved"),
    [
        ({"ends_at": SOON}, [Window(SOON)]),
        ({"ends_at": YEAR_9999}, []),
        ({"maintenance": Window(SOON, SOON + 60)}, [Window(SOON, SOON + 60)]),
        ({"maintenance": Window(SOON, YEAR_9999)}, [Window(SOON)]),
    ],
)
async def test_a_platforms_year_9999_means_never(notices, reserved):
    chosen = settings(1, accelerator={"kind": "gpu", "count": 1})
    claim = Claim("t", hosts=(Host("n-0", "i"),), **notices)
    driver = Driver(chosen, Stored([Record(chosen.groups[0], Serving(), 0, claim=claim)]))
    slurm = AsyncMock(capabilities=SimpleNamespace(instance_id=False))
    slurm.reservations.return_value = {}
    await Annotations(driver.state, slurm).sync(NOW)
    assert [call.args[2] for call in slurm.reserve.await_args_list] == reserved
