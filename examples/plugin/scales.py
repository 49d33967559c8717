"""Rules written as before and after. With `--plugin=scales.py` they join the default pipeline."""

from iree_fusion_ext.authoring import Weights, pattern, softmax


@pattern("fold-scale", by_default=True)
def fold_scale(x, w: Weights, c: Weights):
    """(x @ W) * c  ->  x @ (W * c)"""
    return (x @ w) * c, x @ (w * c)


@pattern("scale-queries", by_default=True)
def scale_queries(q, k, v, c: Weights):
    """softmax(q @ k * c) @ v  ->  softmax((q * c) @ k) @ v"""
    return softmax(q @ k * c) @ v, softmax((q * c) @ k) @ v


@pattern("scale-queries", by_default=True)
def scale_masked_queries(q, k, v, mask, c: Weights):
    """The same with a mask."""
    return softmax(q @ k * c + mask) @ v, softmax((q * c) @ k + mask) @ v
