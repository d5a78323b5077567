import json
import signal
import time
from datetime import UTC, datetime, timedelta

import pytest

from slurmhelper.lab.cluster import Part
from slurmhelper.lab.files import SiteFiles
from tests.harness import npus
from tests.harness.cluster import CPU, NPU, TPU, dynamic
from tests.harness.waiting import until, until_equal

pytestmark = pytest.mark.slurm


QUICK = {"slurm": {"poll_interval": 1}}
PROMPT = {"site": lambda _: SiteFiles(npus.PROMPT)}


def warm(cluster):
    return sorted(cluster.ask("status")["warm"])


def has_warm(cluster, count):
    until(lambda: len(warm(cluster)) == count, f"{count} warm nodes")
    return warm(cluster)


def set_keys(cluster, nodeset, **keys):
    cluster.edit(lambda content: content["nodesets"][nodeset].update(keys))
    return cluster.cli("reload").stdout


def comes_and_goes(cluster, node):
    done = len(cluster.events("node.teardown", node))
    cluster.sbatch("-w", node, "-p", node.partition("-")[0]).runs()
    return cluster.event("node.teardown", node, nth=done + 1)


@pytest.mark.long
def test_a_pool_is_refilled_lets_its_surplus_go_and_has_its_own_cost(lab):
    pool = {"warm": {"idle_nodes": 2}, "idle_timeout": 2, "price": {"compute": 36}}
    cluster = lab(cpu=dynamic(CPU, 4, **pool), keys=QUICK)
    first = has_warm(cluster, 2)
    assert cluster.path(first[0]) == [("CREATING", "warm"), ("ACTIVE", "registered")]
    job = cluster.sbatch("--exclusive", hold=True).runs()
    assert job.nodes[0] in first
    until(lambda: len(cluster.slurmds()) == 3 and job.nodes[0] not in warm(cluster), "a refill")
    has_warm(cluster, 2)
    assert "cpu: 2 of 2 warm nodes ready" in cluster.cli("status").stdout
    assert not cluster.events("node.teardown")

    job.finish()
    gone = cluster.event("node.teardown", cause="idle_timeout")["subject"]
    cluster.moved(gone, "UNPROVISIONED")
    assert sorted(cluster.slurmds()) == has_warm(cluster, 2)
    total = json.loads(cluster.cli("cost", "--json").stdout)["total"]
    assert total["warm"] > 0
    parts = ("busy", "idle", "warm", "boot_and_teardown")
    assert abs(sum(total[key] for key in parts) - total["total"]) < 1e-4

    # A drained node is no use to the pool, and keeps its reason when it goes.
    drained = warm(cluster)[0]
    cluster.update(drained, "State=DRAIN", "Reason=fan")
    cluster.moved(drained, "UNPROVISIONED")
    assert drained not in has_warm(cluster, 2)
    until_equal(lambda: cluster.slurm_node(drained)["Reason"], "fan")

    assert set_keys(cluster, "cpu", warm={}) == "Reloaded.\n"
    cluster.restart(Part.DAEMON)  # Slurm still has the timer that leaves it to the daemon.
    until(lambda: not cluster.slurmds(), "every node to go")


@pytest.mark.long
def test_a_reload_or_a_booking_keeps_nodes_past_slurms_own_timer(lab):
    cluster = lab(cpu=dynamic(CPU, 3, idle_timeout=6), keys=QUICK)
    assert set_keys(cluster, "cpu", warm={"idle_nodes": 1}) == "Reloaded.\n"
    assert has_warm(cluster, 1) == ["cpu-0"]
    assert "2 idle nodes" in cluster.cli("warm", "cpu", 2, "--for", "1h").stdout
    assert has_warm(cluster, 2) == ["cpu-0", "cpu-1"]
    began = time.time()

    def renewed_twice_its_time():
        last_busy = cluster.slurm_node("cpu-0")["LastBusyTime"]
        return datetime.fromisoformat(last_busy).timestamp() > began + 12

    until(renewed_twice_its_time, "Slurm's timer to be renewed")
    assert not cluster.events("node.teardown")
    assert cluster.cli("doctor", check=False).stdout.count("out of date") == 0

    cluster.restart(Part.DAEMON)
    assert [each["idle_nodes"] for each in cluster.ask("status")["bookings"]] == [2]
    cluster.cli("warm", "cpu", 0)
    cluster.event("cluster.pool_resized", idle_nodes=1, nth=2)
    until(lambda: len(cluster.slurmds()) == 1, "the surplus to go")
    refused = cluster.cli("warm", "cpu", 4, "--for", "1h", check=False)
    assert (refused.returncode, "at most 3" in refused.stderr) == (2, True)


def test_jobs_take_a_warm_node_before_one_that_boots(lab):
    pool = {"warm": {"idle_nodes": 1}}
    nodesets = {"cpu": dynamic(CPU, 3, **pool), "npu": dynamic(NPU, 3, **pool)}
    cluster = lab(keys=QUICK, **PROMPT, **nodesets)
    has_warm(cluster, 2)
    # The warm ones are to be those that Slurm would take last.
    for node in ("cpu-2", "npu-2"):
        cluster.update(node, "State=POWER_UP")
    cluster.reaches("cpu-2,npu-2", "ACTIVE")
    cluster.cli("node", "delete", "cpu-0,npu-0", "--wait")
    cluster.usable("cpu-0")
    cluster.usable("npu-0")
    cluster.edit(lambda content: content["providers"]["here"].update(boot_time=600))
    for nodeset in ("cpu", "npu"):
        set_keys(cluster, nodeset, warm={"idle_nodes": 3})
    for node in ("cpu-0", "cpu-1", "npu-0", "npu-1"):
        until(lambda node=node: cluster.entry(node)["instance_id"], f"{node} to boot")
    jobs = [cluster.sbatch("-p", "cpu"), cluster.sbatch("--gres=npu:2")]
    assert [job.runs().nodes for job in jobs] == [["cpu-2"], ["npu-2"]]

    set_keys(cluster, "cpu", warm={})
    until_equal(lambda: cluster.slurm_node("cpu-0")["Weight"], "1")


def test_a_warm_slice_serves_one_job_even_if_the_daemon_never_saw_it(lab):
    cluster = lab(tpu=dynamic(TPU, 4, warm={"idle_nodes": 2}), keys=QUICK, **PROMPT)
    first = has_warm(cluster, 2)
    job = cluster.sbatch("-N2", hold=True).runs()
    assert job.nodes == first
    until(lambda: warm(cluster) not in ([], first), "the other slice")
    second = warm(cluster)
    job.finish()
    cluster.moved(first[0], "UNPROVISIONED", cause="job_end")

    cluster.lab.kill(Part.DAEMON, signal.SIGTERM)
    unseen = cluster.sbatch("-N2", hold=True).runs()
    following = cluster.sbatch("-N2", "-w", ",".join(second))
    assert unseen.finish().nodes == second
    until(lambda: following.starts or "POWERING_DOWN" in cluster.flags(second[0]), "its end")
    assert not following.starts
    cluster.lab.start(Part.DAEMON)
    cluster.event("node.teardown", second[0])
    following.reaches("COMPLETED")
    until(lambda: len(cluster.slurmds()) == 2 == len(warm(cluster)), "a new slice")
    set_keys(cluster, "tpu", warm={})
    until(lambda: not cluster.slurmds(), "the unused slice to go")


@pytest.mark.long
def test_a_schedule_and_a_booking_start_their_nodes_a_measured_boot_ahead(lab):
    cluster = lab(cpu=dynamic(CPU, 3, idle_timeout=1, boot_timeout="1h"), keys=QUICK)
    begins, ends = (f"{datetime.now(UTC) + timedelta(hours=h):%H:%M}" for h in (-1, 1))
    set_keys(cluster, "cpu", warm={"schedule": [{"from": begins, "to": ends, "idle_nodes": 1}]})
    has_warm(cluster, 1)
    # A boot has been measured, so these need not start an hour ahead.
    cluster.cli("warm", "cpu", 3, "--at", "now+30m", "--for", "1h")
    cluster.cli("warm", "cpu", 2, "--for", "1h")
    cluster.restart("daemon")
    has_warm(cluster, 2)
    assert cluster.cli("status").stdout.count("booked from") == 2
    cluster.cli("warm", "cpu", 0)
    until(lambda: len(cluster.slurmds()) == 1, "the booked node to go")
    assert {e["data"]["idle_nodes"] for e in cluster.events("cluster.pool_resized")} == {1, 2}


def test_nodes_boot_ahead_of_a_reservation_a_start_time_and_a_parents_limit(lab):
    ahead = {"warm": {"boot_ahead": True}, "idle_timeout": 1}
    nodesets = {name: dynamic(CPU, 3, **ahead) for name in ("resv", "late", "child")}
    # The parent must last until the daemon has read its limit, however long that takes.
    site = SiteFiles(f"{npus.PROMPT}\nOverTimeLimit=UNLIMITED")
    cluster = lab(keys=QUICK, site=lambda _: site, **nodesets)
    # No boot has been measured, so they start `boot_timeout` ahead.
    reserve = ("scontrol", "create", "reservation", "StartTime=now+300", "Duration=10")
    cluster.run(*reserve, "ReservationName=class", "Nodes=resv-[1-2]", "Users=root")
    cluster.run(*reserve, "ReservationName=work", "Nodes=resv-0", "Users=root", "Flags=MAINT")
    late = [cluster.sbatch("-p", "late", "--begin=now+300") for _ in range(4)]
    cluster.sbatch("-p", "late", "-N3", "--begin=now+3hours")
    assert has_warm(cluster, 4) == ["late-0", "late-1", "resv-1", "resv-2"]

    cluster.run("scontrol", "delete", "ReservationName=class")
    cluster.run("scancel", *(job.id for job in late))
    until(lambda: not cluster.slurmds(), "the wrong guesses to go")

    parent = cluster.sbatch("-p", "child", "--time=5", "--exclusive", hold=True).runs()
    child = cluster.sbatch("-p", "child", "-N2", f"--dependency=afterany:{parent.id}")
    assert not warm(cluster)
    cluster.run("scontrol", "update", f"JobId={parent.id}", "EndTime=now+4")
    second = has_warm(cluster, 1)
    parent.release()
    assert child.runs().nodes == [*parent.nodes, *second]
    assert not cluster.events(subject="child-2")


def test_never_keeps_a_node_and_auto_begins_with_its_bounds_and_remembers(lab):
    auto = {"idle_timeout": "auto", "min_idle_timeout": 1, "max_idle_timeout": 3}
    cluster = lab(keep=dynamic(CPU, idle_timeout="never"), cpu=dynamic(CPU, **auto), keys=QUICK)
    cluster.sbatch("-p", "keep").runs()
    comes_and_goes(cluster, "cpu-0")
    cluster.restart(Part.DAEMON)
    message = comes_and_goes(cluster, "cpu-0")["data"]["message"]
    assert "auto uses 3s until it has seen 100 jobs" in message
    (timer,) = cluster.ask("status")["idle_timers"]
    assert (timer["mode"], timer["seconds"]) == ("learning", 3)
    assert not timer["reason"].endswith("has 0")
    assert (cluster.state("keep-0"), cluster.ask("status")["idle_until"]) == ("ACTIVE", {})
