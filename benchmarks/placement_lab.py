"""One seeded stream of NPU jobs on a real lab, under stock Slurm and under steering."""

import argparse
import os
import random
import signal
import statistics
import tempfile
import time
from pathlib import Path

import yaml

from slurmhelper.lab.cluster import Lab, Part
from slurmhelper.lab.files import SiteFiles
from slurmhelper.slurm import capabilities
from tests.harness.cluster import NPU, Cluster, static
from tests.harness.npus import SAY_DEVICES, sightings
from tests.harness.waiting import until

NODES = [f"npu-{number}" for number in range(4)]
RINGS = (frozenset(range(4)), frozenset(range(4, 8)))
# The ranking once more, so that the code under test does not mark its own work.
ORDER = {1: (1, 3, 2, 4), 2: (2, 4, 3), 4: (4,)}
PROMPT = "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0"


def scores(free, npus):
    """For each node and set of devices that a job could be given: lower is better."""
    if npus == 8:
        return {(node, RINGS[0] | RINGS[1]): (0, 8) for node in NODES if len(free[node]) == 8}
    return {
        (node, ring): (ORDER[npus].index(len(free[node] & ring)), len(free[node]))
        for node in NODES
        for ring in RINGS
        if len(free[node] & ring) >= npus
    }


def make_stock(cluster):
    """The same nodes and GRES, with no filter and no daemon."""
    lab, layout = cluster.lab, cluster.layout
    lab.kill(Part.DAEMON)
    (layout.etc / "job_submit.lua").write_text(
        "function slurm_job_submit() return slurm.SUCCESS end\n"
        "function slurm_job_modify() return slurm.SUCCESS end\n"
    )
    lab.kill(Part.SLURMCTLD, signal.SIGTERM)
    lab.start(Part.SLURMCTLD)


def run(cluster, count, seed):
    sizes, endings = random.Random(seed), random.Random(seed + 1)
    free = {node: set(range(8)) for node in NODES}
    running, results = [], []

    def end_one():
        job, node, devices = running.pop(endings.randrange(len(running)))
        cluster.run("scancel", job.id)
        job.reaches("CANCELLED")
        free[node] |= devices

    for _ in range(count):
        npus = sizes.choices((1, 2, 4, 8), (50, 22, 16, 12))[0]
        if running and endings.random() < 0.5:
            end_one()
        while not (choices := scores(free, npus)):
            end_one()
        time.sleep(endings.random())  # Slurm's scheduler has a beat, which we must not fall into.
        began = time.time()
        script = f"date +%s.%N; {SAY_DEVICES}; echo started; exec sleep 9999"
        job = cluster.sbatch(f"--gres=npu:{npus}", script=script).runs()
        node, devices = sightings(job.output)[0]
        within = [s for (n, ring), s in choices.items() if n == node and ring >= set(devices)]
        top = within == [min(choices.values())]
        results.append((npus, bool(within), top, float(job.output.split()[0]) - began))
        running.append((job, node, set(devices)))
        free[node] -= set(devices)
    return results


def measure(steered, options):
    with tempfile.TemporaryDirectory(prefix="sh-bench-", dir="/tmp") as name:
        config = Path(name, "source.yaml")
        config.write_text(yaml.safe_dump({"cluster": "bench", "nodesets": {"npu": static(NPU, 4)}}))
        site = SiteFiles("" if options.default_scheduler else PROMPT)
        lab = Lab.up(Path(name, "lab"), config, site=lambda _: site, owner=os.getpid())
        try:
            cluster = Cluster(lab, "bench")
            cluster.reaches(",".join(NODES), "ACTIVE")
            if not steered:
                make_stock(cluster)
            until(lambda: cluster.run("sinfo", "-h", "-o", "%t").stdout == "idle\n", "idle nodes")
            return run(cluster, options.jobs, options.seed)
        finally:
            lab.down()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", choices=["stock", "steered"])
    parser.add_argument("--default-scheduler", action="store_true", help=f"without {PROMPT}")
    options = parser.parse_args()
    print(f"Slurm {capabilities.installed()}, {options.jobs} jobs, one at a time")
    for name in [options.only] if options.only else ["stock", "steered"]:
        results = measure(name == "steered", options)
        across = ", ".join(
            f"{sum(not whole for n, whole, _, _ in results if n == npus)} of "
            f"{sum(n == npus for n, *_ in results)} with {npus}"
            for npus in (2, 4)
        )
        waits = [wait for *_, wait in results]
        print(
            f"{name}: across rings {across}; "
            f"top-ranked {sum(top for _, _, top, _ in results)} of {len(results)}; "
            f"submit to start: median {statistics.median(waits):.2f} s, "
            f"mean {statistics.mean(waits):.2f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
