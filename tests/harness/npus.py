"""NPU jobs as their users see them."""

import contextlib
import os
import re
import signal

from slurmhelper.lab.files import SiteFiles
from tests.harness.cluster import NPU, static
from tests.harness.waiting import until

SAY_DEVICES = 'echo "sees $SLURMD_NODENAME $ASCEND_RT_VISIBLE_DEVICES $ASCEND_VISIBLE_DEVICES."'
PROMPT = (
    "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1"
)


def start(lab, count=2, *, slurm_conf="", job_submit="", keys=None, **nodesets):
    """A cluster whose scheduler does not dawdle, by default of running NPU nodes."""
    plugins = "JobSubmitPlugins=lua\n" * bool(job_submit)
    site = SiteFiles(f"{PROMPT}\n{plugins}{slurm_conf}", job_submit=job_submit)
    cluster = lab(site=lambda _: site, keys=keys, **(nodesets or {"npu": static(NPU, count)}))
    until(lambda: gate(cluster), "the gate")
    if not nodesets:
        cluster.reaches(f"npu-[0-{count - 1}]", "ACTIVE")
    return cluster


def gate(cluster):
    shown = cluster.run("scontrol", "-o", "show", "reservation").stdout
    return next((line for line in shown.splitlines() if "=npugate " in line), None)


def submit(cluster, npus, *options, hold=True):
    return cluster.sbatch(f"--gres=npu:{npus}", *options, script=SAY_DEVICES, hold=hold)


def sightings(text):
    """The node and devices that each task saw."""
    found = re.findall(r"^sees (\S+) (\S*) (\S*)\.$", text, re.MULTILINE)
    assert all(runtime == container for _, runtime, container in found)
    return [(node, [int(d) for d in devices.split(",") if d]) for node, devices, _ in found]


def place(job, times=1):
    return sightings(job.runs(times).output)[-1]


def in_one_ring(devices):
    return len({device // 4 for device in devices}) == 1


def shown(job, field):
    asked = ("squeue", "-h", "-t", "all", "-j", job.id, "-O", f"{field}:")
    return job.cluster.run(*asked).stdout.strip()


def let_through(job):
    until(lambda: "npugate" not in shown(job, "Licenses"), f"job {job.id} to pass the gate")
    return job


def rounds_pass(cluster):
    """Returns once a job that came after all the others has been through the gate."""
    probe = let_through(submit(cluster, 1, "--nice=10000", hold=False))
    cluster.run("scancel", probe.id)


@contextlib.contextmanager
def frozen(cluster):
    daemon = cluster.lab.pid("daemon")
    os.kill(daemon, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(daemon, signal.SIGCONT)
