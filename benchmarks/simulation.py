"""A long run of the seeded fault simulation."""

import argparse
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.simulation.audit import LEGAL, Violation
from tests.simulation.job_world import JobWorld
from tests.simulation.world import World


def run(kind, steps, seed):
    with kind(seed) as world:
        try:
            world.run(steps)
        except Violation as violation:
            print(f"seed {seed}, time {world.now:.1f}: {str(violation)[:330]}", flush=True)
            return world.steps, world.audit.edges, 1
    return world.steps, world.audit.edges, 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=10_000, help="with faults, for each seed")
    parser.add_argument("--plain", action="store_true", help="without prices and booting ahead")
    asked, began = parser.parse_args(), time.monotonic()
    seeds = range(asked.first_seed, asked.first_seed + asked.seeds)
    one_run = partial(run, World if asked.plain else JobWorld, asked.steps)
    with ProcessPoolExecutor() as pool:
        steps, taken, violations = zip(*pool.map(one_run, seeds), strict=True)
    edges, legal = sum(taken, Counter()), sum(map(len, LEGAL.values()))
    print("the rarest transitions:", edges.most_common()[:-4:-1])
    print(
        f"{asked.seeds * asked.steps:,} steps with faults and {sum(steps):,} in all, "
        f"{edges.total():,} transitions over {len(edges)} of {legal} edges, "
        f"{sum(violations)} violations, {time.monotonic() - began:.0f} s"
    )
    raise SystemExit(any(violations))


if __name__ == "__main__":
    main()
