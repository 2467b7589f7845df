"""The planner: whether work fits now, whether it would if others were evicted, and when it will."""
