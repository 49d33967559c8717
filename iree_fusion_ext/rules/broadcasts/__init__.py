"""`decompose-broadcasts` and `rewrite-broadcasts`."""

from iree_fusion_ext.rules.broadcasts import decompose, move

__all__ = ["decompose", "move"]
