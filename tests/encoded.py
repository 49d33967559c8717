"""Dispatch regions with encodings, as IREE has them just before it hoists."""

from dataclasses import replace

import numpy as np

from iree_fusion_ext.runtime.signature import DTYPES
from tests.programs import Program, Tensor

MAPS = "[affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>]"


def encoded_matmul(weights, rows=9, depth=5, width=7, dynamic=False, epilogue=lambda p, y: y, activations=None):
    """`weights(p)` writes, inside the region, the ops that make the right operand, and `activations(p)` the left."""
    p = Program()
    x = None if activations else p.input(rows, depth, dynamic=[0] * dynamic)
    dims = [p.size(x, 0)] if dynamic else []
    m = "?" if dynamic else rows
    extra, sized = (f"encoding_dims{{{dims[0]}}}", f"{{{dims[0]}}}") if dynamic else ("", "")
    region = p.emit(f"flow.dispatch.region -> (RESULT{sized}) {{")
    start = len(p.lines) - 1
    x, w = x or activations(p), weights(p)
    total = "f32" if w.element == "f32" else "i32"

    def encoded(number, shape, element):
        sizes = f"iteration_sizes = [{m}, {width}, {depth}]"
        fields = f"operand_index = {number}, op_type = matmul, element_types = [{x.element}, {w.element}, {total}]"
        return f"tensor<{shape}x{element}, #iree_encoding.encoding<{fields}, user_indexing_maps = {MAPS}, {sizes}>>"

    lhs, rhs = encoded(0, f"{m}x{depth}", x.element), encoded(1, f"{depth}x{width}", w.element)
    out, plain = encoded(2, f"{m}x{width}", total), f"tensor<{m}x{width}x{total}>"
    a = p.emit(f"iree_encoding.set_encoding {x.name} {extra} : {x.type} -> {lhs}")
    b = p.emit(f"iree_encoding.set_encoding {w.name} {extra} : {w.type} -> {rhs}")
    empty = p.emit(f"tensor.empty({', '.join(dims)}) : {out}")
    zeros = p.emit(f"linalg.fill ins({p.scalar(0, total)} : {total}) outs({empty} : {out}) -> {out}")
    product = p.emit(f"linalg.matmul ins({a}, {b} : {lhs}, {rhs}) outs({zeros} : {out}) -> {out}")
    result = p.emit(f"iree_encoding.unset_encoding {product} {extra} : {out} -> {plain}{sized}")
    result = epilogue(p, Tensor(result, x.array.astype(DTYPES[total]) @ w.array, x.dynamic))
    p.lines.append(f"flow.return {result.name} : {result.type}\n}}")
    p.lines[start] = p.lines[start].replace("RESULT", result.type)
    return p.returning(replace(result, name=region))


def with_zero_points(depth):
    def centred(p, *shape):
        q, zero_point = p.input(*shape, dtype=np.int8), p.input(array=np.array(3, np.int16))
        body = "%w = arith.extsi %a0 : i8 to i16\n%r = arith.subi %w, %a1 : i16"
        return p.generic("ij,->ij", [q, zero_point], p.empty(shape, np.int16), body, q.array - zero_point.array)

    return encoded_matmul(lambda p: centred(p, depth, 7), depth=depth, activations=lambda p: centred(p, 9, depth))


def widened(p):
    return p.convert("arith.sitofp", p.input(5, 7, dtype=np.int8), "f32")


def dequantized(scale_shape, scale_loops, extra="", transposed=False):
    """One op that widens and scales. `extra` may subtract the scale first, as a zero point."""

    def write(p):
        q, scale = p.input(*(7, 5) if transposed else (5, 7), dtype=np.int8), p.input(*scale_shape)
        spec = f"{'nk' if transposed else 'kn'},{scale_loops}->kn"
        wide, factor = (q.array.T if transposed else q.array), p.aligned(scale_loops, scale.array, "kn")
        body = f"%w = arith.sitofp %a0 : i8 to f32\n%r = arith.{extra or 'mulf'} %w, %a1 : f32"
        return p.generic(spec, [q, scale], p.empty((5, 7), np.float32), body, wide - factor if extra else wide * factor)

    return write


def widened_twice(p):
    return p.convert("arith.sitofp", p.convert("arith.extsi", p.input(5, 7, dtype=np.int8), "i16"), "f32")


PADDED = """
!padded = tensor<6x20xf32, #iree_encoding.padding<[0, ?]>>
util.func public @main(%x: tensor<6x20xf32>) -> !padded {
  %r = flow.dispatch.region -> (!padded) {
    %negated = linalg.map { arith.negf } ins(%x : tensor<6x20xf32>) outs(%x : tensor<6x20xf32>)
    %y = iree_encoding.set_encoding %negated : tensor<6x20xf32> -> !padded
    flow.return %y : !padded
  }
  util.return %r : !padded
}
"""
BUBBLING = {
    "widened": widened,
    "per_column": dequantized([7], "n"),
    "transposed": dequantized([7], "n", transposed=True),
    "rank_0_scale": dequantized([], ""),
    "zero_point": dequantized([7], "n", "subf"),
    "chain": widened_twice,
    "named_broadcast": lambda p: p.broadcast(p.input(5), (5, 7), [1]),
}
