"""An hour of jobs and faults on real slurmds: the daemon's memory, descriptors and tasks."""

import argparse
import itertools
import random
import statistics
import time

import psutil

from tests.harness.cluster import CPU, NPU, TPU, dynamic
from tests.harness.labs import temporary_lab

REQUESTS = [["-p", "cpu"], ["-p", "cpu", "-N2"], ["--gres=npu:2"], ["-p", "tpu", "-N2"]]
PERIODS = 6


def sample(cluster, daemon):
    return daemon.memory_info().rss / 2**20, daemon.num_fds(), cluster.ask("health")["tasks"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    length = parser.parse_args().minutes * 60
    shapes = {"cpu": (CPU, 6), "npu": (NPU, 2), "tpu": (TPU, 4)}
    nodesets = {name: dynamic(*shape, idle_timeout=1) for name, shape in shapes.items()}
    dice, periods = random.Random(1), [[] for _ in range(PERIODS)]
    with temporary_lab(provider={"poll_interval": 1}, **nodesets) as cluster:
        daemon, began = psutil.Process(cluster.lab.pid("daemon")), time.monotonic()
        for turn in itertools.count():
            if (elapsed := time.monotonic() - began) >= length:
                break
            periods[int(elapsed / length * PERIODS)].append(sample(cluster, daemon))
            cluster.sbatch(*dice.choice(REQUESTS), script="sleep 1")
            if turn % 20 == 0 and (nodes := list(cluster.slurmds())):
                cluster.cli("lab", "inject", cluster.folder, "host-error", nodes[0], check=False)
            if turn % 100 == 99:
                cluster.restart("broker")
                cluster.cli("reload")
            time.sleep(dice.uniform(0, 5))
        created = len(cluster.events("node.transition", to="CREATING"))
        print(f"{turn:,} jobs, {created:,} instances, {len(cluster.events()):,} events")
    for index, samples in enumerate(periods, 1):
        memory, descriptors, tasks = map(statistics.median, zip(*samples, strict=True))
        print(f"sixth {index}: {memory:.1f} MB, {descriptors:g} descriptors, {tasks:g} tasks")


if __name__ == "__main__":
    main()
