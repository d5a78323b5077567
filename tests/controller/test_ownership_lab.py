"""Two installations with one cluster's name on one platform, and what a site keeps for itself."""

import json
import shutil
import subprocess
import sys

import pytest

from slurmhelper.lab.cluster import Lab, Part
from slurmhelper.lab.files import SiteFiles
from tests.harness.cluster import CPU, Cluster, dynamic, static
from tests.harness.waiting import until, until_equal
from tests.providers.platforms.site import Site

pytestmark = [pytest.mark.slurm, pytest.mark.long]


def production(lab, folder, *, labels=True):
    site = Site(folder)
    site.set_mood(lab=str(folder / "lab0"), forgets_installation=not labels)
    provider = site.options() | {"poll_interval": 0.5, "listing_lag": 1}
    work = static(CPU, 2, first_port=20_000, price={"compute": 2}) | dynamic(CPU)
    cluster = lab(keys={"providers": {"it": provider}}, work=work)
    cluster.reaches("work-[0-1]", "ACTIVE")
    return site, cluster


def orphans(cluster):
    return {each["instance_id"] for each in cluster.ask("status")["orphans"]}


def slurmhelper(*argv):
    done = subprocess.run([sys.executable, "-m", "slurmhelper", *argv], capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


@pytest.mark.parametrize("labels", [True, False])
def test_a_lab_with_productions_file_touches_none_of_its_instances(lab, folder, labels):
    site, cluster = production(lab, folder, labels=labels)
    job, theirs = cluster.sbatch(hold=True).runs(), site.machines()
    site.set_mood(forgets_installation=not labels)  # The lab's machines get no slurmd.
    up = ("lab", "up", path := folder / "copy", "--config", cluster.layout.config)
    try:
        assert "local provider stands in for it" in slurmhelper(*up)
        Cluster(Lab.open(path), "test").sbatch().reaches("COMPLETED")
        slurmhelper("lab", "down", path)
        assert site.machines() == theirs

        slurmhelper(*up, "--real-providers")
        copy = Cluster(Lab.open(path), "test")
        until_equal(site.count, 4)
        until_equal(lambda: orphans(copy), set(theirs))
        until_equal(lambda: orphans(cluster), site.machines().keys() - theirs.keys())
        for command in ("status", "doctor", "orphans"):
            done = copy.cli(command, check=False)
            said = " ".join((done.stdout + done.stderr).split())
            assert "2 orphans (work-[0-1]), at 4.00 USD an hour" in said
        until(lambda: all(each["instance_id"] for each in copy.ask("status")["nodes"][:2]), "ids")
    finally:
        said = slurmhelper("lab", "down", path)
    assert ("2 real instances" in said, site.machines()) == (True, theirs)
    assert job.finish().starts == 1


def test_what_survives_a_lost_state_dir_and_what_a_backup_brings_back(lab, folder):
    site, cluster = production(lab, folder)
    state, job = cluster.folder / "state", cluster.sbatch("-w", "work-0", hold=True).runs()
    assert until(lambda: list(state.glob("backups/test-*.db")), "the daily backup")
    cluster.cli("node", "stop", "work-1", "--wait")
    assert "work-2 may still power off" in cluster.cli("node", "unmanage", "work-[0,2]").stderr
    cluster.cli("node", "manage", "work-[0,2]")
    cluster.cli("pause")
    cluster.cli("backup", folder / "backup.db")
    assert "Stop it" in cluster.cli("restore", folder / "backup.db", check=False).stderr
    running, stopped = (cluster.entry(node)["instance_id"] for node in ("work-0", "work-1"))
    first = cluster.ask("health")["installation"]

    cluster.lab.kill(Part.DAEMON)
    shutil.rmtree(state)
    cluster.lab.start(Part.DAEMON)
    cluster.event("node.adopted", "work-0", instance_id=running)
    cluster.event("cluster.orphans_found", count=1)
    cluster.reaches("work-1", "ACTIVE")
    assert orphans(cluster) == {stopped}
    interim = cluster.entry("work-1")["instance_id"]

    cluster.lab.kill(Part.DAEMON)
    for path in state.glob("slurmhelper.db*"):
        path.unlink()
    cluster.lab.start(Part.DAEMON)
    advice = "slurmhelper restore "
    until(lambda: advice in cluster.cli("status").stderr, "status to name the last backup")

    cluster.lab.kill(Part.DAEMON)
    assert "It is paused" in cluster.cli("restore", folder / "backup.db").stdout
    cluster.lab.start(Part.DAEMON)
    until_equal(lambda: orphans(cluster), {interim})
    assert [cluster.ask("health")[key] for key in ("installation", "paused")] == [first, True]
    assert "paused" in cluster.cli("orphans", "--delete", check=False).stderr
    cluster.cli("unpause")
    (listed,) = json.loads(cluster.cli("orphans", "--json").stdout)["orphans"]
    assert (listed["instance_id"], listed["cost_per_hour"]) == (interim, 2)
    cluster.cli("orphans", "--delete")
    assert interim not in site.machines()
    assert (job.finish().starts, running in site.machines()) == (1, True)


def test_nodes_that_the_site_exempts_or_unmanages_outlast_every_idle_timer(lab):
    timers = {
        "fixed": {"idle_timeout": 2},
        "auto": {"idle_timeout": "auto", "min_idle_timeout": 1, "max_idle_timeout": 2},
        "pool": {"idle_timeout": 2, "warm": {"boot_ahead": True}},
    }
    kept = [f"{name}-0" for name in timers]
    cluster = lab(
        site=lambda _: SiteFiles(slurm_conf=f"SuspendExcNodes={','.join(kept)}"),
        **{name: dynamic(CPU, 3, **keys) for name, keys in timers.items()},
    )
    jobs = [cluster.sbatch("-p", name, "-N3", hold=True) for name in timers]
    for job in jobs:
        job.runs()
    cluster.reaches("fixed-2,auto-2,pool-2", "ACTIVE")
    cluster.cli("node", "unmanage", unmanaged := "fixed-2,auto-2,pool-2")
    for job in jobs:
        job.finish()
    cluster.reaches("fixed-1,auto-1,pool-1", "UNPROVISIONED")
    until(lambda: "DRAIN" in cluster.flags("fixed-2"), "Slurm's power-down, and our drain")
    cluster.restart("daemon")
    until(lambda: "pool-0" in cluster.ask("status")["activity"], "the daemon to read Slurm")
    assert set(cluster.slurmds()) == {*kept, *unmanaged.split(",")}
    shown = cluster.cli("status").stdout
    assert (shown.count("kept up by SuspendExcNodes"), "deleted" in shown) == (3, False)
    assert "unmanaged" in shown

    cluster.cli("node", "manage", unmanaged)
    for node in unmanaged.split(","):
        cluster.usable(node)
    assert set(cluster.slurmds()) == set(kept)
