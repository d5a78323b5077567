"""Why a job waits: in `explain`, and in the job's AdminComment."""

import json
import re

import pytest

from slurmhelper.lab.cluster import Part
from tests.harness import budgets
from tests.harness.cluster import CPU, NPU, dynamic
from tests.harness.waiting import until

pytestmark = pytest.mark.slurm


QUICK = {"slurm": {"poll_interval": 1}}


def explained(cluster, job):
    return cluster.ask("explain", job=str(job))


def waits_for(cluster, job, cause):
    def found():
        waiting = explained(cluster, job.id)["waiting"]
        return waiting if waiting and waiting["cause"] == cause else None

    return until(found, f"job {job.id} to wait for {cause}")


def comment(cluster, job):
    asked = ("squeue", "-h", "-t", "all", "-j", job.id, "-O", "admin_comment:")
    return cluster.run(*asked).stdout.rstrip("\n").replace("(null)", "")


def says(cluster, job, words):
    until(lambda: words in comment(cluster, job), f"job {job.id} to say {words!r}")
    return comment(cluster, job)


@pytest.mark.long
def test_a_stockout_is_told_beside_the_sites_and_the_users_comments(lab):
    cluster = lab(keys=QUICK, cpu=dynamic(CPU, cooldown=600), other=dynamic(CPU, weight=2))
    cluster.inject("stockout", "cpu-0")
    first = cluster.sbatch("-p", "cpu", "--comment=mine", hold=True)
    waiting = waits_for(cluster, first, "capacity")
    assert waiting["next_at"] == cluster.event("cluster.cooldown")["data"]["until"]
    assert re.fullmatch(
        r"No capacity: .* for cpu\. Waiting since .*\. The next try is at .*\.", waiting["sentence"]
    )
    assert says(cluster, first, "No capacity") == f"[slurmhelper: {waiting['sentence']}]"
    assert waiting["sentence"] in cluster.cli("explain", first.id).stdout
    assert waiting["sentence"] in cluster.run("scontrol", "show", "job", first.id).stdout

    theirs = {'"billed" to é\udcff $(id)\nart ': True, '{"project": 7}': False}
    jobs = {text: cluster.sbatch("-p", "cpu", "--hold", hold=True) for text in theirs}
    for text, job in jobs.items():
        cluster.run("scontrol", "update", f"JobId={job.id}", f"AdminComment={text}")
        cluster.run("scontrol", "release", job.id)
    held, array = cluster.sbatch("-p", "cpu", "--hold"), cluster.sbatch("-p", "cpu", "-a1-9:2%2")
    says(cluster, array, "No capacity")
    assert cluster.run("scontrol", "show", "job", array.id).stdout.count("JobName=") == 1
    assert explained(cluster, f"{array.id}_5")["waiting"]["cause"] == "capacity"
    whole = explained(cluster, array.id)
    assert whole["summary"] == "Slurm knows 5 tasks of this array: 5 pending."
    assert f"{array.id}_[1,3,5,7,9]: No capacity" in cluster.cli("explain", array.id).stdout
    for text, job in jobs.items():
        if theirs[text]:
            assert says(cluster, job, "No capacity").startswith(f"{text} [slurmhelper: ")
        else:
            assert comment(cluster, job) == text
    assert "holds it" in explained(cluster, held.id)["summary"]
    assert comment(cluster, held) == ""

    cluster.run("scontrol", "hold", array.id)
    until(lambda: comment(cluster, array) == "", "the held job to lose its sentence")
    cluster.lab.kill(Part.DAEMON)
    cluster.inject("clear", "cpu-0")
    cluster.lab.start(Part.DAEMON)
    cluster.cli("breaker", "reset", "cpu")
    first.runs()
    until(lambda: comment(cluster, first) == "", "the running job to lose its sentence")
    for text, job in jobs.items():
        until(lambda job=job, text=text: comment(cluster, job) == text, "the site's text alone")
    assert first.field("%k") == "mine"
    said = json.loads(cluster.cli("explain", first.id, "--json").stdout)
    assert (said["state"], said["waiting"]) == ("RUNNING", None)
    assert said["allocation"] == [{"node": "cpu-0", "devices": []}]


@pytest.mark.long
def test_a_boot_and_then_the_breaker_are_told_also_to_an_npu_job(lab):
    rules = {"boot_timeout": 7, "max_boot_failures": 1, "cooldown": 600}
    cluster = lab(keys=QUICK, npu=dynamic(NPU, **rules))
    cluster.inject("hang-boot", "npu-0")
    job = cluster.sbatch("--gres=npu:2")
    assert says(cluster, job, "Its node in npu is booting").startswith("slurmhelper(gres=npu:2;")
    assert "did not register" in waits_for(cluster, job, "breaker")["detail"]
    assert says(cluster, job, "breaker is open").count("slurmhelper") == 2
    assert "breaker is open" in cluster.cli("explain", job.id).stdout
    assert explained(cluster, job.id)["candidates"]


@pytest.mark.long
def test_an_accounts_budget_and_the_clusters_are_told_without_their_amounts(lab):
    cluster = lab(keys=budgets.keys(), cpu=dynamic(CPU, 2, price=budgets.PRICE))
    cluster.sbatch("-A", "physics", "--exclusive", hold=True).runs()
    budgets.use_up(cluster)
    cluster.event("cluster.account_budget_exceeded")
    cluster.edit(lambda content: content["cost"].update(daily_budget=0.0625))
    cluster.cli("reload")
    until(lambda: "DRAIN" in cluster.flags("cpu-1"), "the budget's drain")
    jobs = {
        "The monthly budget of the account physics is used up": cluster.sbatch("-A", "physics"),
        "The cluster's daily budget is used up": cluster.sbatch("-A", "art"),
    }
    for words, job in jobs.items():
        assert "0.0" not in says(cluster, job, words)
        assert waits_for(cluster, job, "budget")["sentence"].startswith(words)
    cluster.edit(lambda content: content.update(cost={}))
    cluster.cli("reload")
    for job in jobs.values():
        job.reaches("COMPLETED")
