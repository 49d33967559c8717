"""The built-in rules. Importing this package registers them."""

from iree_fusion_ext.rules import (
    broadcasts,
    conv_to_gemm,
    elementwise,
    encodings,
    extremes,
    form_kernels,
    fuse_loops,
    horizontal,
    layouts,
    propagate_reshapes,
    quantized,
    reductions,
    rounding,
    widen_halves,
    winograd,
)

__all__ = [
    "broadcasts",
    "conv_to_gemm",
    "elementwise",
    "encodings",
    "extremes",
    "form_kernels",
    "fuse_loops",
    "horizontal",
    "layouts",
    "propagate_reshapes",
    "quantized",
    "reductions",
    "rounding",
    "widen_halves",
    "winograd",
]
