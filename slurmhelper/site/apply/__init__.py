"""Bringing the configuration into force in a site's Slurm files, slurmctld and the daemon."""
