"""The client: reading and updating a running Slurm."""
