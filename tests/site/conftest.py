"""One site with every setting that we work under, installed by following docs/install.md."""

import os

import pytest

from tests.harness.waiting import until
from tests.site.rig import Rig, with_devices

RELEASE = os.environ.get("SITE_SLURM", "22.05")
FILES = {
    "slurm.conf": f"""\
JobSubmitPlugins=lua
TopologyPlugin=topology/tree
GresTypes=gpu
AccountingStorageTRES=gres/gpu
DefMemPerCPU=100
DefMemPerGPU=4000
JobRequeue=0
SlurmdTimeout=45
{"" if RELEASE == "22.05" else "SuspendExcStates=DRAIN"}
Prolog=/opt/site/prolog.d/*
TaskProlog=/opt/site/hooks/task-prolog
PrologSlurmctld=/opt/site/hooks/prolog
Include machines.conf
PartitionName=DEFAULT DefMemPerNode=1000 OverSubscribe=EXCLUSIVE MaxNodes=1 MaxTime=90
PartitionName=batch Nodes=own[1-2] Default=YES  # for everyone
""",
    "machines.conf": "NodeName=DEFAULT TmpDisk=9000000\nInclude nodes.conf\n",
    "nodes.conf": "NodeName=own[1-2] CPUs=1 RealMemory=8000 TmpDisk=0 Gres=gpu:2\n"
    "NodeName=login TmpDisk=0\n",
    "gres.conf": "Name=gpu File=/dev/nvidia[0-1]\n",
    "topology.conf": "SwitchName=leaf Nodes=own[1-2]\n",
    "job_submit.lua": """\
function slurm_job_submit(job) job.comment = "seen by the site"; return slurm.SUCCESS end
function slurm_job_modify() return slurm.SUCCESS end
return slurm.SUCCESS
""",
}
PROGRAMS = {
    "/opt/site/prolog.d/mark": "#!/bin/sh\n: >/tmp/prolog-$SLURM_JOB_ID\n",
    "/opt/site/hooks/task-prolog": "#!/bin/sh\necho export SITE=yes\n",
    "/opt/site/hooks/prolog": "#!/bin/sh\n: >/home/controller-prolog-$SLURM_JOB_ID\n",
}
SHAPE = {"cpus": 2, "memory": "3G", "max_dynamic_node_count": 2, "boot_timeout": 170}
NODESETS = {
    "cpu": SHAPE | {"features": ["cloud"], "partitions": ["batch"], "max_dynamic_node_count": 3},
    "gpu": SHAPE
    | {"accelerator": {"kind": "gpu", "count": 2}, "partition_options": {"QOS": "gpu"}},
    "npu": SHAPE | {"accelerator": {"kind": "npu"}, "partition_options": {"MaxNodes": 2}},
    "tpu": SHAPE | {"accelerator": {"kind": "tpu", "type": "v4-16"}},
}
NODESETS["cpu"] |= {"partition_options": {"MaxNodes": 4}}


def npu_image(machine):
    """Its hccn.conf was edited on Windows. The third number of an address tells the machine."""
    with_devices("/dev/davinci", 8)(machine)
    host = machine.sh("getent hosts $(uname -n)").split()[0].rpartition(".")[2]
    lines = (f"address_{n}=10.0.{host}.{n}\r\nnetmask_{n}=255.255.0.0\r\n" for n in range(8))
    machine.write("/etc/hccn.conf", "".join(lines))


@pytest.fixture(scope="package")
def rig():
    with Rig(RELEASE) as made:
        made.everywhere = PROGRAMS
        made.start(FILES)
        made.own = made.enter_context(made.host("own1"))
        # Slurm 22.05 sends included files only to a slurmd.
        for machine in [made.own, made.login] if RELEASE == "22.05" else [made.own]:
            with_devices("/dev/nvidia", 2)(machine)
            made.start_slurmd(machine)
        made.earlier_job = made.submit("-w own1", hold=True).runs()
        made.cloud.images = {
            "cpu": ("gce", lambda _: None),
            "gpu": ("ec2", with_devices("/dev/nvidia", 2)),
            "npu": ("ec2", npu_image),
            "tpu": ("gce", lambda machine: machine.sh("rm /usr/bin/python3")),
        }
        controller = made.controller
        controller.sh("sacctmgr -i add qos gpu MaxTRESPerJob=gres/gpu=2")
        controller.install_package()
        controller.follow("2.")
        made.config = {"cluster": "site", "providers": {"cloud": made.cloud.provider}}
        made.configure(made.config | {"nodesets": NODESETS})
        made.nodesets = NODESETS
        controller.follow("3.")
        made.cloud.scripts["gce"] = controller.sh("cat startup.sh")
        for platform in ("ec2", "redfish"):
            command = f"slurmhelper startup-script {platform} --conf-server controller"
            made.cloud.scripts[platform] = controller.sh(command)
        made.applied = controller.follow("4.", "y\n")
        until(lambda: controller.run("slurmhelper doctor").returncode == 0, "a clean doctor")
        yield made


@pytest.fixture(autouse=True)
def _tidy(rig):
    yield
    print(rig.controller.sh("squeue -l; sinfo; scancel --user=alice"))  # After a failure.
    for unit in ("slurmctld", "slurmhelper"):
        print(said := rig.controller.sh(f"journalctl -u {unit} -o cat -n 60"))
    assert "Traceback" not in said
