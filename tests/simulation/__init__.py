"""A node in simulated time: the real tracker and enforcement, with no process and no waiting."""
