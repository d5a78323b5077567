"""The daemon's memory, and the stepping of every group through `decide`. No I/O and no clock."""
