"""`round-products`: where the user or the file allows it, a product rounds its operands for a faster instruction."""

from iree_fusion_ext.rules.rounding import in_bf16, in_blocks

__all__ = ["in_bf16", "in_blocks"]
