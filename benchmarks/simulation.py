"""A long run of the seeded fault simulation."""

import argparse
import time
from collections import Counter

from tests.simulation.audit import LEGAL, Violation
from tests.simulation.world import World


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=10_000, help="with faults, for each seed")
    asked = parser.parse_args()
    edges, steps, violations, began = Counter(), 0, 0, time.monotonic()
    for seed in range(asked.first_seed, asked.first_seed + asked.seeds):
        world = World(seed)
        try:
            world.run(asked.steps)
        except Violation as violation:
            violations += 1
            print(f"seed {seed}, step {world.steps}: {str(violation)[:330]}", flush=True)
        edges += world.audit.edges
        steps += world.steps
    legal = sum(map(len, LEGAL.values()))
    print(
        f"{asked.seeds * asked.steps:,} steps with faults and {steps:,} in all, "
        f"{edges.total():,} transitions over {len(edges)} of {legal} edges, "
        f"{violations} violations, {time.monotonic() - began:.0f} s"
    )
    raise SystemExit(bool(violations))


if __name__ == "__main__":
    main()
