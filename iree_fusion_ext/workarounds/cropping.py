"""ONNX lets a pad's run-time amounts be negative, which crops. IREE then writes outside the result."""

from __future__ import annotations

from iree_fusion_ext.engine.legalization import Changes, legalization
from iree_fusion_ext.ir import build, scalars
from iree_fusion_ext.ir.bindings import Module, Value, mlir
from iree_fusion_ext.ir.expr import Dynamic, Expr
from iree_fusion_ext.ir.module import all_ops
from iree_fusion_ext.ir.tensors import Pad, shape_of


@legalization
def crop_before_padding(module: Module) -> Changes:
    """For the pads that no kernel has taken."""
    for op in all_ops(module):
        pad = Pad.match(op)
        if pad is not None and not all(isinstance(amount, int) for amount in (*pad.low, *pad.high)):
            yield op, "negative amounts crop its operand first"
            with op.context, op.location, mlir.InsertionPoint(op):
                op.result.replace_all_uses_with(build.cast(_cropped_and_padded(pad), op.result.type))
            op.erase()


def _cropped_and_padded(pad: Pad) -> Value:
    starts, sizes, lows, highs = [], [], [], []
    for size, low, high in zip(shape_of(pad.source), pad.low, pad.high, strict=True):
        start: Expr = 0
        end, before = size, low
        if not (isinstance(low, int) and isinstance(high, int)):
            start = _clamped(low * -1, 0, size)
            end, before = _clamped(size + high, start, size), _clamped(low, 0, low + size + high)
        starts.append(start)
        sizes.append(end - start)
        lows.append(before)
        highs.append(low + size + high - before - (end - start))
    return build.pad(build.extract_slice(pad.source, starts, sizes), lows, highs, scalars.from_outside(pad.fill))


def _clamped(expr: Expr, least: Expr, most: Expr) -> Expr:
    value = build.index_value(expr)
    for name, limit in (("arith.maxsi", least), ("arith.minsi", most)):
        value = build.create(name, [value, build.index_value(limit)], [value.type]).result
    return Dynamic(value)
