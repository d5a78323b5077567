"""The pyslurm back end."""
