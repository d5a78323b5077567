"""What one leader has begun, the next one finishes."""

import json
import signal
from datetime import datetime

import pytest

from slurmhelper.lab.cluster import Part
from tests.harness.budgets import PLENTY, PRICE, is_deferred, keys, set_budget, use_up
from tests.harness.cluster import CPU, dynamic, static
from tests.harness.pair import health_on, leads, quick_failover
from tests.harness.waiting import until

# Each starts two of everything, several times.
pytestmark = [pytest.mark.whole, pytest.mark.long, pytest.mark.timeout(600)]

OPTIONS = ("spot", "demand")


def take_over(cluster):
    cluster.lab.kill(Part.DAEMON)
    cluster.lab.kill(Part.SLURMCTLD, signal.SIGTERM)  # So that Slurm itself loses nothing.
    leads(cluster, "backup")


def test_a_replacement_and_a_fallback_go_on(lab):
    providers = {name: {"type": "local", "poll_interval": 0.3} for name in OPTIONS}
    cluster = lab(
        standby=True,
        site=quick_failover,
        keys={"providers": providers},
        cpu=static(CPU, 2, provider="demand"),
        n=dynamic(CPU, capacity=[{"provider": name} for name in OPTIONS]),
    )
    busy = cluster.sbatch("-p", "cpu", "-w", "cpu-0", hold=True).runs()
    cluster.reaches("cpu-[0-1]", "ACTIVE")
    cluster.cli("node", "replace", "cpu-[0-1]")
    until(lambda: "DRAIN" in cluster.flags("cpu-0"), "the busy node's turn")
    cluster.inject("queue", "n-0", "--provider", "spot")
    waiting = cluster.sbatch("-p", "n", "--no-requeue")
    cluster.event("node.queued", "n-0", provider="spot")

    take_over(cluster)
    cluster.inject("stockout", "n-0", "--provider", "spot")
    waiting.runs()
    assert cluster.moved("n-0", "ACTIVE")["data"]["provider"] == "demand"
    assert [state for state, _ in cluster.path("n-0")] == ["CREATING", "ACTIVE"]
    assert "DRAIN" in cluster.flags("cpu-0")
    assert busy.finish().starts == 1
    assert cluster.event("cluster.replacement", state="finished")["data"]["done"] == 2
    replaced = cluster.events("node.transition", to="DELETING")
    assert [each["subject"] for each in replaced] == ["cpu-1", "cpu-0"]


def test_a_job_is_charged_once_and_its_account_stays_stopped(lab):
    cluster = lab(standby=True, site=quick_failover, keys=keys(), cpu=static(CPU, 2, price=PRICE))
    cluster.reaches("cpu-[0-1]", "ACTIVE")
    running = cluster.sbatch("-A", "physics", "--exclusive", hold=True).runs()
    use_up(cluster)
    before = cluster.sbatch("-A", "physics")
    digest = cluster.ask("health")["settings"]
    until(lambda: health_on(cluster, "backup").get("settings") == digest, "the standby to follow")

    take_over(cluster)
    after = cluster.sbatch("-A", "physics")
    assert is_deferred(before)
    assert is_deferred(after)
    running.finish()
    set_budget(cluster, monthly_budget=PLENTY)
    before.runs()
    after.runs()
    assert len(cluster.events("cluster.account_budget_exceeded")) == 1

    start, end = (datetime.fromisoformat(running.field(code)) for code in ("%S", "%e"))
    rows = json.loads(cluster.cli("cost", "--by", "job", "--json").stdout)["rows"]
    (charged,) = (each["total"] for each in rows if each["job"] == str(running.id))
    assert charged == pytest.approx((end - start).total_seconds(), abs=1)
