"""The script that starts slurmd on a new node: one body, and a part for each platform."""
