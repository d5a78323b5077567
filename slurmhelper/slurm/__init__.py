"""Reading and updating Slurm, and the Slurm configuration that the settings imply."""
