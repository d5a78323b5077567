"""A site's Slurm files: reading them, rendering ours, applying both, and starting nodes."""
