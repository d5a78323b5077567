"""Jobs on a real lab while the daemon, the broker and slurmctld are killed with SIGKILL."""

import random
import re
import time
from collections import Counter
from dataclasses import dataclass

from slurmhelper.lab.cluster import Part
from slurmhelper.lab.files import SiteFiles
from tests.harness.cluster import CPU, NPU, TPU, dynamic, static
from tests.harness.waiting import until


def slurm_conf(layout):
    """A killed slurmctld forgets its last few seconds, and requeues the jobs that this confuses.
    The first line keeps it from holding them. The others only shorten its waits."""
    return SiteFiles(
        slurm_conf="SchedulerParameters=nohold_on_prolog_fail\nSlurmdTimeout=15\n"
        f"AuthInfo=socket={layout.munge_socket},cred_expire=20"
    )


PARTS = [Part.DAEMON, Part.SLURMCTLD, Part.BROKER]
RULES = {"idle_timeout": 3, "boot_timeout": 20, "max_boot_failures": 1000}
LAB = {
    "boot_time": 1,
    "site": slurm_conf,
    "keys": {"slurm": {"poll_interval": 1}},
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
    forgotten: dict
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
        part = PARTS[turn] if turn < 3 else dice.choice(PARTS)
        time.sleep(dice.uniform(0.2, 4))  # The load's own rhythm, not a wait for anything.
        cluster.lab.kill(part)
        time.sleep(dice.uniform(0, 2))
        cluster.lab.start(part)
        killed[part.value] += 1
    # A killed slurmctld can forget a release. A job that is held for any other reason stays so.
    reasons = queue(cluster)
    release(cluster, [job for job in waiting if reasons.get(str(job.id)) == "JobHeldUser"])

    def at_rest():
        states = [entry["state"] for entry in cluster.ask("status")["nodes"]]
        return states == ["ACTIVE"] + ["UNPROVISIONED"] * (len(states) - 1)

    until(lambda: not queue(cluster), "an empty queue", patience)
    until(at_rest, "the cluster to come to rest", patience)
    cluster.cli("cluster", "delete", "--yes", "--wait")
    until(lambda: not cluster.ask("health")["undelivered"], "the last events")
    cluster.broker.sync()
    last = cluster.ask("health")["last_sequence"]
    received = {int(event["sequence"]) for event in cluster.events()}
    return Outcome(
        kills=killed,
        finished=len(list(done.iterdir())),
        forgotten=forgotten_jobs(cluster),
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


def queue(cluster):
    """Each job's reason, by its id."""
    lines = cluster.run("squeue", "-ho", "%i %r").stdout.splitlines()
    return dict(line.split(maxsplit=1) for line in lines)


def forgotten_jobs(cluster):
    logs = cluster.folder.glob("log/slurm*.log")
    said = "".join(path.read_text(errors="replace") for path in logs)
    signs = {
        "launched twice": r"Job (\d+) already running",
        "running with no process": r"JobId=(\d+) missing from batch node",
    }
    return {kind: len(set(re.findall(sign, said))) for kind, sign in signs.items()}
