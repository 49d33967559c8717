"""`narrow-products`: contractions and convolutions of quantized tensors multiply their bytes."""

from iree_fusion_ext.rules.quantized import affine_ops, multiply, pooling, views

__all__ = ["affine_ops", "multiply", "pooling", "views"]
