"""`node replace`."""

import subprocess

import pytest

from tests.harness.cluster import CPU, dynamic, static
from tests.harness.waiting import until

pytestmark = pytest.mark.slurm


def change(cluster, **keys):
    cluster.edit(lambda config: config["nodesets"]["cpu"].update(keys))
    cluster.cli("reload")


def ids(cluster):
    return {each["node"]: each["instance_id"] for each in cluster.ask("status")["nodes"]}


def replaced(cluster):
    return [each["subject"] for each in cluster.events("node.transition", to="DELETING")]


@pytest.mark.long
def test_it_goes_one_at_a_time_idle_nodes_first_spares_jobs_and_survives_a_restart(lab):
    cluster = lab(cpu=static(CPU, 3) | dynamic(CPU))
    jobs = [cluster.sbatch("-w", node, hold=True).runs() for node in ("cpu-0", "cpu-3")]
    cluster.reaches("cpu-[0-3]", "ACTIVE")
    change(cluster, idle_timeout="1h", price={"compute": 1})
    assert cluster.cli("node", "replace", "--outdated").stdout == "No node is outdated.\n"
    change(cluster, revision=2)
    assert cluster.cli("status").stdout.count("outdated") == 4

    argv = ["slurmhelper", "node", "replace", "--outdated", "--wait"]
    with subprocess.Popen(argv, env=cluster.env, stderr=subprocess.PIPE, text=True) as command:
        try:
            until(lambda: "DRAIN" in cluster.flags("cpu-0"), "the busy node to be drained")
            assert replaced(cluster) == ["cpu-1", "cpu-2"]
            assert "cpu: 2 of 4 nodes replaced" in cluster.cli("status").stdout
            cluster.restart("daemon")
            assert "DRAIN" not in cluster.flags("cpu-3")
            assert jobs[0].finish().starts == 1
            until(lambda: "DRAIN" in cluster.flags("cpu-3"), "the dynamic node to be drained")
            assert jobs[1].finish().starts == 1
            assert command.wait(90) == 0
            assert "cpu-0 draining" in command.stderr.read()
        finally:
            command.kill()
    assert cluster.event("cluster.replacement", state="finished")["data"]["done"] == 4
    assert (cluster.ask("status")["outdated"], cluster.state("cpu-3")) == ([], "ACTIVE")
    moves = [each["data"]["to"] for each in cluster.events("node.transition")]
    steps = [to for to in moves[moves.index("DELETING") :] if to in ("DELETING", "ACTIVE")]
    assert steps == ["DELETING", "ACTIVE"] * 4


@pytest.mark.long
def test_it_stops_when_the_new_image_fails(lab):
    cluster = lab(cpu=static(CPU, 4, max_unavailable="50%"))
    cluster.reaches("cpu-[0-3]", "ACTIVE")
    before = ids(cluster)
    change(cluster, health={"check": ["sh", "-c", "echo no driver; exit 1"]})
    done = cluster.cli("node", "replace", "cpu-[0-3]", "--wait", check=False)
    assert done.returncode == 1
    assert "0 of 4 nodes replaced, then stopped" in done.stderr
    assert "no driver" in cluster.cli("status").stderr
    cluster.event("cluster.breaker_opened")
    assert [node for node, id in ids(cluster).items() if id == before[node]] == ["cpu-2", "cpu-3"]
    cluster.sbatch("-N2").reaches("COMPLETED")


@pytest.mark.long
def test_a_cancelled_one_returns_its_drained_node_and_an_empty_name_is_not_all(lab):
    cluster = lab(cpu=static(CPU))
    job = cluster.sbatch(hold=True).runs()
    cluster.reaches("cpu-0", "ACTIVE")
    for wrong in ([], [""], ["", "--outdated"], ["gpu-0"]):
        assert cluster.cli("node", "replace", *wrong, check=False).returncode == 2
    cluster.cli("node", "replace", "cpu-0")
    until(lambda: "DRAIN" in cluster.flags("cpu-0"), "the drain")
    assert cluster.cli("node", "replace", "--cancel").stdout == "Cancelled.\n"
    until(lambda: "DRAIN" not in cluster.flags("cpu-0"), "the node to return")
    job.finish()
    cluster.sbatch().reaches("COMPLETED")
    assert replaced(cluster) == []
