"""Jobs on a real lab while the daemon, the broker and slurmctld are killed with SIGKILL."""

import random
import re
import time
from collections import Counter
from dataclasses import dataclass

from slurmhelper.lab.cluster import Part
from tests.harness.cluster import CPU, NPU, TPU, dynamic, static
from tests.harness.waiting import until

RULES = {"idle_timeout": 3, "boot_timeout": 20, "max_boot_failures": 1000}
LAB = {
    "boot_time": 1,
    "keys": {"mqtt": {"url": "mqtt://127.0.0.1", "replay": 200}, "slurm": {"poll_interval": 1}},
    "cpu": static(CPU) | dynamic(CPU, 6, **RULES),
    "npu": dynamic(NPU, 2, **RULES),
    "tpu": dynamic(TPU, 6, **RULES),
}
REQUESTS = [["-p", "cpu"]] * 4 + [
    ["-p", "cpu", "-N2"],
    ["-p", "npu", "--gres=npu:2"],
    ["-p", "npu", "--gres=npu:4"],
    ["-p", "tpu", "-N2"],
]


@dataclass
class Outcome:
    kills: Counter
    finished: int
    launched_twice: int
    events: int
    missing: list
    repeats: int
    slurmds: list
    failures: Counter
    seconds: float


def run_chaos(cluster, jobs, kills, seed, patience):
    dice, began = random.Random(seed), time.monotonic()
    done = cluster.folder / "done"
    done.mkdir()
    script = f"sleep 1; touch {done}/$SLURM_JOB_ID"
    waiting = [cluster.sbatch("--hold", *dice.choice(REQUESTS), script=script) for _ in range(jobs)]
    # slurmctld saves its state every few seconds. That it keeps a job is not what is under test.
    cluster.lab.kill(Part.SLURMCTLD, 15)
    cluster.lab.start(Part.SLURMCTLD)

    killed = Counter()
    for turn in range(kills):
        release(cluster, waiting[jobs * turn // kills : jobs * (turn + 1) // kills])
        part = list(Part)[turn % 3] if turn < 3 else dice.choice(list(Part))
        time.sleep(dice.uniform(0.2, 4))  # The load's own rhythm, not a wait for anything.
        cluster.lab.kill(part)
        time.sleep(dice.uniform(0, 2))
        cluster.lab.start(part)
        killed[part.value] += 1
    release(cluster, waiting)  # A killed slurmctld can forget a release.

    def all_done():
        queue = cluster.run("squeue", "-h", "-o", "%i %T").stdout.splitlines()
        for job in launched_twice(cluster):
            if f"{job} PENDING" in queue:
                cluster.run("scontrol", "release", job, check=False)
                cluster.run("scontrol", "update", f"JobId={job}", "StartTime=now", check=False)
        return not queue

    def at_rest():
        states = [entry["state"] for entry in cluster.ask("status")["nodes"]]
        return states == ["ACTIVE"] + ["UNPROVISIONED"] * (len(states) - 1)

    until(all_done, "an empty queue", patience)
    until(at_rest, "the cluster to come to rest", patience)
    cluster.cli("cluster", "delete", "--yes", "--wait")
    until(lambda: not cluster.ask("health")["undelivered"], "the last events")
    cluster.broker.sync()
    last = cluster.ask("health")["last_sequence"]
    received = {int(event["sequence"]) for event in cluster.events()}
    return Outcome(
        kills=killed,
        finished=len(list(done.iterdir())),
        launched_twice=len(launched_twice(cluster)),
        events=last,
        missing=sorted(set(range(1, last + 1)) - received),
        repeats=sum("/events/" in each.topic for each in cluster.broker.messages) - len(received),
        slurmds=list(cluster.slurmds()),
        failures=Counter(
            e["data"]["cause"] for e in cluster.events("node.transition", to="FAILED")
        ),
        seconds=time.monotonic() - began,
    )


def launched_twice(cluster):
    """A killed slurmctld can forget a launch. slurmd refuses the second one, and Slurm then holds
    the job for an administrator. Any other job that is held or stuck must fail the run."""
    logs = (path.read_text(errors="replace") for path in cluster.folder.glob("log/slurmd-*.log"))
    return set(re.findall(r"Job (\d+) already running, do not launch", "".join(logs)))


def release(cluster, jobs):
    if jobs:
        cluster.run("scontrol", "release", ",".join(str(job.id) for job in jobs), check=False)
