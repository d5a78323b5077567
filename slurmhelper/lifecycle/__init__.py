"""States, the transition table, and the rules that turn observations into actions. No I/O."""
