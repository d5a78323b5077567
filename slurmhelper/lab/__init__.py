"""A private, real Slurm and broker for the demo, the tests and the benchmarks."""
