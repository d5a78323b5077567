import json
import re

import pytest

from slurmhelper.lab.cluster import Part
from tests.harness.cluster import CPU, GPU, NPU, dynamic, seconds, static
from tests.harness.waiting import until

pytestmark = pytest.mark.slurm


@pytest.mark.parametrize(
    ("shape", "request_"), [(CPU, []), (GPU, ["--gres=gpu:1"]), (NPU, ["--gres=npu:2"])]
)
def test_a_job_creates_a_node_and_idleness_deletes_it(lab, shape, request_):
    cluster = lab(n=dynamic(shape, idle_timeout=3))
    assert cluster.state("n-0") == "UNPROVISIONED"

    job = cluster.sbatch("-p", "n", *request_, hold=True).runs()
    assert list(cluster.slurmds()) == ["n-0"]
    job.finish()

    cluster.moved("n-0", "UNPROVISIONED")
    assert cluster.slurmds() == {}
    assert cluster.path("n-0") == [
        ("CREATING", "job"),
        ("ACTIVE", "registered"),
        ("UNPROVISIONED", "idle_timeout"),
    ]
    assert cluster.moved("n-0", "CREATING")["data"]["jobs"] == [job.id]
    assert [e["type"] for e in cluster.events(subject="n-0")][-2] == "slurmhelper.node.teardown"


def test_the_default_idle_timeout_reaches_slurmctld_on_our_partitions_only(lab):
    cluster = lab(cpu=dynamic(CPU), gpu=dynamic(GPU), daemon=False)
    for partition in ("cpu", "gpu"):
        shown = cluster.run("scontrol", "show", "partition", partition).stdout
        assert "SuspendTime=300" in shown.split()
    config = cluster.run("scontrol", "show", "config").stdout
    assert re.search(r"^SuspendTime += (INFINITE|NONE)$", config, re.MULTILINE)


def test_a_node_goes_neither_early_nor_under_a_job(lab):
    cluster = lab(cpu=dynamic(CPU, 2, idle_timeout=4))
    long = cluster.sbatch("-w", "cpu-0", hold=True).runs()
    short = cluster.sbatch("-w", "cpu-1", script="date +%s.%N").reaches("COMPLETED")

    teardown = cluster.event("node.teardown", "cpu-1")
    # Slurm counts in whole seconds.
    assert seconds(teardown) - float(short.output.split()[0]) > 4 - 1
    # cpu-0 has now been up for longer than the timeout.
    assert (long.state, cluster.state("cpu-0")) == ("RUNNING", "ACTIVE")
    assert not cluster.events("node.teardown", "cpu-0")


def test_a_second_job_reuses_an_idle_node(lab):
    cluster = lab(cpu=dynamic(CPU, 2))
    first = cluster.sbatch().reaches("COMPLETED")
    slurmds = cluster.slurmds()
    second = cluster.sbatch().reaches("COMPLETED")
    assert first.nodes == second.nodes
    assert cluster.slurmds() == slurmds


def test_a_deleted_node_is_usable_without_waiting_out_suspend_timeout(lab):
    cluster = lab(cpu=dynamic(CPU, idle_timeout=1))
    cluster.sbatch()
    cluster.moved("cpu-0", "UNPROVISIONED")
    cluster.sbatch().reaches("COMPLETED")
    first, second = (cluster.moved("cpu-0", "ACTIVE", nth) for nth in (1, 2))
    assert first["data"]["instance_id"] != second["data"]["instance_id"]


def test_a_node_is_active_only_once_slurmd_has_registered(lab):
    cluster = lab(cpu=dynamic(CPU, 2))
    cluster.inject("hang-boot", "cpu-0")
    cluster.sbatch("-w", "cpu-0")
    until(lambda: cluster.entry("cpu-0")["instance_id"], "an instance")
    cluster.sbatch("-w", "cpu-1").reaches("COMPLETED")
    assert cluster.state("cpu-0") == "CREATING"


def test_a_static_node_is_created_at_start_and_never_idles_out(lab):
    cluster = lab(cpu=static(CPU) | dynamic(CPU, idle_timeout=2))
    cluster.reaches("cpu-0", "ACTIVE")
    cluster.sbatch("-w", "cpu-1")
    cluster.moved("cpu-1", "UNPROVISIONED")
    assert cluster.path("cpu-0") == [("CREATING", "static"), ("ACTIVE", "registered")]
    assert list(cluster.slurmds()) == ["cpu-0"]


def test_instances_outlive_the_daemon_and_jobs_start_without_it(lab):
    cluster = lab(cpu=static(CPU))
    cluster.reaches("cpu-0", "ACTIVE")
    before = cluster.entry("cpu-0")
    cluster.lab.kill(Part.DAEMON)
    cluster.sbatch().reaches("COMPLETED")
    cluster.lab.start(Part.DAEMON)
    assert json.loads(cluster.cli("status", "--json").stdout)["nodes"] == [before]


def test_a_prolog_waits_for_the_boot_and_only_so_many_wait(lab):
    cluster = lab(cpu=dynamic(CPU, 3), keys={"slurm": {"max_waiting_prologs": 2}})
    cluster.inject("hang-boot", "cpu-[0-2]")
    for index in range(2):
        cluster.sbatch("-w", f"cpu-{index}")
    until(lambda: cluster.ask("health")["waiting_prologs"] == 2, "two prologs")
    job = cluster.sbatch("-w", "cpu-2")
    cluster.reaches("cpu-2", "CREATING")
    assert cluster.ask("prolog", job=job.id, nodes="cpu-2") == {"held": False}


def test_a_job_without_a_waiting_prolog_takes_slurms_ordinary_path(lab):
    cluster = lab(cpu=dynamic(CPU), keys={"slurm": {"max_waiting_prologs": 0}})
    assert cluster.sbatch().reaches("COMPLETED").starts == 1


def test_existing_names_and_multi_node_steps_work(lab):
    cluster = lab(cpu=dynamic(CPU, 3, nodes="rack[08-10]"))
    job = cluster.sbatch("-N3", script="srun printenv SLURMD_NODENAME").reaches("COMPLETED")
    assert sorted(job.output.split()) == ["rack08", "rack09", "rack10", "started"]


def test_slurm_learns_the_instance_id_where_it_has_the_field(lab, slurm):
    cluster = lab(cpu=static(CPU))
    cluster.reaches("cpu-0", "ACTIVE")
    expected = cluster.entry("cpu-0")["instance_id"] if slurm.instance_id else None
    until(lambda: cluster.slurm_node("cpu-0").get("InstanceId") == expected, "the instance id")
