"""Slurm passes on whatever bytes a user or an administrator has typed."""

import pytest

from tests.harness.budgets import PRICE, keys
from tests.harness.cluster import CPU, dynamic
from tests.harness.waiting import until

pytestmark = pytest.mark.slurm


LATIN_1 = "caf\udce9"


@pytest.mark.long
def test_a_job_and_a_drain_in_latin_1_hold_up_nobody(lab):
    cluster = lab(cpu=dynamic(CPU, 2, price=PRICE), keys=keys())
    odd = cluster.sbatch("-A", LATIN_1, "-J", LATIN_1, "-wcpu-0", hold=True).runs()
    cluster.update("cpu-0", "State=DRAIN", f"Reason={LATIN_1}")
    until(lambda: r"caf\xe9" in cluster.cli("cost", "--by", "account").stdout, "its charge")
    cluster.sbatch("-wcpu-1").reaches("COMPLETED")
    odd.finish()
    cluster.restart("daemon")
    cluster.reaches("cpu-1", "ACTIVE")
    for command in (["status"], ["events"], ["history", "cpu-0"], ["cost", "--by", "job"]):
        cluster.cli(*command)
    assert r"caf\xe9" in cluster.cli("cost", "--account", LATIN_1, "--by", "job").stdout
    assert cluster.ask("health")["problems"] == {}
