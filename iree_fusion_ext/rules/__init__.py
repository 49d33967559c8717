"""The built-in rules. Importing this package registers them."""

from iree_fusion_ext.rules import form_kernels, fuse_elementwise, layouts

__all__ = ["form_kernels", "fuse_elementwise", "layouts"]
