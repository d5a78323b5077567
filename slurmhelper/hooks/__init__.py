"""What slurmctld and slurmd execute. Standard library only: `render` copies these files."""
