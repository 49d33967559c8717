"""`fuse-reductions`: reductions fuse with each other and with the elementwise ops around them."""

from iree_fusion_ext.rules.reductions import merge, regions

__all__ = ["merge", "regions"]
