"""A check before the first job, drains by a health checker, and console logs."""

import pytest

from slurmhelper.lab.files import SiteFiles
from tests.harness.cluster import CPU, TPU, dynamic, static
from tests.harness.waiting import until

pytestmark = pytest.mark.slurm


NHC = {"replace_reasons": ["NHC:"]}
# It fails as often as there are lines in the file, and says the line.
CHECK = """line=$(head -n 1 "$0"); sed -i 1d "$0"
[ -z "$line" ] || { printf 'testing %s\\n%b\\n' "$SLURMD_NODENAME" "$line"; exit 3; }"""


def failing(folder, *lines):
    (folder / "faults").write_text("".join(f"{line}\n" for line in lines))
    return {"check": ["sh", "-c", CHECK, str(folder / "faults")]}


def instance(cluster, node):
    return cluster.entry(node)["instance_id"]


def test_srun_outlasts_two_failed_checks_whose_words_stay_text(lab, folder):
    health = failing(folder, "GPU 3 fell off the bus", '$(id) "x" \\033[2J')
    cluster = lab(cpu=dynamic(CPU, 2, health=health))
    assert cluster.run("srun", "printenv", "SLURMD_NODENAME").stdout == "cpu-0\n"
    once = [("CREATING", "job"), ("FAILED", "health_check"), ("DELETING", "failed")]
    cluster.moved("cpu-0", "ACTIVE")
    assert cluster.path("cpu-0") == [*once, *once, ("CREATING", "job"), ("ACTIVE", "registered")]
    first, second = (cluster.moved("cpu-0", "FAILED", nth)["data"] for nth in (1, 2))
    assert first["message"].endswith("exit status 3: «testing cpu-0 | GPU 3 fell off the bus»")
    assert second["message"].endswith("$(id) x ?[2J»")
    assert "fell off the bus" in cluster.cli("history", "cpu-0").stdout
    assert "Comment" not in cluster.slurm_node("cpu-0")

    kept = cluster.cli("node", "console", "cpu-0", "--failed")
    assert '$(id) "x" \\x1b[2J' in kept.stdout
    assert second["instance_id"] in kept.stderr
    assert "slurmd" in cluster.cli("node", "console", "cpu-0").stdout
    assert next(cluster.folder.rglob("slurmhelper.db")).stat().st_mode & 0o007 == 0


def test_a_check_that_hangs_everywhere_opens_the_breaker_and_the_job_moves(lab):
    health = {"check": ["sleep", "600"], "timeout": 1}
    cluster = lab(
        a=dynamic(CPU, 3, health=health, max_boot_failures=2, partitions=["any"]),
        b=dynamic(CPU, partitions=["any"], weight=2),
    )
    assert cluster.sbatch("-p", "any").reaches("COMPLETED").nodes == ["b-0"]
    failures = cluster.events("node.transition", to="FAILED", cause="health_check")
    assert [each["data"]["message"] for each in failures] == [
        "the health check failed: no result within 1s"
    ] * 2
    assert cluster.event("cluster.breaker_opened")["data"]["cause"] == "health_check"


def test_a_slice_with_one_bad_host_is_made_anew(lab, folder):
    check = f'test "$SLURMD_NODENAME" = tpu-0 || ! mkdir {folder}/once'
    cluster = lab(tpu=dynamic(TPU, 2, health={"check": ["sh", "-c", check]}))
    cluster.sbatch("-N2").reaches("COMPLETED")
    assert "failed on tpu-1" in cluster.moved("tpu-0", "FAILED")["data"]["message"]


@pytest.mark.parametrize("kind", [static, dynamic])
def test_a_checkers_drain_replaces_the_instance_after_its_job(lab, kind):
    cluster = lab(cpu=kind(CPU, health=NHC))
    job = cluster.sbatch(hold=True).runs()
    cluster.update("cpu-0", "State=DRAIN", "Reason=NHC: /scratch is not mounted")
    old = cluster.event("node.unavailable", "cpu-0")["data"]["instance_id"]
    assert job.finish().starts == 1
    failure = cluster.moved("cpu-0", "FAILED", cause="health_drain")
    assert "/scratch is not mounted" in failure["data"]["message"]
    cluster.sbatch(hold=True).runs()
    assert instance(cluster, "cpu-0") != old


@pytest.mark.long
def test_any_other_drain_stays_and_is_shown_with_its_age_and_cost(lab):
    cluster = lab(cpu=static(CPU, health=NHC, price={"compute": 3600}))
    cluster.reaches("cpu-0", "ACTIVE")
    cluster.update("cpu-0", "State=DRAIN", "Reason=ask me before NHC: does")
    since = until(lambda: cluster.ask("status")["drains"].get("cpu-0"), "the drain")["since"]
    cluster.event("node.unavailable", "cpu-0")  # It has been stored by then.
    cluster.restart("daemon")
    until(lambda: cluster.ask("status")["drains"].get("cpu-0", {}).get("cost", 0) >= 2, "its cost")
    assert cluster.ask("status")["drains"]["cpu-0"]["since"] == since
    assert "at 3,600.00 USD an hour" in cluster.cli("status").stdout
    assert [to for to, _ in cluster.path("cpu-0")] == ["CREATING", "ACTIVE"]


def test_a_checker_that_drains_every_node_does_not_empty_the_cluster(lab):
    cluster = lab(cpu=static(CPU, 5, health=NHC, max_boot_failures=2, cooldown="1h"))
    cluster.reaches("cpu-[0-4]", "ACTIVE")
    cluster.update("cpu-[0-4]", "State=DRAIN", "Reason=NHC: the file server is away")
    cluster.event("cluster.breaker_opened", cause="health_drain")
    until(lambda: len(cluster.slurmds()) == 4, "one node to be out")
    assert "waits its turn" in cluster.cli("status").stdout
    assert len(cluster.events("node.transition", to="FAILED")) == 2


@pytest.mark.parametrize("nodeset", [static(CPU), dynamic(CPU, 4), dynamic(TPU, 2)], ids=str)
def test_a_prolog_that_fails_everywhere_opens_the_breaker(lab, nodeset):
    site = SiteFiles("Prolog=/bin/false")
    cluster = lab(n=nodeset | {"max_boot_failures": 2, "cooldown": "1h"}, site=lambda _: site)
    hosts = 2 if "accelerator" in nodeset else 1
    for number in (1, 2):
        cluster.sbatch(f"-N{hosts}")
        cluster.event("node.transition", nth=number * hosts, to="FAILED")
    opened = cluster.event("cluster.breaker_opened")["data"]
    assert "2 new instances failed" in opened["message"]
    assert len(cluster.events("node.transition", to="ACTIVE")) == 2 * hosts


def test_a_failed_instances_console_is_kept_and_never_published(lab):
    cluster = lab(cpu=static(CPU))
    cluster.reaches("cpu-0", "ACTIVE")
    cluster.inject("host-error", "cpu-0")
    cluster.event("node.console_kept", "cpu-0")
    text = cluster.cli("node", "console", "cpu-0", "--failed").stdout
    assert "slurmd version" in text
    assert not any("slurmd version" in str(each.payload) for each in cluster.broker.messages)
