"""Jobs that lose a node: warning them, and requeueing them. No I/O."""
