"""Cost and budgets on a real cluster. A price of 3600 an hour makes money equal seconds."""

import csv
import io
import json
import time
from datetime import UTC, datetime

import pytest

from tests.harness.cluster import CPU, dynamic, seconds, static
from tests.harness.waiting import until

pytestmark = [pytest.mark.tools, pytest.mark.long]


PRICE = {"compute": 3600, "disks": 360}
# So that no period ends during a test.
ZONE = "UTC" if 6 <= datetime.now(UTC).hour < 18 else "Etc/GMT-12"


def report(cluster, *options):
    return json.loads(cluster.cli("cost", "--json", *options).stdout)


def test_a_nodes_life_is_charged_and_the_total_outlives_its_events(lab):
    keys = {"cost": {"currency": "=SUM(A1)", "time_zone": ZONE}, "slurm": {"poll_interval": 0.5}}
    cluster = lab(cpu=dynamic(CPU, 4, price=PRICE, idle_timeout=5), keys=keys, boot_time=2)
    assert report(cluster)["total"]["total"] == 0
    job = cluster.sbatch(hold=True).runs()
    until(lambda: cluster.ask("cost")["total"]["busy"] > 2, "two busy seconds")
    job.finish()
    gone = seconds(cluster.moved("cpu-0", "UNPROVISIONED"))
    in_service = seconds(cluster.event("node.teardown")) - seconds(cluster.moved("cpu-0", "ACTIVE"))
    lifetime = gone - seconds(cluster.moved("cpu-0", "CREATING"))

    total = report(cluster)["total"]
    assert total["busy"] + total["idle"] == pytest.approx(in_service, abs=2)
    assert min(total["busy"], total["idle"], total["boot_and_teardown"]) > 1
    compute = total["busy"] + total["idle"] + total["boot_and_teardown"]
    assert compute < lifetime + 2
    assert total["disks"] == pytest.approx(compute / 10, abs=1e-4)
    assert total["always_on"] > 4 * total["total"]
    assert total["saving"] == pytest.approx(total["always_on"] - total["total"], abs=1e-4)

    cluster.edit(lambda content: content.update(events={"retention": "1s"}))
    cluster.restart("daemon")
    until(lambda: not cluster.ask("history", node="cpu-0")["events"], "the events to be dropped")
    (row,) = report(cluster, "--by", "node", "--since", "1d")["rows"]
    assert (row["node"], row["total"]) == ("cpu-0", total["total"])
    assert report(cluster, "--since", "2999-01-01")["rows"] == []
    assert "past their retention" in cluster.cli("events", "--since", 0).stderr

    (line,) = csv.DictReader(io.StringIO(cluster.cli("cost", "--csv", "--by", "DAY").stdout))
    assert (float(line["total"]), line["currency"]) == (total["total"], "'=SUM(A1)")
    assert f"{total['total']:.2f}" in cluster.cli("cost").stdout
    assert cluster.cli("cost", "--since", "1/2/2027", check=False).returncode == 2


def test_charges_run_while_the_daemon_is_dead_and_a_stopped_node_pays_for_disks_only(lab):
    cluster = lab(cpu=static(CPU, price=PRICE))
    cluster.reaches("cpu-0", "ACTIVE")
    before, began = cluster.ask("cost")["total"], time.time()
    cluster.restart("daemon")
    outage = time.time() - began
    assert cluster.ask("cost")["total"]["idle"] >= before["idle"] + outage

    cluster.cli("node", "stop", "cpu-0", "--wait")
    stopped = cluster.ask("cost")["total"]
    until(lambda: cluster.ask("cost")["total"]["disks"] > stopped["disks"] + 0.1, "a disk charge")
    later = cluster.ask("cost")["total"]
    for key in ("busy", "idle", "boot_and_teardown"):
        assert later[key] == stopped[key]


def test_a_spent_budget_stops_paid_work_and_leaves_running_jobs_and_free_nodes_alone(lab):
    keys = {"cost": {"daily_budget": 5, "time_zone": ZONE}}
    cluster = lab(cpu=dynamic(CPU, 2, price=PRICE), own=dynamic(CPU), keys=keys)
    assert "the nodeset own has no price" in cluster.cli("check").stderr
    running = cluster.sbatch("-p", "cpu", "-c1", hold=True).runs()
    exceeded = cluster.event("cluster.budget_exceeded", budget="daily", limit=5)
    assert exceeded["data"]["spent"] >= 5
    assert cluster.event("cluster.budget_warning")["sequence"] < exceeded["sequence"]
    reason = "the daily budget is used up"
    until(lambda: reason in cluster.slurm_node("cpu-1")["Reason"], "the reason in Slurm")
    assert "budget is used up" in cluster.cli("status").stderr

    until(lambda: reason in cluster.slurm_node("cpu-0").get("Reason", ""), "the busy node's drain")
    waiting = cluster.sbatch("-p", "cpu", "-c1")  # There is room for it beside the other.
    cluster.restart("daemon")
    cluster.sbatch("-p", "own").finish()
    assert (running.state, waiting.state) == ("RUNNING", "PENDING")
    assert cluster.state("cpu-1") == "UNPROVISIONED"
    assert "budget is used up" in cluster.cli("explain", waiting.id).stdout
    running.finish()
    cluster.moved("cpu-0", "DELETING", cause="embargo")
    cluster.reaches("cpu-0", "UNPROVISIONED")
    assert (waiting.state, running.starts) == ("PENDING", 1)

    cluster.edit(lambda content: content["cost"].update(daily_budget=100_000))
    cluster.cli("reload")
    waiting.runs()
    cluster.event("cluster.budget_restored")
    assert len(cluster.events("cluster.budget_exceeded")) == 1
    until(lambda: "DRAIN" not in cluster.flags("cpu-0") | cluster.flags("cpu-1"), "their return")
