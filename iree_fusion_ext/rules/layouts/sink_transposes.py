"""Transposes move down through their users. They only ever move down, so the patterns cannot undo each other."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

from iree_fusion_ext.engine.driver import prefer
from iree_fusion_ext.engine.rule import Plan, require, rule
from iree_fusion_ext.ir import build, constants, graph, scalars
from iree_fusion_ext.ir.bindings import Operation, Value
from iree_fusion_ext.ir.build_linalg import generic, transpose, transpose_op
from iree_fusion_ext.ir.contraction import is_fusible
from iree_fusion_ext.ir.expr import Loop, inverse, loops_in, permuted
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.scalars import Read
from iree_fusion_ext.ir.structured import Structured, Transpose
from iree_fusion_ext.ir.tensors import Concat, Insert, Pad, Reshape, Slice, View, element_count, shape_of


def _below(op: View, permutation: Sequence[int], rebuild: Callable[[], Value]) -> Plan:
    return Plan([op.op], lambda: [transpose_op(rebuild(), permutation)], f"moved a transpose below {op.op.name}")


@rule("hoist-layouts", on=Transpose)
def cancel_transposes(outer: Transpose) -> Plan | None:
    """transpose(transpose(x))  ->  x, or one transpose"""
    if Transpose.of(outer.source) is None:
        return None
    return Plan([outer.op], lambda: [transpose(outer.source, outer.permutation)], "joined two transposes")


class _AfterTranspose(Structured):
    @classmethod
    def match(cls, op: Operation) -> Self | None:
        return super().match(op) if any(map(Transpose.of, op.operands)) else None


@rule("hoist-layouts", on=_AfterTranspose)
def sink_through_structured(op: _AfterTranspose) -> Plan | None:
    """f(transpose(x), y)  ->  transpose(f(x, y)), for elementwise ops, broadcasts and reductions"""
    nest = op.nest
    if Transpose.accepts(nest) or not is_fusible(nest):
        return None
    untransposed = {
        read: Read(inner.source, permuted(read.index, inverse(inner.permutation)))
        for read in nest.reads
        if (inner := Transpose.of(read.source)) is not None
        and inner.moves_data
        and not constants.is_constant(inner.source)
    }
    if not untransposed:
        return None
    # The largest operand sets the loop order; the others are read through permuted maps.
    leader = max(untransposed.values(), key=lambda read: element_count(read.source))
    leads = all(element_count(read.source) <= element_count(leader.source) for read in nest.reads)
    loops = _led_by(loops_in(*leader.index) if leads else [], nest)

    def build_op() -> list[Value]:
        orders = [_axis_order(output, nest.loops, loops) for output in nest.outputs]
        outputs = tuple(
            replace(output, index=permuted(output.index, order), init=output.init and transpose(output.init, order))
            for output, order in zip(nest.with_reads(untransposed).outputs, orders, strict=True)
        )
        return [
            transpose_op(result, inverse(order))
            for result, order in zip(generic(Nest(loops, outputs)), orders, strict=True)
        ]

    return Plan([op.op], build_op, f"moved a transpose below {op.op.name}")


def _led_by(leading: Sequence[Loop], nest: Nest) -> tuple[Loop, ...]:
    """The nest's loops, with these in their order. One that repeats pixels stays behind its axis, to merge with it."""
    groups: dict[Loop | None, list[Loop]] = {None: []}
    for loop in nest.loops:
        if loop in leading:
            groups[loop] = []
        groups[next(reversed(groups))].append(loop)
    if not nest.is_elementwise or all(loop.size == 1 or loop in leading for loop in nest.loops):
        place = iter(leading)
        return tuple(next(place) if loop in leading else loop for loop in nest.loops)
    return tuple(loop for first in (None, *leading) for loop in groups[first])


def _axis_order(output: Output, before: Sequence[Loop], after: Sequence[Loop]) -> list[int]:
    # An axis that a reduction keeps at size one follows the loop that it stands for.
    owners = [
        position if isinstance(position, Loop) else before[axis] if len(before) == len(output.index) else None
        for axis, position in enumerate(output.index)
    ]
    return sorted(range(len(owners)), key=lambda axis: -1 if (owner := owners[axis]) is None else after.index(owner))


@rule("hoist-layouts", on=Pad)
def sink_through_pad(pad: Pad) -> Plan | None:
    """pad(transpose(x))  ->  transpose(pad(x))"""
    if (inner := Transpose.of(pad.source)) is None:
        return None
    back = inverse(inner.permutation)
    filler = scalars.from_outside(pad.fill)
    return _below(
        pad,
        inner.permutation,
        lambda: build.pad(inner.source, permuted(pad.low, back), permuted(pad.high, back), filler),
    )


@rule("hoist-layouts", on=Slice)
def sink_through_slice(part: Slice) -> Plan | None:
    """slice(transpose(x))  ->  transpose(slice(x))"""
    if (inner := Transpose.of(part.source)) is None:
        return None
    back = inverse(inner.permutation)
    kept = [inner.permutation[axis] for axis in part.axes_kept_in(part.result)]

    def rebuild() -> Value:
        sizes = permuted(part.sizes, back)
        whole_rank = build.extract_slice(
            inner.source, permuted(part.offsets, back), sizes, permuted(part.strides, back)
        )
        return build.reshape(whole_rank, permuted(sizes, sorted(kept)))

    return _below(part, [sorted(kept).index(axis) for axis in kept], rebuild)


@rule("hoist-layouts", on=Reshape)
def sink_through_reshape(reshape: Reshape) -> Plan | None:
    """reshape(transpose(x))  ->  transpose(reshape(x)), where the merged axes are neighbours in x"""
    if (inner := Transpose.of(reshape.source)) is None or not reshape.groups:
        return None
    shape = shape_of(reshape.result)
    if reshape.expands:
        groups = permuted(reshape.groups, inverse(inner.permutation))
        order = [axis for group in groups for axis in group]
        regrouped = build.consecutive_groups(map(len, groups))
        return _below(reshape, inverse(order), lambda: build.expand(inner.source, regrouped, permuted(shape, order)))

    # Axes of size one have no place in memory, so only the others need to stay together.
    non_unit = [axis for axis, size in enumerate(shape_of(inner.source)) if size != 1]
    merged = [
        [non_unit.index(a) for a in permuted(inner.permutation, group) if a in non_unit] for group in reshape.groups
    ]
    together = all(group == list(range(group[0], group[0] + len(group))) for group in merged if group)
    require(together, "reshape-mixes-axes", "the reshape merges axes that the transpose has reordered")
    movable = iter(sorted((axis for axis, group in enumerate(merged) if group), key=merged.__getitem__))
    order = [next(movable) if group else axis for axis, group in enumerate(merged)]
    return _below(reshape, inverse(order), lambda: build.reshape(inner.source, permuted(shape, order)))


def _majority_permutation(values: Sequence[Value]) -> list[int] | None:
    """The transpose that most elements have come through. Only a strict majority ensures that sinking ends."""
    free = [
        graph.producer(value, "tensor.empty") is not None
        or constants.splat_of(value) is not None
        or bool(constants.contents_of(value))
        for value in values
    ]
    weighed = [
        (Transpose.of(value), element_count(value)) for value, is_free in zip(values, free, strict=True) if not is_free
    ]
    candidates = [inner.permutation for inner, _ in weighed if inner is not None]
    for permutation in candidates:
        if 2 * sum(count for inner, count in weighed if inner and inner.permutation == permutation) > sum(
            count for _, count in weighed
        ):
            return permutation
    prefer(not candidates, "mixed-layouts", "most of the joined data is not transposed this way")
    return None


@rule("hoist-layouts", on=Concat)
def sink_through_concat(concat: Concat) -> Plan | None:
    """concat(transpose(x), transpose(y))  ->  transpose(concat(x, y))"""
    parts = list(concat.op.operands)
    if (permutation := _majority_permutation(parts)) is None:
        return None
    back = inverse(permutation)
    return _below(
        concat, permutation, lambda: build.concat([transpose(part, back) for part in parts], permutation[concat.axis])
    )


@rule("hoist-layouts", on=Insert)
def sink_through_insert(insert: Insert) -> Plan | None:
    """insert_slice(transpose(x), transpose(y))  ->  transpose(insert_slice(x, y))"""
    if insert.source.type.rank != insert.result.type.rank:
        return None
    if (permutation := _majority_permutation([insert.source, insert.destination])) is None:
        return None
    back = inverse(permutation)

    def rebuild() -> Value:
        part, whole = transpose(insert.source, back), transpose(insert.destination, back)
        return build.insert_slice(part, whole, permuted(insert.offsets, back), permuted(insert.strides, back))

    return _below(insert, permutation, rebuild)
