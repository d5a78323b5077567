"""What the nodes cost: the meter, the report and the budget. No I/O."""
