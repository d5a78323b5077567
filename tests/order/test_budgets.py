"""Budgets where slurmdbd knows the accounts."""

import getpass

from slurmhelper.lab.cluster import Part
from slurmhelper.lab.files import SiteFiles
from tests.harness import accounting, npus
from tests.harness.budgets import PLENTY, PRICE, is_deferred, keys, set_budget, use_up
from tests.harness.cluster import CPU, dynamic, static
from tests.harness.waiting import until


def test_a_budget_covers_sub_accounts_and_default_accounts(lab):
    accounting.require_programs()
    options = {"AllowAccounts": "physics,optics,biology"}
    cpu = static(CPU, price=PRICE, partition_options=options)
    cluster = lab(cpu=cpu, keys=keys(), site=lambda _: SiteFiles(npus.PROMPT), daemon=False)
    user = getpass.getuser()
    accounting.add_accounting(
        cluster,
        accounting.start_database(cluster),
        "add account physics,biology",
        "add account optics parent=physics",
        f"add user {user} account=optics,biology",
        f"modify user {user} set defaultaccount=optics",
        slurm_conf="AccountingStorageEnforce=associations,limits\nEnforcePartLimits=ALL",
    )
    cluster.lab.start(Part.DAEMON)
    first = cluster.sbatch(hold=True).runs()
    use_up(cluster, account="optics")
    first.finish()

    waiting = cluster.sbatch()
    assert (waiting.field("%a"), is_deferred(waiting)) == ("optics", True)
    moved = cluster.sbatch()
    cluster.run("scontrol", "update", f"JobId={moved.id}", "Account=biology")
    moved.reaches("COMPLETED")
    assert is_deferred(waiting)

    # The user is no member of physics, and its budget is none of their business.
    with (cluster.layout.etc / "site.conf").open("a") as file:
        file.write("PrivateData=accounts\n")
    cluster.cli("apply", "--yes")
    probe = ("sbatch", "--test-only", "--wrap=true")
    until(lambda: "used up" not in cluster.run(*probe, "-Aphysics", check=False).stderr, "silence")
    assert "used up" in cluster.run(*probe).stderr

    cluster.edit(lambda config: config["cost"]["accounts"].update(fysics={"daily_budget": 1}))
    said = cluster.cli("apply", "--yes", check=False)
    assert (said.returncode, "a budget for fysics" in said.stderr) == (2, True)
    cluster.cli("reload")
    until(lambda: "a budget for fysics" in cluster.cli("status").stderr, "status to name it")
    set_budget(cluster, monthly_budget=PLENTY)
    waiting.reaches("COMPLETED")
    until(lambda: not cluster.ask("health")["problems"], "the complaint to end")


def test_apply_opens_no_way_round_an_association_for_the_sites_partition(lab):
    accounting.require_programs()
    cluster = lab(cpu=dynamic(CPU), site=lambda _: SiteFiles("PartitionName=batch"), daemon=False)
    user = getpass.getuser()
    accounting.add_accounting(
        cluster,
        accounting.start_database(cluster),
        "add account physics",
        f"add user {user} account=physics",
        f"add user {user} account=physics partition=batch maxjobs=1",
        slurm_conf="AccountingStorageEnforce=limits",
    )
    cluster.edit(lambda config: config["nodesets"]["cpu"].update(partitions=["batch"]))
    said = cluster.cli("apply", "--dry-run", check=False)
    assert (said.returncode, "physics for your partition batch" in said.stderr) == (2, True)
    cluster.run("sacctmgr", "-i", "add", "user", user, "account=physics", "partition=cpu")
    cluster.cli("apply", "--dry-run")
