"""Reading a site's own Slurm files."""
