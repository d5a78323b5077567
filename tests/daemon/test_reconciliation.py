"""Finding the truth again after hooks, the daemon, the store or slurmctld have failed."""

import asyncio
import uuid

import pytest

from slurmhelper.lab.cluster import Part
from slurmhelper.providers.contract import Order
from slurmhelper.providers.registry import load_settings, open_providers
from tests.harness.cluster import CPU, TPU, dynamic, static
from tests.harness.waiting import until, until_equal

pytestmark = pytest.mark.slurm


@pytest.fixture
def platform(enter):
    """The lab's provider, used behind the daemon's back."""

    def use(cluster, work):
        enter(cluster)
        return asyncio.run(work(open_providers(load_settings(cluster.layout.config))["here"]))

    return use


def test_without_any_hook_nodes_still_come_and_go(lab):
    cluster = lab(cpu=dynamic(CPU, idle_timeout=1), keys={"slurm": {"poll_interval": 1}})
    for hook in ("resume", "suspend"):
        (cluster.layout.rendered / "hooks" / hook).write_text("#!/bin/sh\nexit 1\n")
    job = cluster.sbatch()
    cluster.moved("cpu-0", "UNPROVISIONED", cause="idle_timeout")
    assert (job.state, cluster.slurmds()) == ("COMPLETED", {})


def test_what_happened_while_the_daemon_was_dead_is_caught_up(lab):
    cluster = lab(cpu=dynamic(CPU, 2, idle_timeout=1))
    job = cluster.sbatch("-w", "cpu-0", hold=True).runs()
    cluster.lab.kill(Part.DAEMON)
    job.finish()
    cluster.sbatch("-w", "cpu-1")
    until(lambda: "POWERING_DOWN" in cluster.flags("cpu-0"), "Slurm's power-down")
    until(lambda: "POWERING_UP" in cluster.flags("cpu-1"), "Slurm's power-up")
    cluster.lab.start(Part.DAEMON)
    cluster.moved("cpu-0", "UNPROVISIONED")
    cluster.moved("cpu-1", "ACTIVE")


def test_an_orphan_is_deleted_with_an_event_of_its_own(lab, platform):
    cluster = lab(cpu=dynamic(CPU, 2), boot_time="1h")
    orders = [Order(str(uuid.uuid4()), (node,)) for node in ("cpu-1", "cpu-9")]
    made = platform(cluster, lambda provider: provider.create("cpu", orders))
    for instance in made.instances:
        cluster.event("node.orphan", instance.node, instance_id=instance.id)
    until(lambda: not platform(cluster, lambda provider: provider.list()), "no instance")
    assert [each["state"] for each in cluster.ask("status")["nodes"]] == ["UNPROVISIONED"] * 2


def test_an_instance_deleted_behind_our_back_fails_its_node(lab, platform):
    cluster = lab(cpu=dynamic(CPU))
    job = cluster.sbatch(hold=True).runs()

    async def delete_all(provider):
        await provider.delete(await provider.list())

    platform(cluster, delete_all)
    cluster.moved("cpu-0", "FAILED", cause="vanished")
    job.runs(times=2).finish()


def test_a_lost_store_loses_history_but_no_node_or_job(lab):
    cluster = lab(cpu=static(CPU, 2) | dynamic(CPU), tpu=dynamic(TPU, 2))
    cluster.reaches("cpu-[0-1]", "ACTIVE")
    jobs = [cluster.sbatch(*how, hold=True) for how in (["-w", "cpu-2"], ["-p", "tpu", "-N2"])]
    cluster.cli("node", "stop", "cpu-1", "--wait")
    for job in jobs:
        job.runs()

    def summary():
        return [(e["node"], e["state"], e["instance_id"]) for e in cluster.ask("status")["nodes"]]

    before = summary()
    cluster.lab.kill(Part.DAEMON)
    for file in (cluster.folder / "state").glob("*.db*"):
        file.unlink()
    cluster.lab.start(Part.DAEMON)
    until_equal(summary, before)
    cluster.event("node.adopted", "cpu-1", to="SUSPENDED")
    until(lambda: "run `slurmhelper restore " in cluster.cli("status").stderr, "the advice")
    assert [job.finish().starts for job in jobs] == [1, 1]
    cluster.moved("tpu-0", "UNPROVISIONED", cause="job_end")


def test_a_damaged_store_is_a_clear_error_and_nothing_is_touched(lab):
    cluster = lab(cpu=static(CPU))
    cluster.reaches("cpu-0", "ACTIVE")
    cluster.lab.kill(Part.DAEMON, 15)
    store = cluster.folder / "state/slurmhelper.db"
    store.write_bytes(damaged := store.read_bytes()[:4096] + b"\xff" * 20_000)
    said = cluster.cli("daemon", check=False)
    assert (said.returncode, "Traceback" in said.stderr) == (1, False)
    assert f"{store} is damaged" in said.stderr
    assert (store.read_bytes(), list(cluster.slurmds())) == (damaged, ["cpu-0"])


def test_while_the_store_cannot_be_written_nothing_is_created_or_deleted(lab):
    cluster = lab(cpu=dynamic(CPU, 2, idle_timeout=1))
    job = cluster.sbatch("-w", "cpu-0", hold=True).runs()
    with cluster.disk_full():
        job.finish()
        waiting = cluster.sbatch("-w", "cpu-1")
        until(lambda: "store" in cluster.ask("health")["problems"], "the error")
        until(lambda: "POWERING_DOWN" in cluster.flags("cpu-0"), "Slurm's power-down")
        until(lambda: "POWERING_UP" in cluster.flags("cpu-1"), "Slurm's power-up")
        assert "cannot be used" in cluster.cli("pause", check=False).stderr
        assert list(cluster.slurmds()) == ["cpu-0"]
    cluster.moved("cpu-0", "UNPROVISIONED")
    waiting.reaches("COMPLETED")
    sequences = [int(event["sequence"]) for event in cluster.events()]
    assert sequences == list(range(1, len(sequences) + 1))


def test_a_dead_slurmctld_is_not_an_empty_cluster(lab):
    cluster = lab(cpu=dynamic(CPU), keys={"slurm": {"poll_interval": 1, "timeout": 5}})
    job = cluster.sbatch(hold=True).runs()
    cluster.lab.kill(Part.SLURMCTLD, 15)
    until(lambda: "slurm" in cluster.ask("health")["problems"], "the outage to be reported")
    cluster.lab.start(Part.SLURMCTLD)
    until(lambda: not cluster.ask("health")["problems"], "the outage to end")
    assert job.finish().starts == 1
    assert cluster.path("cpu-0") == [("CREATING", "job"), ("ACTIVE", "registered")]


@pytest.mark.parametrize("state", ["DRAIN", "DOWN"])
def test_an_administrators_hold_and_its_reason_survive_everything(lab, state):
    reason = "ticket 42: bad DIMM, State=RESUME"
    cluster = lab(
        idle=dynamic(CPU, idle_timeout=2),
        failing=static(CPU),
        stopped=static(CPU),
        tpu=dynamic(TPU, 2),
    )
    cluster.reaches("failing-0,stopped-0", "ACTIVE")
    asks = (["-p", "idle"], ["-p", "tpu", "-N2"])
    jobs = [cluster.sbatch(*ask, "--no-requeue", hold=True) for ask in asks]
    for job in jobs:
        job.runs()
    nodes = ("idle-0", "failing-0", "stopped-0", "tpu-1")
    cluster.update(",".join(nodes), f"State={state}", f"Reason={reason}")

    cluster.inject("host-error", "failing-0")
    cluster.cli("node", "stop", "stopped-0", "--wait")
    for job in jobs:
        job.release()
    cluster.cli("node", "resume", "stopped-0", "--wait")
    cluster.moved("failing-0", "ACTIVE", nth=2)
    cluster.reaches("idle-0,tpu-1", "UNPROVISIONED")

    def holds():
        shown = [(cluster.flags(node), cluster.slurm_node(node)["Reason"]) for node in nodes]
        return [(flags & {"DRAIN", "DOWN"}, why) for flags, why in shown]

    until_equal(holds, [({state}, reason)] * 4)
    cluster.update(",".join(nodes), "State=RESUME")
    for partition in ("idle", "failing", "stopped"):
        cluster.sbatch("-p", partition).reaches("COMPLETED")
