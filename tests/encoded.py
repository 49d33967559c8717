"""Dispatch regions with encodings, as IREE has them just before it hoists."""

import numpy as np

from tests.programs import Program

MAPS = "[affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>]"


def encoded_matmul(weights, rows=9, depth=5, width=7, dynamic=False, epilogue=lambda p, y: y):
    """`weights(p)` writes, inside the region, the ops that make the right operand. `epilogue` keeps the shape."""
    p = Program()
    x = p.input(rows, depth, dynamic=[0] * dynamic)
    dims = [p.size(x, 0)] * dynamic
    m = "?" if dynamic else rows

    def encoded(number, shape):
        sizes = f"iteration_sizes = [{m}, {width}, {depth}]"
        fields = f"operand_index = {number}, op_type = matmul, element_types = [f32, f32, f32]"
        return f"tensor<{shape}xf32, #iree_encoding.encoding<{fields}, user_indexing_maps = {MAPS}, {sizes}>>"

    lhs, rhs, out = encoded(0, f"{m}x{depth}"), encoded(1, f"{depth}x{width}"), encoded(2, f"{m}x{width}")
    extra, sized = (f"encoding_dims{{{dims[0]}}}", f"{{{dims[0]}}}") if dynamic else ("", "")
    plain = f"tensor<{m}x{width}xf32>"
    region = p.emit(f"flow.dispatch.region -> ({plain}{sized}) {{")
    w = weights(p)
    a = p.emit(f"iree_encoding.set_encoding {x.name} {extra} : {x.type} -> {lhs}")
    b = p.emit(f"iree_encoding.set_encoding {w.name} {extra} : {w.type} -> {rhs}")
    empty = p.emit(f"tensor.empty({', '.join(dims)}) : {out}")
    zeros = p.emit(f"linalg.fill ins({p.scalar(0, 'f32')} : f32) outs({empty} : {out}) -> {out}")
    product = p.emit(f"linalg.matmul ins({a}, {b} : {lhs}, {rhs}) outs({zeros} : {out}) -> {out}")
    result = p.emit(f"iree_encoding.unset_encoding {product} {extra} : {out} -> {plain}{sized}")
    result = epilogue(p, type(x)(result, x.array @ w.array, x.dynamic))
    p.lines.append(f"flow.return {result.name} : {plain}\n}}")
    return p.returning(type(x)(region, result.array, x.dynamic))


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


BUBBLING = {
    "widened": widened,
    "per_column": dequantized([7], "n"),
    "transposed": dequantized([7], "n", transposed=True),
    "rank_0_scale": dequantized([], ""),
    "chain": widened_twice,
    "named_broadcast": lambda p: p.broadcast(p.input(5), (5, 7), [1]),
}
