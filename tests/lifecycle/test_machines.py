"""What happens to real machines: a power cut, a slow reboot, and less memory than was written."""

import json
import re
from pathlib import Path

import pytest

from slurmhelper.lab.files import SiteFiles
from tests.harness.cloud import Cloud
from tests.harness.cluster import CPU, dynamic, static
from tests.harness.waiting import until

pytestmark = pytest.mark.slurm


BRISK = {"slurm": {"poll_interval": 1}}


def instance(cluster, node):
    return cluster.entry(node)["instance_id"]


@pytest.mark.long
@pytest.mark.parametrize("can_start", [True, False])
def test_a_job_does_not_wait_for_a_node_that_a_power_cut_has_stopped(lab, folder, can_start):
    cloud = Cloud(folder)
    providers = cloud.providers
    if not can_start:
        del providers["site"]["start"], providers["site"]["stop"]
    hour = {"idle_timeout": "1h", "cooldown": "1h"}
    cluster = lab(
        cpu=static(CPU, first_port=20_000) | dynamic(CPU, 2, **hour),
        site=lambda _: SiteFiles(cloud.slurm_conf()),
        keys=BRISK | {"providers": providers},
    )
    nodes = ["cpu-0", "cpu-1", "cpu-2"]
    cluster.sbatch("-N3").reaches("COMPLETED")
    job = cluster.sbatch("-w", "cpu-[0-1]", hold=True).runs()
    before = {node: instance(cluster, node) for node in nodes}
    cloud.cut_power(before.values())
    job.runs(times=2).finish()
    kept = [instance(cluster, node) == before[node] for node in nodes]
    assert (kept, cluster.state("cpu-2")) == ([can_start, can_start, True], "SUSPENDED")

    tasks = cluster.sbatch("--array=0-2", "--cpus-per-task=2", hold=True)
    cluster.reaches("cpu-2", "ACTIVE")
    tasks.release()


@pytest.mark.long
def test_a_reboot_that_outlasts_the_idle_timeout_keeps_its_machine(lab, folder, slurm):
    if slurm.release >= (26, 5):
        pytest.skip("this release gives a reboot the partition's ResumeTimeout, which is longer")
    cloud = Cloud(folder)
    cluster = lab(
        cpu=dynamic(CPU, 3, first_port=20_000, idle_timeout=8),
        site=lambda _: SiteFiles(f"{cloud.slurm_conf()}ResumeTimeout=5\nRebootProgram=/bin/true"),
        keys=BRISK | {"providers": cloud.providers},
    )
    nodes = ["cpu-0", "cpu-1", "cpu-2"]
    job = cluster.sbatch("-N3", hold=True).runs()
    before = {node: instance(cluster, node) for node in nodes}
    cluster.run("scontrol", "reboot", "cpu-0")
    cluster.run("scontrol", "reboot", "ASAP", "nextstate=resume", "reason=new kernel", "cpu-1")
    cluster.run("scontrol", "reboot", "ASAP", "nextstate=down", "cpu-2")
    job.finish()
    until(lambda: all("REBOOT_ISSUED" in cluster.flags(node) for node in nodes), "the reboots")
    cloud.halt(before.values(), "running")
    for node in nodes:
        until(lambda node=node: "POWERED_DOWN" in cluster.flags(node), "Slurm's idle timer", 90)
    assert {each["status"] for each in cloud.machines().values()} == {"running"}

    waiting = cluster.sbatch("-w", "cpu-[0-1]", hold=True)
    cloud.halt(before.values(), "starting")
    waiting.runs()
    assert [instance(cluster, node) for node in nodes[:2]] == [before[node] for node in nodes[:2]]
    until(lambda: "nextstate=down" in cluster.slurm_node("cpu-2").get("Reason", ""), "its DOWN")


def test_a_reboot_job_gets_a_fresh_boot_only_where_slurm_asks_for_one(lab, slurm):
    cluster = lab(cpu=dynamic(CPU, idle_timeout="1h"))
    cluster.sbatch().reaches("COMPLETED")
    before = instance(cluster, "cpu-0")
    cluster.sbatch("--reboot").reaches("COMPLETED")
    assert (instance(cluster, "cpu-0") != before) == (slurm.release < (23, 2))


def test_doctor_asks_a_machine_how_much_memory_it_has(lab, folder):
    real = int(re.findall(r"[0-9]+", Path("/proc/meminfo").read_text())[0]) // 1024
    cloud = Cloud(folder)
    cluster = lab(
        fair=static({"cpus": 1, "memory": f"{real}M"}, first_port=20_000),
        tight=static({"cpus": 1, "memory": f"{real * 110 // 100}M"}, first_port=21_000),
        keys=BRISK | {"providers": cloud.providers},
    )
    cluster.reaches("fair-0,tight-0", "ACTIVE")
    found = json.loads(cluster.cli("doctor", "--json", check=False).stdout)["findings"]
    fair, tight = (each for each in found if each["check"] == "memory")
    assert (fair["level"], tight["level"]) == ("ok", "error")
    assert f"`memory: {real}M`" in tight["fix"]
