"""The benchmarks behind every figure in the docs. `scripts/bench` runs them."""
