"""What each op takes for granted about its sizes. Where that fails, it reads or writes outside a buffer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from iree_fusion_ext.analysis import look_ups
from iree_fusion_ext.ir.bindings import Operation
from iree_fusion_ext.ir.expr import Expr, Index, Loop, loops_in, product, stride, substitute
from iree_fusion_ext.ir.nest_reader import OpaqueError, read_indexing
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.ir.tensors import Concat, Insert, Pad, Reshape, Slice, is_tensor, shape_of, size_from


@dataclass(frozen=True)
class Equal:
    a: Expr
    b: Expr


@dataclass(frozen=True)
class NonNegative:
    """`expr >= 0`, unless the op does nothing because one of the sizes in `work` is 0."""

    expr: Expr
    problem: str
    work: Index = ()


Constraints = Iterator[Equal | NonNegative]


def constraints_of(op: Operation) -> Constraints:
    if op.name in ("tensor.extract", "tensor.insert"):
        tensor, *index = op.operands[op.name == "tensor.insert" :]
        for position, size in zip(map(size_from, index), shape_of(tensor), strict=True):
            yield from _inside([position], size)
    elif op.name in ("tensor.extract_slice", "tensor.insert_slice"):
        yield from _of_window(op)
    elif not any(is_tensor(value) and not value.type.has_static_shape for value in (*op.operands, *op.results)):
        yield from _of_look_ups(op)
    elif op.name in Structured.ROOTS or "indexing_maps" in op.attributes:
        yield from _of_loops(op)
        yield from _of_look_ups(op)
    else:
        yield from _of_shapes(op)


def _of_shapes(op: Operation) -> Constraints:
    """For an op with a dynamic size and no loops."""
    if op.name in ("tensor.cast", "linalg.softmax", "iree_linalg_ext.scan") and is_tensor(op.operands[0]):
        yield from _alike(shape_of(op.operands[0]), shape_of(op.results[0])) if is_tensor(op.results[0]) else ()
    elif op.name in ("tensor.empty", "tensor.splat", "tensor.generate"):
        yield from _non_negative(shape_of(op.result))
    elif op.name == "tensor.expand_shape":
        wide = shape_of(op.result)
        yield from _non_negative(wide)
        yield from _alike(shape_of(op.operands[0]), [product(wide[a] for a in group) for group in Reshape(op).groups])
    elif op.name == "tensor.reshape" and is_tensor(op.operands[0]) and is_tensor(op.result):
        yield from _non_negative(shape_of(op.result))
        yield Equal(product(shape_of(op.operands[0])), product(shape_of(op.result)))
    elif op.name == "tensor.concat":
        yield from _of_concat(Concat(op))
    elif op.name == "tensor.pad":
        pad = Pad(op)
        yield from _non_negative(shape_of(op.result))
        ends = zip(shape_of(pad.source), pad.low, pad.high, strict=True)
        yield from _alike([size + low + high for size, low, high in ends], shape_of(op.result))
    elif (indexed := look_ups.Indexed.match(op)) is not None:
        yield from _alike(*indexed.batch_shapes)
        for size, window in zip(shape_of(indexed.table), indexed.window, strict=True):
            yield NonNegative(size - window, "a table is too small", shape_of(indexed.rows))


def _non_negative(sizes: Sequence[Expr]) -> Constraints:
    return (NonNegative(size, "a size is negative") for size in sizes)


def _alike(a: Sequence[Expr], b: Sequence[Expr]) -> Constraints:
    return (Equal(*pair) for pair in zip(a, b, strict=True))


def _inside(positions: Sequence[Expr], size: Expr, work: Index = ()) -> Constraints:
    for position in positions:
        yield NonNegative(position, "a position is before the start of a tensor", work)
        yield NonNegative(size - 1 - position, "a position is past the end of a tensor", work)


def _of_window(op: Operation) -> Constraints:
    window = Slice(op) if op.name == "tensor.extract_slice" else Insert(op)
    sizes = window.sizes
    yield from _non_negative(sizes)
    whole = window.destination if isinstance(window, Insert) else window.source
    if isinstance(window, Insert):
        yield from _alike([sizes[axis] for axis in window.axes_kept_in(window.source)], shape_of(window.source))
    for start, size, step, room in zip(window.offsets, sizes, window.strides, shape_of(whole), strict=True):
        if step == 1 and isinstance(start, int) and start >= 0:
            yield NonNegative(room - start - size, "a position is past the end of a tensor", sizes)
        else:
            yield from _inside([start, start + (size - 1) * step], room, sizes)


def _of_concat(concat: Concat) -> Constraints:
    shapes = [shape_of(part) for part in concat.op.operands]
    for axis, size in enumerate(shape_of(concat.result)):
        along = [shape[axis] for shape in shapes]
        yield from (Equal(size, expected) for expected in ([sum(along)] if axis == concat.axis else along))


def _of_loops(op: Operation) -> Constraints:
    try:
        loops, indices = read_indexing(op)
    except OpaqueError:
        return
    work = tuple(loop.size for loop in loops)
    for operand, index in zip(op.operands, indices, strict=True):
        for position, size in zip(index, shape_of(operand) if index else (), strict=True):
            if isinstance(position, Loop):
                yield Equal(position.size, size)
            else:
                yield from _inside(_extremes(position), size, work)


def _of_look_ups(op: Operation) -> Constraints:
    for table, index, work in look_ups.tables_read_by(op):
        for position, size in zip(index, shape_of(table), strict=True):
            yield from _inside(_extremes(position), size, work)


def _extremes(position: Expr) -> Index:
    def corner(sign: int) -> Expr:
        far = {loop: loop.size - 1 if stride(position, loop) * sign > 0 else 0 for loop in loops_in(position)}  # type: ignore[operator]
        return substitute(position, far)

    return corner(-1), corner(1)
