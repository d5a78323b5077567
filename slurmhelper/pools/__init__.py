"""Warm pools, idle timers and booting ahead. No I/O."""
