"""Checks, a health checker, replacement and a lost controller, on separate hosts."""

import pytest

from tests.harness.waiting import until

pytestmark = [pytest.mark.xdist_group("site"), pytest.mark.timeout(600)]
AWKWARD = ["two words", "$(touch /home/x); *", "", "#\\\n"]
CHECK = """#!/bin/sh
printf '<%s>' "$@" >/home/check-arguments
! rm /home/fail-once 2>/dev/null || { echo "disk of $SLURMD_NODENAME is slow"; exit 1; }
"""


@pytest.fixture(scope="module")
def site(rig):
    rig.controller.sh("slurmhelper cluster delete --yes --wait; slurmhelper cluster enable")
    health = {"check": ["/opt/site/check", *AWKWARD], "replace_reasons": "NHC:"}
    keys = {"health": health, "max_boot_failures": 9}
    nodesets = {name: rig.nodesets[name] | keys for name in ("cpu", "tpu")}
    nodesets["cpu"] |= {"partition_options": {"MaxNodes": 4, "OverSubscribe": "NO"}}
    nodesets["cpu"] |= {"end_without_controller": "5s", "max_dynamic_node_count": 4}
    rig.cloud.images["cpu"] = "gce", lambda machine: machine.write("/opt/site/check", CHECK, 755)
    rig.cloud.images["tpu"] = rig.cloud.images["cpu"]
    rig.nodesets = nodesets | {"npu": rig.nodesets["npu"]}
    rig.configure(rig.config | {"nodesets": rig.nodesets})
    rig.controller.sh("slurmhelper apply --yes")
    return rig


def test_srun_waits_for_an_instance_that_passes_its_check_and_the_console_is_kept(site):
    (site.home / "fail-once").touch()
    done = site.as_alice("srun -p cpu -w cpu-0 printenv SLURMD_NODENAME")
    assert done.stdout == "cpu-0\n", done.stderr
    assert (site.home / "check-arguments").read_text() == "".join(f"<{w}>" for w in AWKWARD)
    assert "status 1: «disk of cpu-0 is slow»" in site.controller.sh("slurmhelper history cpu-0")
    assert "disk of cpu-0 is slow" in site.controller.sh("slurmhelper node console cpu-0 --failed")


def test_a_drain_from_the_node_and_a_new_revision_each_bring_a_new_instance(site):
    job, first = site.submit("-p cpu -w cpu-0", hold=True).runs(), site.cloud.of("cpu-0")
    first.machine.sh("scontrol update NodeName=cpu-0 State=DRAIN Reason='NHC: no /scratch'")
    job.finish()
    job = site.submit("-p cpu -w cpu-0", hold=True).runs()
    second = site.cloud.of("cpu-0")
    assert second.id != first.id

    site.configure(
        site.config | {"nodesets": site.nodesets | {"cpu": site.nodesets["cpu"] | {"revision": 2}}}
    )
    site.controller.sh("slurmhelper reload; slurmhelper node replace --outdated")
    until(lambda: "drain" in site.controller.sh("sinfo -h -n cpu-0 -o %T"), "the drain")
    job.finish()
    until(lambda: "finished" in site.controller.sh("slurmhelper events --json"), "its end", 180)
    assert site.status()["cpu-0"]["instance_id"] == site.cloud.of("cpu-0").id != second.id


def test_without_a_controller_only_a_node_without_a_job_ends_itself(site):
    """This site has no PrologFlags, so nothing tells the second node of a job about it."""
    job = site.submit("-p cpu -N2 -w cpu-[0,2] --mem=10", hold=True).runs()
    finished = site.submit("-p cpu -w cpu-1 --mem=10 --requeue", hold=True).runs()
    site.submit("-p cpu -w cpu-3").finish()
    script, peer, done, idle = map(site.cloud.of, ("cpu-0", "cpu-2", "cpu-1", "cpu-3"))
    until(lambda: peer.machine.sh("ls /run/slurmhelper-node/jobs"), "the peer to learn of its job")

    def has_ended(instance):
        return instance.machine.run("test -e /run/ended").returncode == 0

    for each in (script, peer, done, idle):  # A container's poweroff would take its files with it.
        systemctl = '#!/bin/sh\n[ "$1" = poweroff ] || exec /bin/systemctl "$@"\n: >/run/ended\n'
        each.machine.sh("mv /usr/bin/systemctl /usr/bin/systemctl.real")
        each.machine.write("/usr/bin/systemctl", systemctl.replace("ctl ", "ctl.real "), 755)
    site.controller.sh("systemctl stop slurmctld")
    try:
        (site.home / f"release-{finished.id}").touch()
        until(lambda: has_ended(idle), "the idle node's end", 240)
        idle.machine.sh("rm /run/ended")
        until(lambda: has_ended(idle), "one more round", 240)
        assert [*map(has_ended, (script, peer, done))] == [False] * 3
    finally:
        site.controller.sh("systemctl start slurmctld")
    job.finish()
    finished.finish()
    assert finished.output == "started\n"
