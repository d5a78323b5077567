import signal

import pytest

from slurmhelper.lab.cluster import Part
from slurmhelper.lab.files import SiteFiles
from tests.harness.cluster import CPU, GPU, TPU, dynamic, static
from tests.harness.waiting import until

pytestmark = pytest.mark.slurm


def up(lab, **nodesets):
    cluster = lab(provider={"repair_time": 3}, **nodesets)
    for entry in cluster.ask("status")["nodes"]:
        if entry["state"] != "UNPROVISIONED":
            cluster.moved(entry["node"], "ACTIVE")
    return cluster


@pytest.mark.parametrize(("action", "returning"), [("stop", 0), ("stop", 2), ("suspend", 1)])
@pytest.mark.long
def test_a_stopped_node_keeps_its_instance_takes_no_job_and_comes_back(lab, action, returning):
    cluster = up(lab, cpu=static(CPU), site=lambda _: SiteFiles(f"ReturnToService={returning}"))
    instance = cluster.entry("cpu-0")["instance_id"]
    cluster.cli("node", action, "cpu-0", "--wait")
    assert (cluster.state("cpu-0"), cluster.slurmds()) == ("SUSPENDED", {})
    assert "DRAIN" in cluster.flags("cpu-0")

    job = cluster.sbatch()
    cluster.restart("daemon")
    assert job.state == "PENDING"
    cluster.cli("node", "resume", "cpu-0", "--wait")
    job.reaches("COMPLETED")
    assert cluster.entry("cpu-0")["instance_id"] == instance
    assert [to for to, _ in cluster.path("cpu-0")[2:]] == ["SUSPENDING", "SUSPENDED", "ACTIVE"]


def test_a_stopped_dynamic_node_survives_the_idle_timeout(lab):
    cluster = lab(cpu=dynamic(CPU, 2, idle_timeout=2))
    job = cluster.sbatch("-w", "cpu-0", hold=True).runs()
    cluster.cli("node", "stop", "cpu-0")
    job.finish()
    cluster.reaches("cpu-0", "SUSPENDED")
    cluster.sbatch("-w", "cpu-1")
    cluster.moved("cpu-1", "UNPROVISIONED")
    assert cluster.state("cpu-0") == "SUSPENDED"

    cluster.cli("node", "resume", "cpu-0")
    cluster.moved("cpu-0", "UNPROVISIONED", cause="idle_timeout")
    cluster.usable("cpu-0")


def test_a_resume_without_capacity_fails_and_the_node_stays_suspended(lab):
    cluster = up(lab, gpu=static(GPU))
    cluster.cli("node", "stop", "gpu-0", "--wait")
    cluster.inject("stockout", "gpu-0")
    failed = cluster.cli("node", "resume", "gpu-0", "--wait", check=False)
    assert (failed.returncode, cluster.state("gpu-0")) == (1, "SUSPENDED")
    assert "no capacity" in failed.stderr
    cluster.inject("clear", "gpu-0")
    cluster.cli("node", "resume", "gpu-0", "--wait")
    assert cluster.state("gpu-0") == "ACTIVE"


@pytest.mark.long
def test_a_forbidden_action_says_why_and_touches_no_node(lab):
    cluster = up(lab, cpu=static(CPU) | dynamic(CPU), gpu=static(GPU), tpu=static(TPU, 2))
    for action, nodes, status, why in [
        ("stop", "cpu-0,tpu-0", 1, "TPU nodes cannot be stopped"),
        ("suspend", "gpu-0", 1, "only CPU nodes"),
        ("repair", "cpu-0", 1, "only accelerator nodes"),
        ("resume", "cpu-0", 1, "it is ACTIVE"),
        ("stop", "cpu-1", 1, "it is UNPROVISIONED"),
        ("delete", "cpu-1", 1, "no instance"),
        ("delete", "cpu-[0-5]", 2, "cpu-[2-5]"),
        ("delete", "cpu-[0-", 2, "brackets"),
    ]:
        said = cluster.cli("node", action, nodes, check=False)
        assert (said.returncode, why in said.stderr) == (status, True), said.stderr
    assert cluster.ask("status")["requests"] == {}


def test_an_action_on_a_busy_node_drains_it_and_waits_and_can_be_withdrawn(lab):
    cluster = up(lab, cpu=static(CPU))
    job = cluster.sbatch(hold=True).runs()
    cluster.cli("node", "stop", "cpu-0")
    until(lambda: "DRAIN" in cluster.flags("cpu-0"), "the drain")
    cluster.cli("node", "resume", "cpu-0")
    until(lambda: "DRAIN" not in cluster.flags("cpu-0"), "the drain to be lifted")

    cluster.cli("node", "delete", "cpu-0")
    until(lambda: "DRAIN" in cluster.flags("cpu-0"), "the drain")
    cluster.restart("daemon")
    assert (job.state, cluster.state("cpu-0")) == ("RUNNING", "ACTIVE")
    job.finish()
    cluster.moved("cpu-0", "ACTIVE", nth=2)
    assert cluster.path("cpu-0")[2:4] == [("DELETING", "operator"), ("CREATING", "static")]
    assert job.starts == 1
    cluster.sbatch().reaches("COMPLETED")


def test_force_requeues_the_job_and_a_slice_is_deleted_whole(lab):
    cluster = lab(tpu=dynamic(TPU, 2, preemption_grace=1))
    job = cluster.sbatch("-N2", hold=True).runs()
    assert "tpu-[0-1]" in cluster.cli("node", "delete", "tpu-1", "--force").stdout
    for node in ("tpu-0", "tpu-1"):
        cluster.moved(node, "DELETING", cause="operator")
    job.runs(times=2).finish()


def test_repair_takes_an_accelerator_node_through_repairing(lab):
    cluster = up(lab, gpu=static(GPU, 2))
    cluster.cli("node", "repair", "gpu-0", "--wait")
    cluster.sbatch("-w", "gpu-0", "--gres=gpu:1").reaches("COMPLETED")
    assert cluster.path("gpu-0")[2:] == [("REPAIRING", "operator"), ("ACTIVE", "registered")]
    assert cluster.path("gpu-1")[2:] == []


@pytest.mark.long
def test_cluster_delete_asks_first_and_lasts_until_it_is_enabled(lab):
    cluster = up(lab, cpu=static(CPU) | dynamic(CPU, 2))
    assert cluster.cli("cluster", "delete", stdin="n\n", check=False).returncode == 1
    assert cluster.cli("cluster", "delete", check=False).returncode == 2
    assert not cluster.ask("health")["deleted"]

    cluster.inject("hang-boot", "cpu-1")
    booting = cluster.sbatch("-w", "cpu-1")
    until(lambda: cluster.entry("cpu-1")["instance_id"], "a booting instance")
    cluster.cli("cluster", "delete", "--wait", stdin="y\n")
    for node in ("cpu-0", "cpu-1", "cpu-2"):
        cluster.moved(node, None)
        assert cluster.path(node)[-2] == ("DELETING", "cluster_deleted")
        assert "POWERING_UP" not in cluster.flags(node)
        until(lambda node=node: cluster.retained_state(node) is None, "a cleared topic")

    cluster.lab.kill(Part.DAEMON, signal.SIGTERM)
    cluster.lab.start(Part.DAEMON)
    until(lambda: cluster.ask("health")["ready"], "the daemon")
    assert (cluster.ask("status")["nodes"], cluster.slurmds()) == ([], {})
    assert booting.state == "PENDING"

    cluster.inject("clear", "cpu-1")
    cluster.cli("cluster", "enable")
    cluster.reaches("cpu-0", "ACTIVE")
    booting.reaches("COMPLETED")


def test_a_paused_daemon_reports_and_changes_nothing(lab):
    cluster = lab(cpu=dynamic(CPU))
    cluster.cli("pause")
    cluster.restart("daemon")
    job = cluster.sbatch()
    until(lambda: "paused" in cluster.ask("status")["activity"].get("cpu-0", ""), "the report")
    assert (cluster.state("cpu-0"), cluster.slurmds()) == ("UNPROVISIONED", {})
    assert "paused" in cluster.cli("node", "delete", "cpu-0", check=False).stderr
    cluster.cli("unpause")
    job.reaches("COMPLETED")


def test_a_suspended_job_is_waited_for_like_a_running_one(lab):
    cluster = up(lab, cpu=static(CPU))
    job = cluster.sbatch(hold=True).runs()
    cluster.run("scontrol", "suspend", job.id)
    cluster.cli("node", "delete", "cpu-0")
    until(lambda: "DRAIN" in cluster.flags("cpu-0"), "the drain")
    cluster.run("scontrol", "resume", job.id)
    assert job.finish().starts == 1
    cluster.moved("cpu-0", "DELETING")
