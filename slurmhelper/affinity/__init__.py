"""Device topologies, ranking policies and the planner for a batch of jobs. No I/O."""
