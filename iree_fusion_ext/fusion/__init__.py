"""Which ops are computed together, and why not: one partitioner, and the three kinds of group that it fills."""
