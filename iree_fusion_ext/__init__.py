"""A graph optimizer for IREE."""
