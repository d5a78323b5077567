import os
import shutil

import pytest

from slurmhelper.lab.files import SiteFiles
from tests.harness import npus
from tests.harness.cluster import CPU, NPU, dynamic, static
from tests.harness.npus import place, shown, submit

pytestmark = [pytest.mark.slurm, pytest.mark.releases]


SITE_FILTER = """
function slurm_job_submit(job, partitions, uid)
  job.admin_comment = "billed to physics"
  return job.name == "banned" and slurm.ERROR or slurm.SUCCESS
end
function slurm_job_modify(job, record, partitions, uid) return slurm.SUCCESS end
"""


def of(topology):
    return NPU | {"accelerator": {"kind": "npu", "topology": topology}}


def test_what_cannot_be_steered_is_refused_with_a_message(lab, slurm):
    cluster = lab(
        daemon=False,
        site=lambda _: SiteFiles("ScronParameters=enable"),
        cpu=dynamic(CPU),
        npu=dynamic(NPU, 2),
        box=dynamic(of("atlas-200t-a2-box16")),
        pod=dynamic(of("atlas-900-a3")),
    )
    refused = {
        **{f"--gres=npu:{count}": "takes 1, 2, 3, 4 or 8 NPUs" for count in (9, 32_000)},
        **{f"-p npu --gres=npu:{count}": "takes 1, 2, 3, 4 or 8 NPUs" for count in (5, 6, 7)},
        "-p npu --gres=npu:16": "ask for -N2 --gres=npu:8",
        "--gres=npu:hccs0:2,npu:hccs1:2": "one --gres=npu:N",
        "--gres=npu:2,npu:2": "one --gres=npu:N",
        "--gres=npu:1k": "one --gres=npu:N",
        "--gres=npu:hccs2:1": "no such ring",
        "-p box --gres=npu:9": "takes 1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14 or 16 NPUs",
        "-p pod --gres=npu:3": "takes 1, 2, 4, 6, 8, 10, 12, 14 or 16 NPUs",
        "-p pod --gres=npu:hccs1:4": "no such ring",
        "-p npu,pod --gres=npu:4": "choose one with -p",
        "-p npu,box --gres=npu:8": "choose one with -p",
        "--gres=npu:2 --reservation=npugate": "not for jobs",
        "--gres=npu:2 : --gres=npu:2": "heterogeneous",
    }
    if "--tres-per-task" in cluster.run("sbatch", "--help").stdout:
        refused["-p npu -N1 -n3 --tres-per-task=gres/npu:2"] = "not 6"
    (cluster.folder / "job.sh").write_text("#!/bin/sh\n")
    for options, message in refused.items():
        said = cluster.run("sbatch", "--hold", *options.split(), "job.sh", check=False)
        assert (options, said.returncode) == (options, 1)
        assert message in said.stderr, options
    said = cluster.run("srun", "-I", "--gres=npu:1", "true", check=False)
    assert "--immediate=10" in said.stderr

    routes = {"npu": "box,npu,pod", "npu:4": "box,npu", "npu:8": "npu", "npu:16": "box,pod"}
    for gres, partitions in routes.items():
        job = cluster.sbatch("--hold", f"--gres={gres}")
        assert sorted(job.field("%P").split(",")) == partitions.split(",")
        assert "npugate" in shown(job, "Licenses")
    assert ("hccs" in shown(submit(cluster, 2, "--hold"), "tres-per-node")) == slurm.steers_again
    for plain in (cluster.sbatch("--hold"), cluster.sbatch("--hold", "--gres=npu:0")):
        assert plain.field("%P") == "cpu"
        assert "npugate" not in shown(plain, "Licenses")

    if not shutil.which("scrontab"):  # Debian 12 leaves it out.
        return
    # Nobody could let a job from scrontab through the gate.
    entry = cluster.scrontab("-p npu --gres=npu:2", "@yearly")
    assert "hccs" in shown(entry, "tres-per-node")
    assert "npugate" not in shown(entry, "Licenses")
    said = cluster.run("scrontab", "-", stdin="#SCRON --gres=npu:9\n@yearly true\n", check=False)
    assert (said.returncode, "Invalid generic resource" in said.stdout + said.stderr) == (1, True)


def test_the_sites_filter_task_prolog_and_admin_comment_are_kept(lab, folder):
    theirs = folder / "their-prolog"
    theirs.write_text("#!/bin/sh\necho export SITE=here\n")
    theirs.chmod(0o755)
    cluster = npus.start(lab, 1, slurm_conf=f"TaskProlog={theirs}", job_submit=SITE_FILTER)
    banned = cluster.run("sbatch", "-Jbanned", "--gres=npu:1", "--wrap=true", check=False)
    assert banned.returncode == 1
    job = cluster.sbatch("--gres=npu:2", "--hold", script=f"echo $SITE; {npus.SAY_DEVICES}")
    assert shown(job, "admin_comment").startswith("billed to physics slurmhelper(")
    cluster.run("scontrol", "update", f"JobId={job.id}", "AdminComment=billed to art")
    cluster.run("scontrol", "release", job.id)
    assert place(job) == ("npu-0", [0, 1])
    assert job.output.startswith("here\n")
    assert shown(job, "admin_comment").startswith("billed to art slurmhelper(")


def test_devices_are_named_by_number_and_not_by_their_place_in_gres_conf(lab):
    cluster = npus.start(lab, npu=static(of({"rings": [[1, 3, 5], [0, 2, 4]]})))
    jobs = [submit(cluster, 3).runs() for _ in range(2)]
    assert [place(job)[1] for job in jobs] == [[1, 3, 5], [0, 2, 4]]
    data = cluster.event("job.placed", str(jobs[1].id))["data"]
    assert (data["ring"], data["nodes"][0]["devices"]) == (1, [0, 2, 4])


@pytest.mark.skipif(os.getuid() != 0, reason="only root can act as a second user")
def test_a_user_cannot_edit_a_job_past_the_gate(lab):
    cluster = lab(daemon=False, cpu=dynamic(CPU), npu=dynamic(NPU))

    def as_user(*argv):
        user = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
        return cluster.run(*user, *argv, check=False)

    def held(*options):
        said = as_user("sbatch", "--parsable", "--hold", "--wrap=true", *options)
        return f"JobId={int(said.stdout)}"

    job, plain = held("--gres=npu:2"), held("-p", "npu")
    for key in ("Licenses=", "Gres=npu:6", "TresPerNode=", "Prefer=at_npu-0", "Partition=cpu"):
        assert as_user("scontrol", "update", job, key).returncode == 1, key
    assert as_user("scontrol", "update", plain, "Gres=npu:6").returncode == 1
    assert as_user("scontrol", "update", job, "Comment=fine").returncode == 0
    assert as_user("scontrol", "update", plain, "Licenses=").returncode == 0
