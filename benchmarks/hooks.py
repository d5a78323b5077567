"""Each hook's whole process against a bare interpreter, with a live daemon."""

import statistics
import subprocess
import time

from benchmarks.rig.figures import spread
from slurmhelper.site.render.launchers import interpreter
from tests.harness.cluster import CPU, static
from tests.harness.labs import temporary_lab

RUNS = 200


def main():
    with temporary_lab(cpu=static(CPU, 2)) as cluster:
        cluster.reaches("cpu-[0-1]", "ACTIVE")
        hooks, env = cluster.layout.rendered / "hooks", {"SLURM_JOB_NODELIST": "cpu-[0-1]"}
        commands = {"bare": [interpreter(), "-I", "-S", "-c", "pass"]}
        commands |= {name: [hooks / name, "cpu-0"] for name in ("resume", "suspend", "prolog")}
        times = {name: [] for name in commands}
        for _ in range(RUNS):
            for name, argv in commands.items():
                time.sleep(0.05)  # So that the daemon's answer to the last hook is not counted.
                began = time.perf_counter()
                subprocess.run(argv, env=env | {"SLURM_JOB_ID": "1"}, check=True)
                times[name].append((time.perf_counter() - began) * 1000)
    for name, samples in times.items():
        ratio = statistics.median(samples) / statistics.median(times["bare"])
        print(f"{name}: {spread(samples, 'ms', 1)}; {ratio:.2f} times bare")


if __name__ == "__main__":
    main()
