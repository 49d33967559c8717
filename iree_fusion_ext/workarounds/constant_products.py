"""IREE computes constants ahead of any call, but not one that is a megabyte larger than what it is made of."""

from __future__ import annotations

from iree_fusion_ext.engine.legalization import Changes, needs_flag
from iree_fusion_ext.ir import constants
from iree_fusion_ext.ir.bindings import Module
from iree_fusion_ext.ir.contraction import Contraction
from iree_fusion_ext.ir.module import all_ops
from iree_fusion_ext.ir.tensors import byte_count

_IREES_LIMIT = 1 << 20


@needs_flag(f"--iree-opt-const-expr-max-size-increase-threshold={1 << 40}")
def hoist_constant_products(module: Module) -> Changes:
    """A product of two low-rank factors is such a constant, and costs far more to repeat than to read."""
    for op in all_ops(module):
        product = Contraction.match(op) if op.name in Contraction.ROOTS else None
        if product and byte_count(product.result) > _IREES_LIMIT and constants.is_constant(product.result):
            yield op, "it is computed ahead of any call, however large"
