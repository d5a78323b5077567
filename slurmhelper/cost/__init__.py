"""What the nodes cost, who pays for it, and budgets. No I/O."""
