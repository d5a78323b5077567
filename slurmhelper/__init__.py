"""slurmhelper makes a Slurm cluster elastic. docs/interface.md lists what is public."""
