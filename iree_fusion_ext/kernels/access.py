"""What a load really reads: the element behind a reshape, a slice, a pad, a concat or a structured op."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from iree_fusion_ext.ir import scalars
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.expr import Expr, Index, Loop, bounds, linearize, loops_in, offset, product, stride, total
from iree_fusion_ext.ir.graph import result_number
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.scalars import Apply, Read, Scalar
from iree_fusion_ext.ir.tensors import Concat, Pad, Reshape, Slice, shape_of
from iree_fusion_ext.kernels import nibbles
from iree_fusion_ext.kernels.kernel import Fold, Guard, Inside, Load


@dataclass(frozen=True)
class Split:
    """The load can be followed once `loop` is two loops, of these sizes."""

    loop: Loop
    outer: Expr
    inner: Expr


def behind_reshape(reshape: Reshape, load: Load) -> Load | Split | None:
    # A reshape between unrelated shapes goes through one flat axis, which only the two ops together can undo.
    source = reshape.source
    if (earlier := Reshape.of(source)) is not None and reshape.expands and not earlier.expands:
        index = delinearize(linearize(load.index, shape_of(load.source)), shape_of(earlier.source))
        if isinstance(index, tuple) and not load.guard:
            return replace(load, source=earlier.source, index=index)
    shape = reshape.wide_shape
    if reshape.expands:
        merged = (linearize([load.index[a] for a in group], [shape[a] for a in group]) for group in reshape.groups)
        return replace(load, source=source, index=tuple(merged))
    coordinates: list[Expr] = [] if reshape.groups else [0] * len(shape)
    for position, group in zip(load.index, reshape.groups, strict=True):
        index = delinearize(position, [shape[axis] for axis in group])
        if not isinstance(index, tuple):
            return index
        coordinates += index
    return replace(load, source=source, index=tuple(coordinates))


def delinearize(position: Expr, shape: Sequence[Expr]) -> Index | Split | None:
    """The coordinates of a row-major position, if they are linear in the loops."""
    solid = [axis for axis, size in enumerate(shape) if size != 1]
    if len(solid) <= 1:
        return tuple(position if axis in solid else 0 for axis in range(len(shape)))
    first = solid[0]
    row = product(shape[first + 1 :])
    if isinstance(position, Loop) and position.size == product(shape):
        return Split(position, shape[first], row)
    parts = _divide(position, row)
    if not isinstance(parts, tuple):
        return parts
    rest = delinearize(parts[1], shape[first + 1 :])
    return (*[0] * first, parts[0], *rest) if isinstance(rest, tuple) else rest


def _divide(position: Expr, divisor: Expr) -> tuple[Expr, Expr] | Split | None:
    """Quotient and remainder."""
    loops = loops_in(position)
    if not isinstance(divisor, int):
        whole = [loop for loop in loops if stride(position, loop) == divisor]
        remainder = position - total(whole) * divisor
        return (total(whole), remainder) if _spans(remainder) == divisor else None
    steps = [stride(position, loop) for loop in loops]
    quotient: Expr = offset(position) // divisor
    for loop, step in zip(loops, steps, strict=True):
        if not isinstance(step, int) or step < 0:
            return None
        if step % divisor == 0:
            quotient = quotient + loop * (step // divisor)
        elif (
            isinstance(loop.size, int)
            and step * loop.size > divisor
            and divisor % step == 0
            and step * loop.size % divisor == 0
        ):
            return Split(loop, step * loop.size // divisor, divisor // step)
    remainder = position - quotient * divisor
    limits = bounds(remainder)
    return (quotient, remainder) if limits is not None and limits[1] < divisor else None


def _spans(position: Expr) -> Expr:
    """One more than the last value of a position whose strides are positive."""
    return position + total(stride(position, loop) * (loop.size - 1 - loop) for loop in loops_in(position)) + 1


def behind_slice(part: Slice, load: Load) -> Load:
    coordinates = dict(zip(part.axes_kept_in(part.result), load.index, strict=True))
    steps = enumerate(zip(part.offsets, part.strides, strict=True))
    return replace(
        load, source=part.source, index=tuple(start + coordinates.get(axis, 0) * step for axis, (start, step) in steps)
    )


def behind_pad(pad: Pad, load: Load) -> Scalar:
    index = tuple(position - low for position, low in zip(load.index, pad.low, strict=True))
    padded = zip(index, shape_of(pad.source), pad.low, pad.high, strict=True)
    guard = tuple((position, size) for position, size, low, high in padded if low != 0 or high != 0)
    inner = Load(pad.source, index, guard)
    filler = scalars.from_outside(pad.fill)
    is_all_zero_bits = scalars.is_zero(filler) and not str(filler.attribute).startswith("-")  # type: ignore[attr-defined]
    return inner if is_all_zero_bits else scalars.apply("arith.select", Inside(guard), inner, filler)


def behind_concat(concat: Concat, load: Load) -> Scalar:
    result: Scalar | None = None
    start: Expr = 0
    for part in concat.op.operands:
        position, size = load.index[concat.axis] - start, shape_of(part)[concat.axis]
        inner = Load(part, (*load.index[: concat.axis], position, *load.index[concat.axis + 1 :]), ((position, size),))
        result = inner if result is None else scalars.apply("arith.select", Inside(inner.guard), inner, result)
        start = start + size
    assert result is not None
    return result


def computed(nest: Nest, result: Value, index: Index, guard: Guard = ()) -> Scalar:
    """The element of a structured op's result, as a graph of loads."""
    number = result_number(result)
    output = nest.outputs[number]
    # Fresh loops, since one op may be inlined at several places.
    fresh = {loop: Loop(loop.size, reduction=True) if loop.size != 1 else 0 for loop in nest.reduction_loops}
    values: dict[Loop, Expr] = {**nest.loops_for(number, index), **fresh}

    def as_load(node: Scalar) -> Scalar:
        node = node.at(values)
        if (
            isinstance(node, Apply)
            and any(isinstance(each, Load) and nibbles.is_nibble(each.element) for each in node.arguments)
            and node.name in nibbles.CASTS
        ):
            return nibbles.widened(node)
        return Load(node.source, node.index, guard) if isinstance(node, Read) else node

    [value] = scalars.rewrite([output.value], as_load)
    if output.init is not None:
        return Fold(tuple(loops_in(*fresh.values())), Load(output.init, index), value)
    return value if isinstance(value, Load) else zero_outside(guard, value)


def zero_outside(guard: Guard, value: Scalar) -> Scalar:
    return scalars.apply("arith.select", Inside(guard), value, scalars.number(0, value.type)) if guard else value
