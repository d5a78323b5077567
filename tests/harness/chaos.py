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
    forgotten: Counter
    events: int
    missing: list
    repeats: int
    slurmds: list
    failures: Counter
    seconds: float


class Forgotten:
    """A killed slurmctld loses its last few seconds, and some jobs then need an administrator.
    Only those are helped: a job that is held or stuck for any other reason must fail the run."""

    def __init__(self, cluster):
        self.cluster, self.jobs, self._running_since = cluster, {}, {}

    def mend_queue(self):
        """Returns what is left in it."""
        run, now = self.cluster.run, time.monotonic()
        queue = [line.split() for line in run("squeue", "-ho", "%i %T %B").stdout.splitlines()]
        logs = self.cluster.folder.glob("log/slurmd-*.log")
        said = "".join(path.read_text(errors="replace") for path in logs)
        self.jobs |= dict.fromkeys(re.findall(r"Job (\d+) already running", said), "launched twice")
        running = [job for job, state, _ in queue if state == "RUNNING"]
        self._running_since = {job: self._running_since.get(job, now) for job in running}
        for job, state, host in queue:
            if now - self._running_since.get(job, now) > 20 and host in self.cluster.slurmds():
                self.jobs[job] = "running with no process"
                run("scontrol", "requeue", job, check=False)
            elif state == "PENDING" and job in self.jobs:
                run("scontrol", "release", job, check=False)
                run("scontrol", "update", f"JobId={job}", "StartTime=now", check=False)
        return queue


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

    def at_rest():
        states = [entry["state"] for entry in cluster.ask("status")["nodes"]]
        return states == ["ACTIVE"] + ["UNPROVISIONED"] * (len(states) - 1)

    forgotten = Forgotten(cluster)
    until(lambda: not forgotten.mend_queue(), "an empty queue", patience)
    until(at_rest, "the cluster to come to rest", patience)
    cluster.cli("cluster", "delete", "--yes", "--wait")
    until(lambda: not cluster.ask("health")["undelivered"], "the last events")
    cluster.broker.sync()
    last = cluster.ask("health")["last_sequence"]
    received = {int(event["sequence"]) for event in cluster.events()}
    return Outcome(
        kills=killed,
        finished=len(list(done.iterdir())),
        forgotten=Counter(forgotten.jobs.values()),
        events=last,
        missing=sorted(set(range(1, last + 1)) - received),
        repeats=sum("/events/" in each.topic for each in cluster.broker.messages) - len(received),
        slurmds=list(cluster.slurmds()),
        failures=Counter(
            e["data"]["cause"] for e in cluster.events("node.transition", to="FAILED")
        ),
        seconds=time.monotonic() - began,
    )


def release(cluster, jobs):
    if jobs:
        cluster.run("scontrol", "release", ",".join(str(job.id) for job in jobs), check=False)
