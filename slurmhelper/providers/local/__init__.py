"""The `local` provider: each instance is a real slurmd process on this machine."""
