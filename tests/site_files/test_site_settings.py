"""A site's own files, through `lab up --site`."""

import contextlib
import subprocess

import pytest
import yaml

from slurmhelper.lab.cluster import Lab
from slurmhelper.lab.machine import require
from tests.harness import npus
from tests.harness.cluster import CPU, GPU, NPU, TPU, Cluster, dynamic
from tests.harness.waiting import until

pytestmark = [pytest.mark.slurm, pytest.mark.long]


NODESETS = {"cpu": dynamic(CPU), "gpu": dynamic(GPU), "npu": dynamic(NPU), "tpu": dynamic(TPU, 4)}
FUNCTIONS = """
function slurm_job_submit(job) job.comment = "seen by the site"; return slurm.SUCCESS end
function slurm_job_modify() return slurm.SUCCESS end
"""
# As a site has it, with its own hosts, paths, users and accounting.
WHOLE = """\
ClusterName=theirs
SlurmctldHost=head01(10.9.8.7)
SlurmctldPort=6817
SlurmUser=hpc
StateSaveLocation=/srv/slurm/state
SlurmctldLogFile=/srv/slurm/log
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup,task/affinity
PrologFlags=Contain
Epilog=/srv/slurm/epilog
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageEnforce=limits
AccountingStorageTRES=gres/gpu
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmctldParameters=enable_configless,idle_on_node_suspend
SuspendTime=1
JobSubmitPlugins=lua
TopologyPlugin=topology/tree
GresTypes=gpu
DefMemPerGPU=900000
DefCPUPerGPU=64
Include /etc/slurm/parts/machines.conf
PartitionName=DEFAULT DefMemPerNode=1000 OverSubscribe=EXCLUSIVE MaxNodes=1 \\
    MaxTime=90 MaxCPUsPerNode=1 Default=YES
PartitionName=batch Nodes=own[1-2] QOS=normal MaxCPUsPerNode=UNLIMITED
"""


@pytest.fixture
def site(folder):
    """Gives the result of `lab up --site`, and the cluster if there is one."""

    def up(files, **nodesets):
        for name, text in files.items():
            (path := folder / "site" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        config = {"cluster": "test", "nodesets": nodesets or NODESETS}
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        options = ["--site", folder / "site", "--config", folder / "config.yaml"]
        argv = ["slurmhelper", "lab", "up", folder / "lab", *options]
        done = subprocess.run(argv, capture_output=True, text=True)
        endings.callback((lab := Lab.open(folder / "lab")).down)
        return done, Cluster(lab, "test")

    with contextlib.ExitStack() as endings:
        yield up


def test_every_kind_of_job_runs_under_a_whole_sites_files(site, slurm):
    nested = "parts/nodes.conf" if slurm.includes_from_top else "nodes.conf"
    hardware = "TmpDisk=9000000 MemSpecLimit=9000 CPUSpecList=30-31 Boards=2 Features=own"
    done, cluster = site(
        {
            "slurm.conf": WHOLE + "SuspendExcStates=DRAIN\n" * (slurm.release >= (23, 2)),
            "parts/machines.conf": f"NodeName=DEFAULT {hardware}\nInclude {nested}\n",
            "parts/nodes.conf": "NodeName=own[1-2] NodeAddr=10.9.8.[1-2] CPUs=32 Sockets=2 "
            "CoresPerSocket=16 RealMemory=20000 Gres=gpu:2\n",
            "gres.conf": "AutoDetect=nvml\nName=gpu File=/dev/nvidia[0-1]\n",
            "topology.conf": "SwitchName=leaf Nodes=own[1-2]\n",
            "job_submit.lua": f"{FUNCTIONS}return slurm.SUCCESS\n",
        },
        **NODESETS
        | {"cpu": dynamic(CPU, partitions=["batch"], features=["cloud"], idle_timeout=5)},
        roomy=dynamic(NPU, partition_options={"MaxCPUsPerNode": "UNLIMITED"}),
    )
    assert done.returncode == 0, done.stderr
    assert "SlurmUser" in done.stdout
    assert "tpu has MaxNodes=2 in place of your MaxNodes=1" in done.stderr
    assert cluster.slurm_node("own1")["NodeAddr"] == "127.0.0.1"
    assert cluster.run("sinfo").stderr == ""

    sharing = [npus.submit(cluster, 4, "-p", "roomy", "--mem=1") for _ in range(2)]
    assert sorted(device for job in sharing for device in npus.place(job)[1]) == list(range(8))
    headers = ("-p tpu -N2", "-p batch -C cloud --mem=1")
    for job in [cluster.sbatch(*header.split()) for header in headers]:
        assert job.reaches("COMPLETED").field("%k %l") == "seen by the site 1:30:00"
    cluster.update("cpu-0", "State=DRAIN", "Reason=mine")
    cluster.reaches("cpu-0", "UNPROVISIONED")
    assert "POWERED_DOWN" not in cluster.flags("own1")
    assert "0 errors" in cluster.cli("doctor").stdout
    assert cluster.cli("apply").stdout == "Nothing to change.\n"


@pytest.mark.parametrize(
    ("lines", "memory"),
    [
        ("DefMemPerCPU=100", "100M"),
        ("DefMemPerCPU=9000\nDefMemPerGPU=9000\nDefCPUPerGPU=9", "512M"),
        ("DefMemPerNode=700", "700M"),
        ("PartitionName=DEFAULT DefMemPerNode=9000", "1G"),
        ("MaxMemPerCPU=200", "200M"),
    ],
)
def test_the_sites_default_memory_holds_wherever_it_fits(site, lines, memory):
    _, cluster = site({"slurm.conf": lines}, gpu=dynamic(GPU))
    assert cluster.sbatch("--hold").field("%m") == memory
    cluster.sbatch("--gres=gpu:2").reaches("COMPLETED")


@pytest.mark.parametrize(
    "text",
    [
        f"{FUNCTIONS}return slurm.SUCCESS",
        f"#!/usr/bin/lua\n{FUNCTIONS}slurm.log_info('loaded')\nreturn 0 -- done\n\n--[[ old ]]\n",
        f"{FUNCTIONS}if true then return slurm.SUCCESS end\n".replace("\n", "\r\n"),
        f'{FUNCTIONS}setmetatable(_G, {{__index = function(_, k) error("no " .. k) end}})\n',
    ],
    ids=["return", "shebang", "crlf", "strict"],
)
def test_both_filters_run_however_the_sites_is_written(site, text):
    _, cluster = site(
        {"slurm.conf": "JobSubmitPlugins=lua", "job_submit.lua": text}, tpu=dynamic(TPU, 4)
    )
    assert (
        cluster.sbatch("-N2", "--hold").field("%k %f") == "seen by the site [tpu-slice0|tpu-slice1]"
    )


def test_what_cannot_work_is_refused_with_its_fix_by_apply_render_and_doctor(site, folder):
    _, cluster = site({"slurm.conf": ""}, npu=dynamic(NPU))
    with (cluster.layout.etc / "site.conf").open("a") as file:
        file.write("SelectType=select/linear\nSelectTypeParameters=CR_Memory\n")
    render = ["render", folder / "out", "--slurm-conf", cluster.layout.slurm_conf]
    for command, status in ((["apply", "-y"], 2), (render, 2), (["doctor"], 1)):
        said = cluster.cli(*command, check=False)
        assert said.returncode == status
        assert "set SelectType=select/cons_tres" in said.stdout + said.stderr


def test_a_sites_node_starts_in_the_lab_with_no_task_prolog_of_ours(site):
    conf = "NodeName=own1 CPUs=2\nPartitionName=own Nodes=own1"
    _, cluster = site({"slurm.conf": conf}, npu=dynamic(NPU))
    slurmd = require("slurmd")
    cluster.lab.spawn("own1", [slurmd, "-D", "-N", "own1", "-d", slurmd.with_name("slurmstepd")])
    until(lambda: cluster.flags("own1") == {"IDLE"}, "the site's node")
    (cluster.layout.rendered / "hooks/task-prolog").unlink()
    cluster.sbatch("-p", "own").reaches("COMPLETED")


@pytest.mark.parametrize("own", ["own1", ""])
def test_no_job_reaches_our_nodes_past_the_limits_that_were_written(site, own):
    conf = f"""{own and "NodeName=own1"}
        EnforcePartLimits=ALL
        PartitionName=everything Nodes=ALL
        PartitionName=batch Nodes="{own}" MaxTime=1-0 TRESBillingWeights="CPU=2.0,Mem=1G"
        """
    _, cluster = site(
        {"slurm.conf": conf},
        cpu=dynamic(CPU, partitions=["batch"]),
        short=dynamic(CPU, partitions=["any"], partition_options={"MaxTime": "60"}),
        long=dynamic(CPU, partitions=["any"]),
    )
    assert cluster.run("sinfo", "-h", "-p", "everything", "-o", "%N").stdout.strip() == own
    for partition, allowed, too_long in (("cpu", "1-0", "30-0"), ("any", "60", "61")):
        refused = cluster.run("sbatch", "-p", partition, "-t", too_long, "--wrap=true", check=False)
        assert "time limit is invalid" in refused.stderr
        cluster.sbatch("-p", partition, "-t", allowed).reaches("COMPLETED")
    assert "0 errors, 0 warnings" in cluster.cli("doctor").stdout
