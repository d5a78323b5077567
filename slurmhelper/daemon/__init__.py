"""The loops that join Slurm, the providers, the store and the broker."""
