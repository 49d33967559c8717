"""IREE computes constants ahead of any call, but not one that is a megabyte larger than what it is made of."""

from __future__ import annotations

from iree_fusion_ext.engine.legalization import Changes, legalization
from iree_fusion_ext.ir import constants
from iree_fusion_ext.ir.bindings import Module
from iree_fusion_ext.ir.contraction import Contraction
from iree_fusion_ext.ir.initializers import at_load
from iree_fusion_ext.ir.module import all_ops
from iree_fusion_ext.ir.tensors import byte_count
from iree_fusion_ext.workarounds.replacing import reroute

_IREES_LIMIT = 1 << 20


@legalization
def hoist_constant_products(module: Module) -> Changes:
    """A product of two low-rank factors is such a constant, and costs far more to repeat than to read."""
    for op in all_ops(module):
        product = Contraction.match(op) if op.name in Contraction.ROOTS else None
        if product and _is_left_to_each_call(product):
            yield op, "it is computed ahead of any call, however large"
            reroute(product.result, lambda result: at_load(result, lambda value: value))


def _is_left_to_each_call(product: Contraction) -> bool:
    growth = byte_count(product.result) - sum(byte_count(read.source) for read in product.nest.reads)
    is_in_a_function = product.op.parent.name == "util.func" and product.result.type.has_static_shape
    return growth > _IREES_LIMIT and is_in_a_function and constants.is_constant(product.result)
