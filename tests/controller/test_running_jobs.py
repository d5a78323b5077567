"""A running job outranks a listing, a record and Slurm's power state."""

import contextlib
import json
import shutil
import signal
import sqlite3
import subprocess
import sys

import pytest
import yaml

from slurmhelper.lab.cluster import Part
from tests.harness import npus
from tests.harness.cluster import CPU, NPU, dynamic, static
from tests.harness.waiting import until

pytestmark = pytest.mark.slurm


# A cloud whose machines are slurmds of the lab. It lists each as often as FOLDER/copies says.
PROGRAM = """
import json, os, pathlib, sys, time
from slurmhelper import program
from slurmhelper.providers.local import kept
asked, lab = json.load(sys.stdin), pathlib.Path(sys.argv[1])
keeper = lambda node: kept.Kept(lab / f"run/host-{node}.0")
nodes = [node for order in asked.get("orders", ()) for node in order["nodes"]]
for node in (node for node in nodes if not keeper(node).alive):
    slurmd = program.find("slurmd")
    argv = [slurmd, "-D", "-b", "-N", node, "-d", slurmd.with_name("slurmstepd")]
    keeper(node).start(argv, lab / "log/hosts.log", os.environ, not_before=time.time() + 1.1)
kept.stop(keeper(each["node"]) for each in asked.get("instances", ()))
if asked["action"] == "list":
    nodes = [node for node in ("cpu-0", "cpu-1") if keeper(node).alive]
    nodes *= int((lab.parent / "copies").read_text())
print(json.dumps({"instances": [{"id": n, "node": n, "cluster": "test"} for n in nodes]}))
"""


def busy(cluster, node):
    return cluster.sbatch("-w", node, "--no-requeue", hold=True).runs()


def test_no_listing_ends_a_job_whose_slurmd_answers(lab, folder):
    def list_each(copies):
        (folder / "draft").write_text(str(copies))
        (folder / "draft").replace(folder / "copies")

    list_each(2)
    argv = [sys.executable, "-c", PROGRAM, str(folder / "lab0")]
    provider = {"type": "command", "create": argv, "delete": argv, "list": argv, "listing_lag": 0}
    keys = {"providers": {"site": provider | {"poll_interval": 2}}, "slurm": {"poll_interval": 1}}
    cluster = lab(cpu=dynamic(CPU, 2, first_port=20_000), keys=keys)
    jobs = [busy(cluster, node) for node in ("cpu-0", "cpu-1")]
    cluster.reaches("cpu-[0-1]", "ACTIVE")  # A job can run first, and only these nodes count.

    list_each(0)
    assert (
        "lacks most of the instances" in cluster.event("cluster.provider_error")["data"]["message"]
    )
    # One of them really goes. The other is then the only one that is missing.
    cluster.slurmds()["cpu-1"].kill()
    cluster.moved("cpu-1", "FAILED", cause="vanished")
    until(lambda: "does not list" in cluster.ask("status")["activity"].get("cpu-0", ""), "a word")
    assert cluster.path("cpu-0") == [("CREATING", "job"), ("ACTIVE", "registered")]
    assert jobs[0].finish().starts == 1


def test_a_job_runs_to_its_end_after_slurmctld_has_lost_its_node_state(lab):
    cluster = lab(cpu=dynamic(CPU))
    job = busy(cluster, "cpu-0")
    cluster.lab.kill(Part.SLURMCTLD, signal.SIGTERM)
    for path in (cluster.folder / "slurmctld").glob("node_state*"):
        path.unlink()
    cluster.lab.start(Part.SLURMCTLD)
    until(lambda: "a job runs" in cluster.ask("status")["activity"].get("cpu-0", ""), "a word")
    assert job.finish().starts == 1
    until(lambda: not cluster.slurmds() or "POWERED_DOWN" not in cluster.flags("cpu-0"), "no leak")


def test_a_job_that_a_lone_slurmctld_has_forgotten_runs_to_its_end(lab):
    cluster = lab(cpu=dynamic(CPU))
    state, before = cluster.folder / "slurmctld", cluster.folder / "before"
    cluster.lab.kill(Part.SLURMCTLD, signal.SIGTERM)
    shutil.copytree(state, before)
    cluster.lab.start(Part.SLURMCTLD)
    job = cluster.sbatch(script="trap 'echo ended with $?' EXIT", hold=True).runs()
    cluster.reaches("cpu-0", "ACTIVE")
    cluster.lab.kill(Part.SLURMCTLD)
    shutil.rmtree(state)
    before.rename(state)
    cluster.lab.start(Part.SLURMCTLD)
    until(lambda: "forgotten" in cluster.ask("status")["activity"].get("cpu-0", ""), "a word")
    job.release()
    cluster.moved("cpu-0", "UNPROVISIONED")
    assert "ended with 0" in job.output


def test_a_restored_store_adopts_the_newer_instance_under_a_job(lab):
    cluster = lab(cpu=static(CPU))
    state, backup = cluster.folder / "state", cluster.folder / "backup"
    cluster.reaches("cpu-0", "ACTIVE")
    cluster.lab.kill(Part.DAEMON, signal.SIGTERM)
    shutil.copy(state / "slurmhelper.db", backup)
    cluster.lab.start(Part.DAEMON)
    cluster.cli("node", "delete", "cpu-0", "--wait")
    job, newer = busy(cluster, "cpu-0"), cluster.entry("cpu-0")["instance_id"]
    cluster.lab.kill(Part.DAEMON, signal.SIGTERM)
    shutil.copy(backup, state / "slurmhelper.db")
    cluster.lab.start(Part.DAEMON)
    until(lambda: cluster.entry("cpu-0")["instance_id"] == newer, "the adoption")
    assert job.finish().starts == 1


@pytest.mark.long
def test_a_second_daemon_with_a_store_of_its_own_gives_way_and_says_why(lab, folder):
    cluster = lab(cpu=dynamic(CPU))
    content = yaml.safe_load(cluster.layout.config.read_text())
    own = {"state_dir": str(folder / "second"), "socket": None, "mqtt": None}
    (folder / "second.yaml").write_text(json.dumps(content | own))
    argv = ["slurmhelper", "daemon", "--config", folder / "second.yaml"]
    said = cluster.run(*argv, check=False)
    assert (said.returncode, "another daemon serves this cluster" in said.stderr) == (1, True)

    cluster.lab.kill(Part.DAEMON, signal.SIGTERM)
    with subprocess.Popen(argv, env=cluster.env, stderr=subprocess.PIPE, text=True) as second:
        try:
            until((folder / "second/control.sock").exists, "the second daemon")
            cluster.lab.start(Part.DAEMON)
            words = second.communicate(timeout=90)[1]
        finally:
            second.kill()
    assert (second.returncode, "Traceback" in words) == (1, False)
    assert "another daemon serves this cluster" in words


def test_a_store_that_is_deleted_under_the_daemon_is_noticed(lab):
    cluster = lab(cpu=dynamic(CPU), keys={"slurm": {"poll_interval": 1}})
    (cluster.folder / "state/slurmhelper.db").unlink()
    until(lambda: "been deleted" in cluster.ask("health")["problems"].get("store", ""), "a word")


def test_a_damaged_record_stops_only_its_own_node_until_it_is_given_up(lab):
    cluster = lab(cpu=dynamic(CPU, 2))
    job, instance = busy(cluster, "cpu-0"), cluster.moved("cpu-0", "ACTIVE")["data"]["instance_id"]
    cluster.lab.kill(Part.DAEMON, signal.SIGTERM)
    with contextlib.closing(sqlite3.connect(cluster.folder / "state/slurmhelper.db")) as db, db:
        db.execute("UPDATE groups SET record = substr(record, 1, 50) WHERE name = 'cpu-0'")
    cluster.lab.start(Part.DAEMON)
    cluster.event("node.unavailable", "cpu-0", condition="error")
    assert "record in the store is damaged" in cluster.cli("status").stdout
    busy(cluster, "cpu-1")
    cluster.cli("node", "resume", "cpu-0")
    cluster.event("node.adopted", "cpu-0", instance_id=instance)
    assert (job.finish().starts, cluster.ask("health")["problems"]) == (1, {})


def test_a_fault_in_steering_stops_neither_the_lifecycle_nor_npu_jobs(lab):
    cluster = lab(npu=dynamic(NPU), daemon=False)
    program = (
        "from slurmhelper.runtime import steering; steering.SteeringUpdates.steer = None\n"
        "from slurmhelper.cli.main import main; main()"
    )
    with subprocess.Popen([sys.executable, "-c", program, "daemon"], env=cluster.env) as daemon:
        try:
            until(lambda: npus.gate(cluster), "the gate")
            cluster.sbatch("--gres=npu:2").reaches("COMPLETED")
            assert "TypeError" in cluster.event("cluster.steering_stopped")["data"]["message"]
        finally:
            daemon.terminate()
    assert daemon.returncode == 0
