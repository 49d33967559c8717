"""`narrow-products`: contractions and convolutions of quantized tensors multiply their bytes."""

from iree_fusion_ext.rules.quantized import affine_ops, products, views

__all__ = ["affine_ops", "products", "views"]
