"""A 200-node job on real slurmds, up and down."""

import time

from benchmarks.rig.figures import report
from tests.harness.cluster import dynamic, seconds
from tests.harness.labs import temporary_lab
from tests.harness.waiting import until

NODES, IDLE = 200, 5


def run():
    nodeset = dynamic({"cpus": 1, "memory": "100M"}, NODES, idle_timeout=IDLE)
    with temporary_lab(provider={"poll_interval": 1}, cpu=nodeset) as cluster:
        submitted = time.time()
        script = "date +%s.%N; srun printenv SLURMD_NODENAME | sort -u | wc -l; date +%s.%N"
        job = cluster.sbatch(f"-N{NODES}", script=script)
        until(lambda: job.starts, "the job", 600)
        started, answered, ended = map(float, job.output.split()[:3])
        assert answered == NODES
        gone = cluster.event("node.transition", nth=NODES, to="UNPROVISIONED")
        assert not cluster.slurmds()
        return started - submitted, seconds(gone) - ended - IDLE


def main():
    up, down = zip(*(run() for _ in range(3)), strict=True)
    report("sbatch to the start of the job", up)
    report("idle timeout to the last instance gone", down)


if __name__ == "__main__":
    main()
