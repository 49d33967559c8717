"""`fuse-elementwise`: producers are computed inside their consumer."""

# Patterns are tried in this order, so a producer is kept as a result before it would be computed twice.
from iree_fusion_ext.rules.elementwise import host_reads, keep, look_ups, producers

__all__ = ["host_reads", "keep", "look_ups", "producers"]
