"""IREE's attention op as plain linalg, from which `form-kernels` makes a kernel as it does of any exporter's."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from iree_fusion_ext.engine.rule import Plan, rule
from iree_fusion_ext.ir import build_linalg, scalars
from iree_fusion_ext.ir.bindings import Value, mlir
from iree_fusion_ext.ir.expr import Loop, loops_in
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.nest_reader import read_indexing
from iree_fusion_ext.ir.scalars import Apply, Read, Scalar, apply, number, widened
from iree_fusion_ext.ir.tensors import HALVES, View
from iree_fusion_ext.rules import cost


class Attention(View):
    ROOTS = ("iree_linalg_ext.attention",)

    @property
    def is_plain(self) -> bool:
        """In floats that a kernel stores, with no change to the scores in its region."""
        tensors = [*self.op.operands[:3], self.result]
        is_identity = len(self.op.regions[0].blocks[0].operations) == 1
        has_options = any(name not in ("indexing_maps", "operandSegmentSizes") for name in self.op.attributes)
        return (
            is_identity
            and not has_options
            and all(str(tensor.type.element_type) in ("f32", *HALVES) for tensor in tensors)
        )


@rule("fuse-reductions", on=Attention)
def open_attention(attention: Attention) -> Plan | None:
    """attention(q, k, v)  ->  softmax(q @ k) @ v, where our kernels will take it"""
    if (backend := cost.backend()) is None or not cost.current().has_kernels or not attention.is_plain:
        return None
    return Plan(
        [attention.op],
        lambda: [_opened(attention, backend.matrix_types)],
        "opened an attention into its products and its softmax",
    )


def _opened(attention: Attention, matrix_types: Collection[str]) -> Value:
    wide = mlir.F32Type.get()
    _, indices = read_indexing(attention.op)
    query, key, value, scale, *masks, out = (
        Read(operand, index) if isinstance(operand.type, mlir.RankedTensorType) else scalars.from_outside(operand)
        for operand, index in zip(attention.op.operands, indices, strict=True)
    )
    results = loops_in(*indices[-1])
    rows = [loop for loop in results if loop in loops_in(*indices[0], *indices[1])]
    keys = [loop for loop in loops_in(*indices[1]) if loop.reduction and loop in loops_in(*indices[2])]
    depth = [loop for loop in loops_in(*indices[0]) if loop.reduction]
    zero, hidden = number(0, wide), number(float("-inf"), wide)

    scores: Scalar = _stored(
        [*rows, *keys], apply("arith.mulf", widened(query), widened(key)), depth, "arith.addf", zero
    )
    scores = apply("arith.mulf", scores, widened(scale))
    for mask in masks:
        if isinstance(mask.type, mlir.IntegerType):
            truth = mask if mask.type.width == 1 else Apply("arith.trunci", (mask,), mlir.IntegerType.get_signless(1))
            mask = apply("arith.select", truth, zero, hidden)
        scores = apply("arith.addf", scores, widened(mask))
    scores = _stored([*rows, *keys], scores)
    peak = _stored(rows, scores, keys, "arith.maximumf", number(-3.4028234663852886e38, wide))
    powers = _stored([*rows, *keys], apply("math.exp", apply("arith.subf", scores, peak)))
    total = _stored(rows, powers, keys, "arith.addf", zero)
    share = apply("arith.divf", powers, total)  # NaN in a fully masked row, as in IREE.
    # IREE's op rounds the weights too.
    is_rounded = value.type != wide and str(value.type) in matrix_types
    weights = _stored([*rows, *keys], Apply("arith.truncf", (share,), value.type) if is_rounded else share)
    result = _stored(results, apply("arith.mulf", widened(weights), widened(value)), keys, "arith.addf", zero)
    return (result if out.type == wide else _stored(results, Apply("arith.truncf", (result,), out.type))).source


def _stored(
    kept: Sequence[Loop], term: Scalar, reduced: Sequence[Loop] = (), combiner: str = "", start: Scalar | None = None
) -> Read:
    """An op over the loops, of which it keeps some and reduces the others."""
    own = {loop: Loop(loop.size, loop in reduced) for loop in [*kept, *reduced]}
    value, index = scalars.evaluated_at(term, own), tuple(own[loop] for loop in kept)
    if start is not None:
        return Read(build_linalg.reduced(combiner, start, value, index, tuple(own.values())).source, tuple(kept))
    return Read(build_linalg.generic(Nest(index, (Output(value, index),)))[0], tuple(kept))
