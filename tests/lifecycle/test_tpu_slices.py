import signal

import pytest

from slurmhelper.lab.cluster import Part
from tests.harness.cluster import TPU, dynamic, static
from tests.harness.waiting import until

pytestmark = [pytest.mark.slurm, pytest.mark.releases]


SLICES = (["tpu-0", "tpu-1"], ["tpu-2", "tpu-3"])
# Each host prints the folder of the instance whose slurmd runs it, found through its ancestors.
WHICH_INSTANCE = r"""srun sh -c 'p=$$; while [ $p -gt 1 ]; do
  tr "\0" "\n" </proc/$p/cmdline | grep "^/.*/instances/here/" && break
  p=$(sed -n "s/^PPid:\s*//p" /proc/$p/status); done'"""


def instances_used(job):
    used = [line for line in job.output.splitlines() if "/instances/" in line]
    assert len(used) == 2, job.output
    return used


def assert_no_reuse(jobs):
    for job in jobs:
        job.reaches("COMPLETED")
    used = [instance for job in jobs for instance in instances_used(job)]
    assert len(set(used)) == len(used)
    assert all(job.nodes in SLICES for job in jobs)


def test_with_a_queue_waiting_no_job_runs_on_an_instance_that_another_used(lab):
    cluster = lab(tpu=dynamic(TPU, 4))
    assert_no_reuse([cluster.sbatch("-N2", script=WHICH_INSTANCE) for _ in range(6)])
    cluster.reaches("tpu-[0-3]", "UNPROVISIONED")
    assert cluster.slurmds() == {}


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_no_slice_is_reused_when_slurmctld_restarts_during_a_boot(lab, how):
    cluster = lab(tpu=dynamic(TPU, 2, boot_timeout=20), boot_time=4)
    jobs = [cluster.sbatch("-N2", "--hold", script=WHICH_INSTANCE) for _ in range(2)]
    cluster.lab.kill(Part.SLURMCTLD, signal.SIGTERM)  # So that it has saved the jobs.
    cluster.lab.start(Part.SLURMCTLD)
    cluster.run("scontrol", "release", ",".join(str(job.id) for job in jobs))
    until(lambda: cluster.entry("tpu-0")["instance_id"], "an instance")
    cluster.lab.kill(Part.SLURMCTLD, how)
    cluster.lab.start(Part.SLURMCTLD)
    cluster.run("scontrol", "release", ",".join(str(job.id) for job in jobs), check=False)
    assert_no_reuse(jobs)


@pytest.mark.parametrize("ending", ["completes", "fails", "is cancelled", "is requeued"])
def test_a_slice_is_deleted_however_its_job_ends(lab, ending):
    cluster = lab(tpu=dynamic(TPU, 2))
    job = cluster.sbatch("-N2", script="trap 'exit 3' EXIT" * (ending == "fails"), hold=True).runs()
    if ending == "is cancelled":
        cluster.run("scancel", job.id)
    elif ending == "is requeued":
        cluster.run("scontrol", "requeuehold", job.id)
    else:
        job.release()
    for node in SLICES[0]:
        data = cluster.moved(node, "UNPROVISIONED")["data"]
        assert (data["cause"], data["slice"], data["jobs"]) == ("job_end", "tpu-slice0", [job.id])
    assert cluster.slurmds() == {}


def test_a_slice_whose_job_is_cancelled_during_the_boot_is_deleted(lab):
    cluster = lab(tpu=dynamic(TPU, 2))
    cluster.inject("hang-boot", "tpu-1")
    job = cluster.sbatch("-N2")
    until(lambda: "tpu-0" in cluster.slurmds(), "the first host")
    assert cluster.state("tpu-0") == "CREATING"
    cluster.inject("clear", "tpu-1")
    cluster.run("scancel", job.id)
    cluster.moved("tpu-0", "DELETING", cause="job_end")
    cluster.sbatch("-N2").reaches("COMPLETED")


def test_a_static_slice_stays_up_between_jobs(lab):
    cluster = lab(tpu=static(TPU, 2, idle_timeout=1))
    cluster.reaches("tpu-[0-1]", "ACTIVE")
    first = cluster.sbatch("-N2", script=WHICH_INSTANCE).reaches("COMPLETED")
    cluster.lab.kill(Part.SLURMCTLD, signal.SIGTERM)
    cluster.lab.start(Part.SLURMCTLD)
    second = cluster.sbatch("-N2", script=WHICH_INSTANCE).reaches("COMPLETED")
    assert sorted(instances_used(first)) == sorted(instances_used(second))
    assert cluster.path("tpu-0") == [("CREATING", "static"), ("ACTIVE", "registered")]


def test_requests_that_would_split_a_slice_are_refused_with_what_to_ask_for(lab):
    cluster = lab(tpu=dynamic(TPU, 4), other=dynamic({"cpus": 1, "memory": "1G"}), daemon=False)
    for options, advice in [
        (["-N1"], "ask for -N2"),
        (["-N3"], "ask for -N2"),
        (["-N4"], "ask for -N2"),
        (["-N1-2"], "ask for -N2"),
        (["-n3", "--ntasks-per-node=1"], "ask for -N2"),
        (["-N2", "--gres=tpu:8"], "ask for --gres=tpu:4"),
        ([], "ask for -N2"),
        (["-N2", "--prefer=tpu-slice0"], "--prefer"),
        (["-N2", "-p", "other,tpu"], "-p tpu"),
        (["-N2", "-C", "fast"], "-C tpu-slice0"),
    ]:
        said = cluster.run("sbatch", *options, "--wrap=true", check=False)
        assert said.returncode != 0, options
        assert advice in said.stderr, options


def test_a_waiting_job_cannot_be_changed_to_straddle_slices(lab):
    cluster = lab(tpu=dynamic(TPU, 4), other=dynamic({"cpus": 1, "memory": "1G"}), daemon=False)
    tpu, other = cluster.sbatch("-N2", "--hold"), cluster.sbatch("-p", "other", "--hold")
    for job, change in [(tpu, "Features="), (tpu, "NumNodes=1"), (other, "Partition=tpu")]:
        assert cluster.run("scontrol", "update", f"JobId={job.id}", change, check=False).returncode
    cluster.run("scontrol", "update", f"JobId={tpu.id}", "JobName=renamed")
    assert tpu.field("%f %D %j") == "[tpu-slice0|tpu-slice1] 2 renamed"


def test_a_job_can_choose_its_slice(lab):
    cluster = lab(tpu=dynamic(TPU, 4))
    assert cluster.sbatch("-N2", "-C", "tpu-slice1").reaches("COMPLETED").nodes == SLICES[1]


def test_block_topology_lets_a_job_take_several_slices_or_is_refused(lab, slurm):
    keys = {"slurm": {"block_topology": True}}
    nodesets = {"tpu": dynamic(TPU, 6), "cpu": dynamic({"cpus": 1, "memory": "1G"}, 2)}
    if not slurm.block_topology:
        with pytest.raises(Exception, match=r"needs Slurm 24\.11"):
            lab(keys=keys, **nodesets)
        return
    cluster = lab(keys=keys, **nodesets)
    assert "multiple" in cluster.run("sbatch", "-N3", "--wrap=true", check=False).stderr
    one = cluster.sbatch("-N2", hold=True).runs()
    say = "echo $SLURM_PROCID $MEGASCALE_SLICE_ID/$MEGASCALE_NUM_SLICES $TPU_WORKER_ID"
    two = cluster.sbatch("-N4", script=f"srun sh -c '{say}'").reaches("COMPLETED")
    assert sorted(two.output.splitlines())[:4] == ["0 0/2 0", "1 0/2 1", "2 1/2 0", "3 1/2 1"]
    assert len({cluster.entry(node)["slice"] for node in one.nodes}) == 1
    assert len({cluster.entry(node)["slice"] for node in two.nodes}) == 2
    for node in two.nodes:
        cluster.moved(node, "UNPROVISIONED", cause="job_end")
    cluster.sbatch("-p", "cpu", "-N2").reaches("COMPLETED")


def test_ordinary_headers_run_and_each_has_a_slice_to_itself(lab):
    shape = TPU | {"cpus": 8, "features": ["spot"], "node_options": {"MemSpecLimit": 100}}
    cluster = lab(tpu=static(shape, 2), smt=static(shape, 2, threads_per_core=2))
    cluster.reaches("tpu-[0-1],smt-[0-1]", "ACTIVE")
    headers = {
        "-N2 --ntasks-per-node=1": 2,
        "-N2 -n2 -c3": 2,
        "-N2 --gres=tpu:4": 2,
        "-N2 --ntasks-per-node=1 --gres=tpu:4 --exclusive --mem=0": 2,
        "-n2 --ntasks-per-node=1": 2,
        "-n6 --ntasks-per-node=3 -c2": 6,
        "-n2": 2,
        "--gres=tpu:4": 2,
        "-N2 -C spot": 2,
        "-N2 -C spot&(tpu-slice0|other)": 2,
        "-N2 -n2 -p smt --hint=nomultithread": 2,
    }
    for header, tasks in headers.items():
        said = cluster.run("srun", *header.split(), "printenv", "SLURMD_NODENAME").stdout.split()
        assert (len(said), len(set(said))) == (tasks, 2), header
    assert (
        cluster.sbatch("--gres=tpu:4", script="srun true").reaches("COMPLETED").nodes == SLICES[0]
    )
    first = cluster.sbatch("-N2", "-c3", "--mem=1", script="srun true", hold=True).runs()
    second = cluster.sbatch("-N2", "--ntasks-per-node=1", "--mem=1")
    until(lambda: second.field("%r") == "Resources", "the second job to wait for the slice")
    first.finish()
    second.reaches("COMPLETED")
