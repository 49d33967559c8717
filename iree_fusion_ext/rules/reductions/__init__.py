"""`fuse-reductions`: reductions fuse with each other and with the elementwise ops around them."""

from iree_fusion_ext.rules.reductions import attention, merge, normalize_first, regions

__all__ = ["attention", "merge", "normalize_first", "regions"]
