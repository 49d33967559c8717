"""Traces a load back through a reshape, a slice, a pad or a linalg op, to the elements that it stands for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from iree_fusion_ext.ir import scalars
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.contraction import split_step
from iree_fusion_ext.ir.expr import (
    Expr,
    Index,
    Loop,
    divided,
    linearize,
    loops_in,
    product,
    stride,
    substitute,
    terms,
    variables,
)
from iree_fusion_ext.ir.graph import result_number
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.scalars import Apply, Outer, Position, Read, Scalar, apply
from iree_fusion_ext.ir.tensors import HALVES, Concat, Pad, Reshape, Slice, linear_position, shape_of
from iree_fusion_ext.kernel import nibbles
from iree_fusion_ext.kernel.nodes import Gathered, Guard, InBounds, Load, Reduce


@dataclass(frozen=True)
class Split:
    """The load can be followed once `loop` is two loops, of these sizes. Together they may run past its end."""

    loop: Loop
    outer: Expr
    inner: Expr

    @property
    def is_exact(self) -> bool:
        return self.outer * self.inner == self.loop.size


def through_reshape(reshape: Reshape, load: Load) -> Load | Split | None:
    # A reshape between unrelated shapes goes through one flat axis, which only the two ops together can undo.
    source = reshape.source
    earlier = Reshape.of(source) if reshape.expands and not load.guard else None
    if earlier and not earlier.expands and isinstance(direct := in_row_major_order(earlier.source, load), Load):
        return direct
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


def in_row_major_order(source: Value, load: Load) -> Load | Split | None:
    """The same element of a tensor of another shape."""
    index = delinearize(linearize(load.index, shape_of(load.source)), shape_of(source))
    return replace(load, source=source, index=index) if isinstance(index, tuple) else index


def delinearize(position: Expr, shape: Sequence[Expr]) -> Index | Split | None:
    """The coordinates of a row-major position, if they are linear in the loops."""
    long_axes = [axis for axis, size in enumerate(shape) if size != 1]
    if len(long_axes) <= 1:
        return tuple(position if axis in long_axes else 0 for axis in range(len(shape)))
    first = long_axes[0]
    row = product(shape[first + 1 :])
    if isinstance(position, Loop) and position.size == product(shape):
        return Split(position, shape[first], row)
    parts = _divide(position, row)
    if parts is None and isinstance(position, Loop):
        return Split(position, shape[first], row)
    if not isinstance(parts, tuple):
        return parts
    rest = delinearize(parts[1], shape[first + 1 :])
    return (*[0] * first, parts[0], *rest) if isinstance(rest, tuple) else rest


def _divide(position: Expr, divisor: Expr) -> tuple[Expr, Expr] | Split | None:
    """Quotient and remainder."""
    loops = loops_in(position)
    start = substitute(position, dict.fromkeys(loops, 0))
    whole = start // divisor if isinstance(start, int) and isinstance(divisor, int) else divided(start, divisor)
    if whole is None and not isinstance(start, int):
        return None
    quotient: Expr = whole or 0
    for loop in loops:
        step = stride(position, loop)
        if not _is_natural(step):
            return None
        if (rows := divided(step, divisor)) is not None:
            quotient = quotient + loop * rows
        elif (inner := divided(divisor, step)) and (outer := divided(loop.size, inner)) and outer != 1:
            return Split(loop, outer, inner)
    remainder = position - quotient * divisor
    last = substitute(remainder, {loop: loop.size - 1 for loop in loops})
    is_inside = _is_natural(start - (whole or 0) * divisor) and _is_natural(divisor - 1 - last)
    return (quotient, remainder) if is_inside else None


def _is_natural(expr: Expr) -> bool:
    """Run-time integers need not be, so only a product of them counts, as a stride is."""
    return expr >= 0 if isinstance(expr, int) else all(coefficient > 0 for _, coefficient in terms(expr))


def through_slice(part: Slice, load: Load) -> Load:
    return replace(load, source=part.source, index=part.position_of(part.result, load.index))


def through_pad(pad: Pad, load: Load) -> Scalar:
    index = tuple(position - low for position, low in zip(load.index, pad.low, strict=True))
    padded = zip(index, shape_of(pad.source), pad.low, pad.high, strict=True)
    guard = tuple((position, size) for position, size, low, high in padded if low != 0 or high != 0)
    inner = Load(pad.source, index, load.guard + guard)
    filler = scalars.from_outside(pad.fill)
    is_all_zero_bits = scalars.is_zero(filler) and not str(filler.attribute).startswith("-")  # type: ignore[attr-defined]
    if is_all_zero_bits:
        return inner
    return zero_outside(load.guard, apply("arith.select", InBounds(guard), inner, filler))


def parts_of(concat: Concat) -> Iterator[tuple[Value, Expr, Expr]]:
    """Each with its start and its size along the axis."""
    start: Expr = 0
    for part in concat.op.operands:
        yield part, start, (size := shape_of(part)[concat.axis])
        start = start + size


def in_part(concat: Concat, load: Load, part: Value, start: Expr) -> Load:
    index = (*load.index[: concat.axis], load.index[concat.axis] - start, *load.index[concat.axis + 1 :])
    return Load(part, index, load.guard)


def through_concat(concat: Concat, load: Load) -> Scalar:
    result: Scalar | None = None
    for part, start, size in parts_of(concat):
        guard = ((load.index[concat.axis] - start, size),)
        inner = replace(in_part(concat, load, part, start), guard=load.guard + guard)
        result = inner if result is None else apply("arith.select", InBounds(guard), inner, result)
    assert result is not None
    return result


def part_by_part(concat: Concat, reduction: Reduce, loop: Loop) -> Reduce:
    """A reduction whose `loop` runs along a concat, as one for each part. Each goes on from the one before."""
    inits = reduction.inits
    for part, start, size in parts_of(concat):
        own = Loop(size, reduction=True)

        def moved(node: Scalar, part: Value = part, start: Expr = start, own: Loop = own) -> Scalar:
            node = node.at({loop: start + own})
            is_joined = isinstance(node, Load) and node.source == concat.result
            return in_part(concat, node, part, start) if is_joined else node  # type: ignore[arg-type]

        # Loops of their own, since each reduction is scheduled by itself.
        fresh: dict[Loop, Expr] = {
            other: Loop(other.size, reduction=True) for other in reduction.loops if other is not loop
        }
        [update] = scalars.rewrite(reduction.updates, moved)
        loops = loops_in(*(fresh.get(other, own) for other in reduction.loops))
        inits = (last := Reduce.carrying(tuple(loops), inits, (scalars.evaluated_at(update, fresh),)),)
    return last


def computed(nest: Nest, result: Value, index: Index, guard: Guard = (), *, sums_in_f32: bool = True) -> Scalar:
    """The element of a structured op's result, as a graph of loads. `sums_in_f32` is for sums of halves."""
    number = result_number(result)
    nest = nest.with_outputs([number, *(other for other in nest.outputs_behind([number]) if other != number)])
    # Fresh loops, since one op may be inlined at several places.
    fresh = {loop: Loop(loop.size, reduction=True) if loop.size != 1 else 0 for loop in nest.reduction_loops}
    values: dict[Loop, Expr] = {**nest.loops_for(0, index), **fresh}

    def as_load(node: Scalar) -> Scalar:
        node = node.at(values)
        if isinstance(node, Read):
            return Load(node.source, node.index, guard)
        if isinstance(node, Position):
            return _with_gathered_values(node)
        if scalars.is_look_up(node):
            table, *positions = node.operands
            assert isinstance(table, Outer)
            return Load(table.value, tuple(map(_coordinate, positions)), guard)
        is_cast = isinstance(node, Apply) and node.name in nibbles.CASTS
        if is_cast and isinstance(held := node.operands[0], Load) and nibbles.is_nibble(held.element):
            return nibbles.widened(node)  # type: ignore[arg-type]
        return node

    updates = scalars.rewrite(nest.values, as_load)
    if nest.is_elementwise:
        return updates[0] if isinstance(updates[0], Load) else zero_outside(guard, updates[0])
    inits = [Load(output.init, tuple(substitute(expr, values) for expr in output.index)) for output in nest.outputs]
    reduction = Reduce.carrying(tuple(loops_in(*fresh.values())), tuple(inits), tuple(updates))
    return _accumulated_wide(reduction) if sums_in_f32 else reduction


def _coordinate(position: Scalar) -> Expr:
    linear = linear_position(position)
    return Gathered(position) if linear is None else linear


def _with_gathered_values(position: Position) -> Scalar:
    gathered = [variable for variable in variables(position.expr) if isinstance(variable, Gathered)]
    value: Scalar = Position(substitute(position.expr, dict.fromkeys(gathered, 0)))
    for coordinate in gathered:
        value = apply(
            "arith.addi", value, apply("arith.muli", coordinate.position, Position(stride(position.expr, coordinate)))
        )
    return value


def _accumulated_wide(reduction: Reduce) -> Scalar:
    """Halves are stored as they are, and summed in f32."""
    combiner, term = split_step(reduction.updates[0]) or (None, None)
    if len(reduction.updates) > 1 or combiner != "arith.addf" or str(reduction.type) not in HALVES or term is None:
        return reduction

    is_product = isinstance(term, Apply) and term.name == "arith.mulf"
    term = apply("arith.mulf", *map(scalars.widened, term.operands)) if is_product else scalars.widened(term)
    summed = Reduce.of(combiner, reduction.loops, scalars.widened(reduction.inits[0]), term)
    return Apply("arith.truncf", (summed,), reduction.type)


def zero_outside(guard: Guard, value: Scalar) -> Scalar:
    return apply("arith.select", InBounds(guard), value, scalars.number(0, value.type)) if guard else value
