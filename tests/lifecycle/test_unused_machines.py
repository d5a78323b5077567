"""No machine leaks, and none sits unusable in silence."""

import json
import re
import signal
import time
import urllib.request

import pytest

from slurmhelper.lab.cluster import Part
from slurmhelper.lab.files import SiteFiles
from tests.harness.cloud import Cloud
from tests.harness.cluster import CPU, dynamic, seconds, static
from tests.harness.waiting import until, until_equal

pytestmark = pytest.mark.slurm


BRISK = {"slurm": {"poll_interval": 1}}


def unavailable(cluster):
    return cluster.ask("status")["unavailable"]


def shown_as(cluster, nodes, condition):
    def conditions():
        found = unavailable(cluster)
        return {node: found.get(node, {}).get("condition") for node in nodes}

    until_equal(conditions, dict.fromkeys(nodes, condition))


def instances(cluster, nodes):
    return {node: cluster.entry(node)["instance_id"] for node in nodes}


def job_on(cluster, node, *options, hold=False):
    return cluster.sbatch("-p", node.rpartition("-")[0], "-w", node, *options, hold=hold)


def busy(cluster, *nodes):
    jobs = [job_on(cluster, node, "--no-requeue", hold=True) for node in nodes]
    cluster.reaches(",".join(nodes), "ACTIVE")
    return [job.runs() for job in jobs]


def each_runs_a_job(cluster, nodes):
    for job in [job_on(cluster, node) for node in nodes]:
        job.reaches("COMPLETED")


def ends(slurmd, node):
    until(lambda: not slurmd.is_running(), f"the instance of {node} to be deleted")


def reload(cluster, nodesets, **keys):
    for name in nodesets:
        cluster.edit(lambda config, name=name: config["nodesets"][name].update(keys))
    cluster.cli("reload")


def test_an_instance_at_a_nodes_former_provider_is_deleted_once_it_has_no_job(lab):
    providers = {name: {"type": "local", "poll_interval": 0.3} for name in ("old", "new")}
    cluster = lab(cpu=dynamic(CPU, 2, provider="old"), keys=BRISK | {"providers": providers})
    job, brief = busy(cluster, "cpu-0", "cpu-1")
    brief.finish()
    before, slurmds = instances(cluster, ["cpu-0", "cpu-1"]), cluster.slurmds()
    cluster.lab.kill(Part.DAEMON, signal.SIGTERM)
    for file in (cluster.folder / "state").glob("*.db*"):
        file.unlink()
    cluster.edit(lambda config: config["nodesets"]["cpu"].update(provider="new"))
    cluster.lab.start(Part.DAEMON)

    cluster.event("node.orphan", "cpu-1", instance_id=before["cpu-1"])
    ends(slurmds["cpu-1"], "cpu-1")  # So the other would be gone by now, but for its job.
    assert slurmds["cpu-0"].is_running()
    assert job.finish().starts == 1
    cluster.event("node.orphan", "cpu-0", instance_id=before["cpu-0"])
    ends(slurmds["cpu-0"], "cpu-0")
    each_runs_a_job(cluster, before)


@pytest.mark.long
def test_a_node_that_leaves_its_partition_finishes_its_job_loses_its_instance_and_can_return(lab):
    idle_timeout = 4
    cluster = lab(
        cpu=static(CPU, 3, idle_timeout=idle_timeout) | dynamic(CPU),
        patient=static(CPU, 2, idle_timeout="1h"),
        keys=BRISK,
    )
    cluster.reaches("cpu-[0-2],patient-[0-1]", "ACTIVE")
    jobs, slurmds = busy(cluster, "cpu-2", "cpu-3"), cluster.slurmds()
    removed = ["cpu-1", "cpu-2", "cpu-3", "patient-1"]
    for name in ("cpu", "patient"):
        cluster.run("scontrol", "update", f"PartitionName={name}", f"Nodes={name}-0")
    shown_as(cluster, removed, "unknown_to_slurm")

    ends(slurmds["cpu-1"], "cpu-1")  # So the jobs have outlasted the idle timeout.
    assert [slurmds[node].is_running() for node in removed[1:]] == [True] * 3
    released = time.monotonic()
    for job in jobs:
        job.release()
    ends(slurmds["cpu-2"], "cpu-2")
    assert time.monotonic() - released > idle_timeout / 2
    ends(slurmds["cpu-3"], "cpu-3")
    assert [job.finish().starts for job in jobs] == [1, 1]

    cluster.cli("node", "delete", "patient-1", "--force", "--wait")
    assert sorted(cluster.slurmds()) == ["cpu-0", "patient-0"]

    for name, nodes in [("cpu", "cpu-[0-3]"), ("patient", "patient-[0-1]")]:
        cluster.run("scontrol", "update", f"PartitionName={name}", f"Nodes={nodes}")
    each_runs_a_job(cluster, removed)
    shown_as(cluster, removed, None)


@pytest.mark.long
def test_a_reboot_that_outlasts_resume_timeout_ends_as_the_administrator_meant(lab, folder, slurm):
    if slurm.release >= (26, 5):
        pytest.skip("this release gives a reboot the partition's ResumeTimeout, which is longer")
    # Slurm looks for overdue reboots only every 30 s, so all the cases share one wait.
    cloud, boot_timeout = Cloud(folder), 35
    cluster = lab(
        **{name: static(CPU, 2, first_port=20_000) for name in ("late", "down")},
        lost=static(CPU, 2, first_port=21_000, boot_timeout=boot_timeout),
        site=lambda _: SiteFiles(f"{cloud.slurm_conf()}ResumeTimeout=5\nRebootProgram=/bin/true"),
        keys=BRISK | {"providers": cloud.providers},
    )
    late, down, lost = ([f"{name}-0", f"{name}-1"] for name in ("late", "down", "lost"))
    nodes = late + down + lost
    cluster.reaches(",".join(nodes), "ACTIVE")
    before, asked = instances(cluster, nodes), time.time()
    for node in nodes:
        state = "down" if node in down else "resume"
        reason = ["reason=new kernel"] if node.endswith("1") else []
        cluster.run("scontrol", "reboot", "ASAP", f"nextstate={state}", *reason, node)

    def slurm_says(words, about):
        return all(words in cluster.slurm_node(node)["Reason"] for node in about)

    until(lambda: slurm_says("reboot issued", late + down), "the reboots to begin")
    cloud.halt(before.values(), "running")
    shown_as(cluster, nodes, "rebooting")
    for node in nodes:
        cluster.event("node.unavailable", node, condition="rebooting")
    until(lambda: slurm_says("timed out", late), "the timeout")
    shown_as(cluster, late, "rebooting")

    cloud.halt([before[node] for node in late + down], "starting")
    each_runs_a_job(cluster, late)
    for node in late:
        cluster.event("node.available", node)

    for node in lost:
        assert seconds(cluster.moved(node, "FAILED")) - asked > boot_timeout - 2
    each_runs_a_job(cluster, lost)
    assert not {before[node] for node in lost} & cloud.machines().keys()

    shown_as(cluster, down, "down")
    assert all("DOWN" in cluster.flags(node) for node in down)
    assert instances(cluster, late + down) == {node: before[node] for node in late + down}
    shown_as(cluster, late + lost, None)


def test_power_down_asap_with_a_reason_replaces_the_instance_and_leaves_no_drain(lab):
    cluster = lab(cpu=static(CPU) | dynamic(CPU, 2), keys=BRISK)
    nodes = ["cpu-0", "cpu-1"]
    jobs, slurmds = busy(cluster, *nodes), cluster.slurmds()
    cluster.update("cpu-[0-1]", "State=POWER_DOWN_ASAP", "Reason=new-image")
    busy(cluster, "cpu-2")  # So the daemon has seen the drain that Slurm will lift.
    assert [job.finish().starts for job in jobs] == [1, 1]
    for node in nodes:
        ends(slurmds[node], node)
    cluster.moved("cpu-0", "ACTIVE", nth=2)
    cluster.moved("cpu-1", "UNPROVISIONED")
    cluster.usable("cpu-1")
    each_runs_a_job(cluster, nodes)
    assert [node for node in nodes if "DRAIN" in cluster.flags(node)] == []
    shown_as(cluster, nodes, None)


@pytest.mark.long
def test_a_node_whose_registration_was_refused_runs_a_job_once_its_memory_is_corrected(lab):
    # Without config_overrides, slurmd reports this machine's real memory.
    site = SiteFiles("SlurmdParameters=allow_ecores")
    shape = {"cpus": 1, "memory": "1000T"}
    cluster = lab(
        once=dynamic(shape),
        broken=dynamic(shape, max_boot_failures=1),
        site=lambda _: site,
        keys=BRISK,
    )
    nodes = ["once-0", "broken-0"]
    cluster.update("once-0", "State=POWER_UP")
    job = job_on(cluster, "broken-0", "--mem=1")
    for node in nodes:
        cluster.moved(node, "FAILED", cause="invalid_registration")
        cluster.moved(node, "UNPROVISIONED")
    cluster.run("scancel", job.id)
    until(lambda: "POWERED_DOWN" in cluster.flags("once-0"), "Slurm's power-down")

    reload(cluster, ["once", "broken"], memory="100M")
    cluster.cli("lab", "render", cluster.folder)
    cluster.cli("breaker", "reset", "broken")
    each_runs_a_job(cluster, nodes)
    shown_as(cluster, nodes, None)


def test_a_static_count_that_is_reduced_and_restored_under_a_job_costs_no_instance(lab):
    # In between, one node is no longer configured, and the other is dynamic.
    cluster = lab(only=static(CPU, 2), mixed=static(CPU, 2) | dynamic(CPU), keys=BRISK)
    nodes = ["only-1", "mixed-1"]
    jobs, before = busy(cluster, *nodes), instances(cluster, nodes)

    def drained():
        return [node for node in nodes if "DRAIN" in cluster.flags(node)]

    reload(cluster, ["only", "mixed"], static_node_count=1)
    until_equal(drained, nodes)
    reload(cluster, ["only", "mixed"], static_node_count=2)
    until_equal(drained, [])
    assert [job.finish().starts for job in jobs] == [1, 1]
    each_runs_a_job(cluster, nodes)
    assert instances(cluster, nodes) == before


@pytest.mark.parametrize("action", ["stop", "repair"])
@pytest.mark.long
def test_an_action_that_the_platform_refuses_leaves_the_node_in_service(lab, folder, action):
    cloud = Cloud(folder)
    cloud.refuse(action, "this machine is protected")
    gpu = static(CPU, accelerator=cloud.gpu(), first_port=20_000) | dynamic(CPU)
    site = SiteFiles(cloud.slurm_conf())
    cluster = lab(gpu=gpu, site=lambda _: site, keys=BRISK | {"providers": cloud.providers})
    nodes = ["gpu-0", "gpu-1"]
    each_runs_a_job(cluster, nodes)
    cluster.reaches("gpu-[0-1]", "ACTIVE")
    before = instances(cluster, nodes)
    for node in nodes:
        said = cluster.cli("node", action, node, "--wait", check=False)
        assert (said.returncode, "this machine is protected" in said.stderr) == (1, True), said
    cluster.reaches("gpu-[0-1]", "ACTIVE")
    each_runs_a_job(cluster, nodes)
    assert instances(cluster, nodes) == before
    assert cloud.machines().keys() == set(before.values())


@pytest.mark.long
def test_an_administrators_drain_shows_wherever_an_operator_looks(lab):
    cluster = lab(cpu=static(CPU, 2), keys=BRISK, daemon=False)
    port = cluster.layout.spare_ports[0]
    cluster.edit(lambda content: content.update(metrics={"port": port}))
    cluster.lab.start(Part.DAEMON)
    cluster.reaches("cpu-[0-1]", "ACTIVE")

    def row():
        return re.search(r"(?m)^.*\bcpu-1 +ACTIVE.*", cluster.cli("status", "cpu-1").stdout)[0]

    def warnings():
        found = json.loads(cluster.cli("doctor", "--json").stdout)["findings"]
        return [each["level"] for each in found if "cpu-1" in each["message"]]

    def counted():
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics", timeout=60) as reply:
            lines = reply.read().decode().splitlines()
        parts = ("slurmhelper_unavailable_nodes{", 'nodeset="cpu"', 'condition="drained"')
        return sum(float(line.split()[-1]) for line in lines if all(p in line for p in parts))

    assert ("idle" in row(), warnings(), counted()) == (True, [], 0)
    cluster.update("cpu-1", "State=DRAIN", "Reason=bad DIMM")
    cluster.event("node.unavailable", "cpu-1", condition="drained", reason="bad DIMM")
    listed = json.loads(cluster.cli("status", "--json").stdout)["unavailable"]
    assert listed == {"cpu-1": {"condition": "drained", "reason": "bad DIMM"}}
    shown = row()
    assert [word for word in ("drained", "bad DIMM", "idle") if word in shown] == [
        "drained",
        "bad DIMM",
    ]
    assert (warnings(), counted()) == (["warning"], 1)

    cluster.update("cpu-1", "State=RESUME")
    cluster.event("node.available", "cpu-1")
    until_equal(lambda: unavailable(cluster), {})
    assert ("idle" in row(), warnings(), counted()) == (True, [], 0)
    assert cluster.events("node.unavailable", "cpu-0") == []
