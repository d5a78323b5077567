"""`doctor` against a real slurmctld: silent on a sound cluster, and precise on a broken one."""

import json

import pytest

from slurmhelper.lab.cluster import Part
from slurmhelper.lab.files import SiteFiles
from tests.harness.cluster import CPU, NPU, TPU, dynamic, static
from tests.harness.waiting import until

pytestmark = pytest.mark.slurm


def findings(cluster):
    done = cluster.cli("doctor", "--json", check=False)
    found = json.loads(done.stdout)["findings"]
    assert done.returncode == any(each["level"] == "error" for each in found)
    assert all(each["fix"] for each in found if each["level"] != "ok")
    return found


def complaints(cluster):
    bad = (each for each in findings(cluster) if each["level"] != "ok")
    return "\n".join(f"{each['check']}: {each['message']} => {each['fix']}" for each in bad)


@pytest.mark.long
def test_a_sound_cluster_passes_and_each_broken_file_is_named(lab):
    site = SiteFiles(slurm_conf="Licenses=matlab:2\nPrologSlurmctld=/bin/true\nPrivateData=jobs")
    cpu = static(CPU) | dynamic(CPU, 2)
    cluster = lab(cpu=cpu, npu=dynamic(NPU), tpu=dynamic(TPU, 2), site=lambda _: site)
    assert complaints(cluster) == ""
    client = cluster.ask("health")["slurm"]["client"]
    assert f"through the {client} back end" in cluster.cli("doctor").stdout

    hooks = cluster.layout.rendered / "hooks"
    (hooks / "resume").chmod(0o644)
    (hooks / "suspend").unlink()
    (cluster.layout.etc / "job_submit.lua").write_text("-- dofile('forgotten')\n")
    cluster.layout.control_socket.parent.chmod(0o777)
    cluster.edit(lambda content: content["nodesets"]["cpu"].update(idle_timeout="7m"))
    cluster.lab.kill(Part.BROKER)
    until(lambda: "broker" in cluster.ask("health")["problems"], "the broker to be missed")
    said = complaints(cluster)
    assert f"cannot execute {hooks}/resume => chmod a+rx {hooks}/resume" in said
    assert f"{hooks}/suspend is missing => run `slurmhelper apply`" in said
    assert "job_submit.lua does not load our part => run `slurmhelper apply`" in said
    assert "out of date: suspend, slurmhelper.conf" in said
    assert "the partition cpu has SuspendTime=300, and needs 420" in said
    assert "socket: anyone can replace" in said
    assert "broker: mqtt://127.0.0.1" in said


def test_conflicting_settings_and_bad_credentials_are_named_without_a_daemon(lab, slurm):
    site = SiteFiles(slurm_conf="ResumeRate=10\nSchedulerParameters=bf_licenses")
    cluster = lab(npu=dynamic(NPU, provider="here"), site=lambda _: site, daemon=False)
    with cluster.layout.slurm_conf.open("a") as file:
        file.write("PrivateData=jobs\nLicenses=late:1\nSuspendTime=600\nSuspendExcParts=npu\n")
        file.write("SlurmctldParameters=idle_on_node_suspend\n")
    cluster.restart("slurmctld")
    refusal = json.dumps({"error": {"kind": "credentials", "message": "the key has expired"}})
    refuse = ["sh", "-c", 'echo "$0"; exit 1', refusal]
    provider = {"type": "command", "create": refuse, "delete": refuse, "list": refuse}
    cluster.edit(lambda content: content["providers"].update(cloud=provider))
    said = complaints(cluster)
    for expected in (
        "daemon: the daemon is not running",
        "settings: SuspendTime=600 applies to the site's own nodes",
        "settings: ResumeRate=10",
        "settings: SuspendExcParts keeps idle nodes of npu",
        "settings: idle_on_node_suspend",
        "bf_licenses stops",
        "provider: cloud: credentials: the key has expired => renew the credentials",
        "slurm.conf lacks npugate:1000000",
    ):
        assert expected in said
    assert ("PrivateData lacks cloud" in said) == (not slurm.shows_cloud_nodes)
