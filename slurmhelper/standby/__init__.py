"""A second daemon beside a backup slurmctld: which of the two leads, and how it hands over."""
