"""An account's budget on a real cluster."""

import struct
import time

import pytest

from slurmhelper.lab.cluster import Part
from slurmhelper.lab.files import SiteFiles
from slurmhelper.lab.machine import require
from tests.harness import npus
from tests.harness.budgets import (
    PLENTY,
    PRICE,
    await_filter,
    is_deferred,
    keys,
    set_budget,
    shown,
    use_up,
)
from tests.harness.cluster import CPU, NPU, dynamic, seconds, static
from tests.harness.waiting import until

pytestmark = [pytest.mark.tools, pytest.mark.long]


PHYSICS = ("-A", "physics")
REASON = "the monthly budget of the account physics is used up"


def queue(cluster, *options):
    return cluster.run("squeue", "-hr", *options).stdout.split()


def comment(job):
    return job.cluster.run("squeue", "-hj", job.id, "-O", "admin_comment:300").stdout


def test_an_account_is_warned_and_stopped_and_gets_its_jobs_back_as_they_were(lab):
    site = SiteFiles(f"{npus.PROMPT}\nEnforcePartLimits=ALL")
    cluster = lab(
        cpu=static(CPU, 2, price=PRICE),
        npu=static(NPU, price=PRICE),
        keys=keys(monthly_budget=6),
        site=lambda _: site,
    )
    cluster.reaches("cpu-[0-1],npu-0", "ACTIVE")
    held = cluster.sbatch(*PHYSICS, "--hold")
    timed = cluster.sbatch(*PHYSICS, "--begin=now+1hour")
    own_time = shown(timed, "EligibleTime")
    running = cluster.sbatch(*PHYSICS, "--exclusive", "-w", "cpu-0", hold=True)
    behind = cluster.sbatch(*PHYSICS, "-w", "cpu-0", "--array=1-3")
    exceeded = cluster.event("cluster.account_budget_exceeded", account="physics", limit=6)
    assert exceeded["data"]["spent"] >= 6
    assert cluster.event("cluster.account_budget_warning")["sequence"] < exceeded["sequence"]
    await_filter(cluster)

    # cpu-1 and npu-0 are idle, so Slurm would start these at once.
    said = cluster.run("sbatch", "--parsable", "-A", "PHYSICS", "--wrap", "true")
    assert REASON in said.stderr
    assert cluster.run("srun", *PHYSICS, "--immediate=1", "true", check=False).returncode
    new, npu = cluster.sbatch(*PHYSICS), npus.submit(cluster, 4, *PHYSICS, hold=False)
    assert is_deferred(new)
    assert is_deferred(npu)
    assert REASON in cluster.cli("status").stderr
    assert REASON in cluster.cli("doctor", check=False).stdout
    cluster.sbatch("-A", "biology").reaches("COMPLETED")
    npus.submit(cluster, 8, "-A", "biology", hold=False).reaches("COMPLETED")
    until(lambda: is_deferred(behind) and is_deferred(held), "the waiting jobs to be deferred")
    running.finish()
    until(lambda: "budget of the account physics" in comment(new), "a comment")
    assert "budget of the account physics for" in cluster.cli("cost", "--by", "account").stdout

    cluster.cli("pause")
    cluster.lab.kill(Part.DAEMON)
    cluster.lab.restart(Part.SLURMCTLD)
    cluster.run("scontrol", "reconfigure")
    orphan = cluster.sbatch(*PHYSICS)
    assert is_deferred(orphan)
    assert queue(cluster, *PHYSICS, "-o", "%T") == ["PENDING"] * 9

    cluster.edit(lambda config: config["cost"].pop("accounts"))
    cluster.lab.start(Part.DAEMON)
    cluster.event("cluster.account_budget_restored", account="physics")
    left = {str(held.id), str(timed.id)}
    until(lambda: set(queue(cluster, "-o", "%i")) == left, "the other jobs to end")
    assert [job.starts for job in (running, new, npu, orphan)] == [1] * 4
    assert (held.field("%r"), is_deferred(held)) == ("JobHeldUser", False)
    assert shown(timed, "EligibleTime") == own_time
    assert len(cluster.events("cluster.account_budget_exceeded")) == 1


def test_the_sites_own_nodes_still_run_the_accounts_jobs(lab):
    def site(layout):
        return SiteFiles(f"""
            {npus.PROMPT}
            EnforcePartLimits=ALL
            NodeName=own1 CPUs=2 NodeAddr=127.0.0.1 NodeHostname=localhost RealMemory=500 \
                Port={layout.spare_ports[0]}
            PartitionName=own Nodes=own1 DefMemPerCPU=100
            PartitionName=all Nodes=ALL DefMemPerCPU=100
        """)

    cluster = lab(
        cpu=static(CPU, 2, price=PRICE, features=["new"], partitions=["all"]) | dynamic(CPU),
        keys=keys(),
        site=site,
    )
    slurmd = require("slurmd")
    cluster.lab.spawn("own1", [slurmd, "-D", "-N", "own1", "-d", slurmd.with_name("slurmstepd")])
    cluster.reaches("cpu-[0-1]", "ACTIVE")
    first = cluster.sbatch(*PHYSICS, hold=True).runs()
    partitions = cluster.run("scontrol", "show", "partition").stdout
    use_up(cluster)
    first.finish()

    own = cluster.sbatch(*PHYSICS, "-p", "own", "--exclusive", hold=True)
    assert not is_deferred(own)
    own.runs()
    either = cluster.sbatch(*PHYSICS, "-p", "cpu,own")
    shared = cluster.sbatch(*PHYSICS, "-p", "all", "--array=1-2")
    only_ours = cluster.sbatch(*PHYSICS, "-p", "all", "-C", "new", "-x", "cpu-0")
    at_home = cluster.sbatch(*PHYSICS, "-p", "all", "-x", "cpu-[0-1]", "--hold")
    imitation = f"x\nJobId={only_ours.id} JobName=y ExcNodeList=cpu-0,cpu-0,cpu-0,cpu-[0-1] z"
    cluster.sbatch("-J", imitation, "--hold")
    named = cluster.sbatch(*PHYSICS, "-p", "all", "-w", "cpu-0")
    until(lambda: only_ours.field("%r") == "BadConstraints", "Slurm to find no node for a job")
    assert cluster.run("scontrol", "show", "partition").stdout == partitions
    own.finish()
    assert either.reaches("COMPLETED").nodes == ["own1"]
    until(lambda: shared.field("%T %N").split() == ["COMPLETED", "own1"] * 2, "the array")
    assert is_deferred(named)

    cluster.edit(lambda config: config["nodesets"]["cpu"].update(max_dynamic_node_count=0))
    cluster.cli("apply", "--yes")
    assert (only_ours.state, only_ours.field("%x")) == ("PENDING", "cpu-[0-1]")

    cluster.restart("daemon")
    set_budget(cluster, monthly_budget=PLENTY)
    assert named.reaches("COMPLETED").nodes == ["cpu-0"]
    assert only_ours.reaches("COMPLETED").nodes == ["cpu-1"]
    assert only_ours.field("%x") == "cpu-0"
    assert at_home.field("%x") == "cpu-[0-1]"


def write_zone(path, offset):
    header = struct.pack(">4s16x6l", b"TZif", 0, 0, 0, 0, 1, 4)
    path.write_bytes(header + struct.pack(">lBB4s", offset, 0, 0, b"LAB"))


def test_the_jobs_start_by_themselves_in_the_next_period(lab, folder, monkeypatch):
    monkeypatch.setenv("PYTHONTZPATH", str(folder))
    noon = 43200 - int(time.time()) % 86400
    write_zone(folder / "Noon", noon)
    site = SiteFiles(npus.PROMPT)
    cluster = lab(cpu=static(CPU, price=PRICE), keys=keys("UTC"), site=lambda _: site)
    cluster.edit(lambda config: config["cost"].update(time_zone="Noon"))
    cluster.cli("reload")
    first = cluster.sbatch(*PHYSICS, hold=True).runs()
    use_up(cluster, "daily_budget")
    waiting = cluster.sbatch(*PHYSICS, script="date +%s")
    first.finish()

    # The same day, in a zone where it is about to end.
    midnight = int(time.time()) + 4
    write_zone(folder / "Late", noon + 86400 - (midnight + noon) % 86400)
    cluster.edit(lambda config: config["cost"].update(time_zone="Late"))
    cluster.cli("reload")
    assert seconds(cluster.event("cluster.account_budget_restored")) >= midnight
    waiting.runs()
    assert int(waiting.output.split()[0]) >= midnight
