"""Capacity options, under jobs that Slurm cannot requeue."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from slurmhelper.lab.files import SiteFiles
from slurmhelper.lab.inject import inject
from slurmhelper.providers.local.faults import FaultName
from slurmhelper.providers.registry import load_settings
from tests.harness.cluster import CPU, TPU, dynamic, seconds
from tests.harness.waiting import until

pytestmark = pytest.mark.slurm


PROVIDERS = {n: {"type": "local", "poll_interval": 0.3} for n in ("reserved", "spot", "demand")}
OPTIONS = [{"provider": "reserved", "max_nodes": 2}, {"provider": "spot"}, {"provider": "demand"}]


def with_options(lab, **nodesets):
    return lab(keys={"providers": PROVIDERS}, site=lambda _: SiteFiles("JobRequeue=0"), **nodesets)


def fault(cluster, name, provider, *nodes):
    inject(load_settings(cluster.layout.config), FaultName(name), list(nodes), provider=provider)


def served(cluster):
    nodes = json.loads(cluster.cli("status", "--json").stdout)["nodes"]
    return {each["node"]: each["provider"] for each in nodes if each["provider"]}


def test_srun_waits_while_its_nodes_come_whole_from_the_first_option_that_can_give_them(lab):
    cluster = with_options(lab, cpu=dynamic(CPU, 6, capacity=OPTIONS))
    cluster.sbatch("--exclusive", "-w", "cpu-0", hold=True).runs()
    fault(cluster, "stockout", "spot", "cpu-2")
    said = cluster.run("srun", "-N2", "-w", "cpu-[1-2]", "printenv", "SLURMD_NODENAME").stdout
    assert sorted(said.split()) == ["cpu-1", "cpu-2"]
    assert served(cluster) == {"cpu-0": "reserved", "cpu-1": "demand", "cpu-2": "demand"}
    assert cluster.event("node.refused", "cpu-2")["data"]["provider"] == "spot"
    assert cluster.moved("cpu-2", "ACTIVE")["data"]["provider"] == "demand"
    assert [state for state, _ in cluster.path("cpu-1")] == ["CREATING", "ACTIVE"]
    assert cluster.event("cluster.cooldown")["data"]["provider"] == "spot"

    shown = cluster.cli("status")
    assert "1 of 2 from reserved, 0 from spot, 2 from demand" in shown.stdout
    assert "cpu skips spot until" in shown.stderr

    # spot rests, and is not asked again. That and the options of the nodes outlive a restart.
    cluster.restart("daemon")
    cluster.run("srun", "-N2", "-w", "cpu-[3-4]", "true")
    assert not cluster.events("node.refused", "cpu-3")
    cluster.cli("breaker", "reset", "cpu")
    cluster.edit(
        lambda config: config["nodesets"]["cpu"].update(capacity=OPTIONS[1:] + OPTIONS[:1])
    )
    cluster.cli("reload")
    cluster.run("srun", "-w", "cpu-5", "true")
    assert [*served(cluster).values()] == ["reserved", *4 * ["demand"], "spot"]
    assert not cluster.events("node.transition", to="DELETING")


@pytest.mark.long
@pytest.mark.parametrize("shape", [CPU, TPU], ids=["cpu", "tpu"])
def test_a_wait_in_a_providers_queue_outlasts_both_timeouts_and_can_end_in_a_fallback(lab, shape):
    cluster = with_options(lab, n=dynamic(shape, 2, capacity=OPTIONS[1:], boot_timeout=20))
    limit = int(
        cluster.run("scontrol", "show", "partition").stdout.split("ResumeTimeout=")[1].split()[0]
    )
    fault(cluster, "queue", "spot", "n-0", "n-1")
    fault(cluster, "queue", "demand", "n-0", "n-1")
    with ThreadPoolExecutor() as pool:
        # The wait outlasts our prolog too, so Slurm starts the job only at its 30 s check.
        srun = pool.submit(cluster.run, "srun", "-p", "n", "-N2", "true", timeout=limit + 120)
        began = seconds(cluster.event("node.queued", "n-0", provider="spot"))
        assert cluster.entry("n-0")["state_message"] == "waiting for capacity at spot"
        fault(cluster, "stockout", "spot", "n-1")
        cluster.event("node.queued", "n-0", provider="demand")
        until(lambda: srun.done() or time.time() > began + limit + 5, "ResumeTimeout", 2 * limit)
        fault(cluster, "clear", "demand", "n-0", "n-1")
        srun.result()
    assert cluster.moved("n-0", "ACTIVE")["data"]["provider"] == "demand"
    assert not cluster.events("node.transition", to="FAILED")
    if shape is TPU:
        cluster.moved("n-0", "UNPROVISIONED", cause="job_end")
