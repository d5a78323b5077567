"""The Slurm configuration, Lua filter and hook launchers that the settings imply."""
