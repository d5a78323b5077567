import os
import signal

import pytest

from tests.harness.cluster import CPU, TPU, dynamic, static
from tests.harness.waiting import until

pytestmark = pytest.mark.slurm


def set_keys(cluster, nodeset, **keys):
    cluster.edit(lambda config: config["nodesets"][nodeset].update(keys))


def test_raised_counts_add_nodes_once_slurm_has_them(lab):
    cluster = lab(cpu=static(CPU))
    assert "apply" not in cluster.cli("reload").stdout
    set_keys(cluster, "cpu", static_node_count=2, max_dynamic_node_count=1)
    assert "slurmhelper apply" in cluster.cli("reload").stdout
    until(lambda: "apply" in cluster.ask("status")["activity"].get("cpu-1", ""), "the advice")
    cluster.reaches("cpu-0", "ACTIVE")
    cluster.cli("lab", "render", cluster.folder)
    cluster.reaches("cpu-1", "ACTIVE")
    cluster.sbatch("-N3").reaches("COMPLETED")


def test_reduced_counts_drain_and_then_delete_in_whole_slices(lab):
    cluster = lab(tpu=static(TPU, 4), cpu=dynamic(CPU, 2))
    cluster.reaches("tpu-[0-3]", "ACTIVE")
    job = cluster.sbatch("-N2", "-C", "tpu-slice1", hold=True).runs()
    set_keys(cluster, "tpu", static_node_count=2)
    set_keys(cluster, "cpu", max_dynamic_node_count=1)
    os.kill(cluster.lab.pid("daemon"), signal.SIGHUP)

    cluster.moved("cpu-1", None)
    until(lambda: "DRAIN" in cluster.flags("tpu-2") & cluster.flags("tpu-3"), "the drain")
    assert (job.state, cluster.state("tpu-3")) == ("RUNNING", "ACTIVE")
    job.finish()
    for node in ("tpu-2", "tpu-3", "cpu-1"):
        cluster.moved(node, None)
        assert cluster.path(node)[-2] == ("DELETING", "count_reduced")
        assert {"DRAIN", "DOWN"} & cluster.flags(node)
        until(lambda node=node: cluster.retained_state(node) is None, "a cleared topic")
    assert sorted(cluster.slurmds()) == ["tpu-0", "tpu-1"]

    set_keys(cluster, "cpu", max_dynamic_node_count=2)
    cluster.cli("reload")
    cluster.sbatch("-p", "cpu", "-N2").reaches("COMPLETED")


def test_a_bad_file_is_rejected_and_the_old_one_stays_in_force(lab):
    cluster = lab(cpu=dynamic(CPU))
    set_keys(cluster, "cpu", max_dynamic_node_count="many")
    said = cluster.cli("reload", check=False)
    assert said.returncode == 2
    assert "nodesets.cpu.max_dynamic_node_count" in said.stderr
    os.kill(cluster.lab.pid("daemon"), signal.SIGHUP)
    cluster.event("cluster.reload_rejected", nth=2)
    cluster.sbatch().reaches("COMPLETED")


def test_a_provider_cannot_be_dropped_while_it_has_instances(lab):
    cluster = lab(cpu=static(CPU))
    cluster.reaches("cpu-0", "ACTIVE")
    cluster.edit(lambda config: config.update(providers={"other": {"type": "local"}}))
    assert "still has an instance" in cluster.cli("reload", check=False).stderr


def test_a_node_that_is_no_longer_static_is_deleted(lab):
    cluster = lab(cpu=static(CPU, 2) | dynamic(CPU))
    cluster.reaches("cpu-[0-1]", "ACTIVE")
    set_keys(cluster, "cpu", static_node_count=1)
    cluster.cli("reload")
    cluster.moved("cpu-1", "UNPROVISIONED")
    assert cluster.path("cpu-1")[-2] == ("DELETING", "count_reduced")
    assert list(cluster.slurmds()) == ["cpu-0"]


def test_a_cluster_can_be_deleted_with_nodes_that_slurm_does_not_know_yet(lab):
    cluster = lab(cpu=dynamic(CPU))
    set_keys(cluster, "cpu", max_dynamic_node_count=2)
    cluster.cli("reload")
    cluster.cli("cluster", "delete", "--yes", "--wait")
    assert cluster.ask("status")["nodes"] == []


@pytest.mark.long
def test_a_node_is_not_static_until_slurm_keeps_it_up(lab):
    cluster = lab(cpu=dynamic(CPU, 2, idle_timeout=1))
    set_keys(cluster, "cpu", static_node_count=1, max_dynamic_node_count=1)
    cluster.cli("reload")
    until(lambda: "apply" in cluster.ask("status")["activity"].get("cpu-0", ""), "the advice")
    cluster.restart("daemon")
    cluster.sbatch("-w", "cpu-1").reaches("COMPLETED")
    cluster.moved("cpu-1", "UNPROVISIONED")  # So a static node would have idled out by now.
    assert cluster.path("cpu-0") == []

    cluster.cli("lab", "render", cluster.folder)
    cluster.reaches("cpu-0", "ACTIVE")
    cluster.sbatch("-w", "cpu-1").reaches("COMPLETED")
    cluster.moved("cpu-1", "UNPROVISIONED", nth=2)
    assert cluster.path("cpu-0") == [("CREATING", "static"), ("ACTIVE", "registered")]
