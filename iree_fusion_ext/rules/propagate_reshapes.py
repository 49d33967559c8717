"""`propagate-reshapes`: expands and collapses move down to the function's boundary, or cancel on the way.

An op takes the shape of its leader: the operand that is computed last. No rewrite changes which operand that is,
so reshapes never move back.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from iree_fusion_ext.engine.rule import Plan, require, rule
from iree_fusion_ext.ir import arrange, build, build_linalg, constants, graph, scalars
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.contraction import Contraction, is_fusible
from iree_fusion_ext.ir.expr import Expr, Index, Loop, linearize, loops_in, product
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.scalars import Position, Read, Scalar
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.ir.tensors import Reshape, behind_reshapes, shape_of

Parts = Mapping[Loop, Sequence[Loop]]
"""Each merged loop, with the loops that it stands for."""


@rule("propagate-reshapes", on=Structured)
def sink_reshape(op: Structured) -> Plan | None:
    """f(reshape(x), y)  ->  reshape(f(x, reshape(y)))"""
    if (found := _leading_reshape(op)) is None:
        return None
    leader, reshape = found
    require(
        all(map(arrange.reads_whole_axes, op.nest.reads)),
        "not-a-broadcast",
        "an operand is read through a window, a stride or a diagonal",
    )
    if not reshape.expands:
        return Plan([op.op], lambda: _on_split_loops(op.nest, leader, reshape), f"moved a collapse below {op.op.name}")
    parts = _merged_loops(leader, reshape)
    require(parts is not None, "mixed-iterators", "the reshape splits an axis into reduced and kept parts")
    assert parts is not None
    require(
        _stay_together(op.nest, parts),
        "partial-broadcast",
        "an operand covers only part of the axes that would be merged, or in another order",
    )
    return Plan(
        [op.op], lambda: _on_merged_loops(op.nest, leader, reshape, parts), f"moved an expand below {op.op.name}"
    )


def blocked_expand(op: Structured) -> Reshape | None:
    """The expand that would move below the op if its maps were identities."""
    found = _leading_reshape(op)
    if found is None or not found[1].expands or (parts := _merged_loops(*found)) is None:
        return None
    return None if _stay_together(op.nest, parts) else found[1]


def reads_that_block(op: Structured) -> list[Read]:
    """The broadcast operands that alone keep `blocked_expand` from moving. Empty if anything else does too."""
    found = _leading_reshape(op)
    if found is None or (parts := _merged_loops(*found)) is None:
        return []
    blocking = [read for read in op.nest.reads if not _stays_together(read.index, parts)]
    is_plain = all(_stays_together(output.index, parts) for output in op.nest.outputs)
    are_broadcast = all(op.nest.repeats(read) > 1 and arrange.reads_whole_axes(read) for read in blocking)
    return blocking if is_plain and are_broadcast else []


def _leading_reshape(op: Structured) -> tuple[Read, Reshape] | None:
    nest = op.nest
    if (
        not any(graph.producer(read.source, *Reshape.ROOTS) for read in nest.reads)
        or nest.only_moves_data
        or not is_fusible(nest)
    ):
        return None
    non_unit = {loop for loop in nest.loops if loop.size != 1}
    leader, latest = None, None
    for read in nest.reads:
        origin = behind_reshapes(read.source)
        if not non_unit <= set(read.index) or _is_broadcast(origin) or constants.is_constant(origin):
            continue
        source = graph.producer(origin)
        source = source if source is not None and source.block == op.op.block else None
        if leader is None or (source is not None and (latest is None or latest.is_before_in_block(source))):
            leader, latest = read, source
    reshape = None if leader is None else Reshape.of(leader.source)
    return (leader, reshape) if leader and reshape and reshape.groups else None


def _is_broadcast(value: Value) -> bool:
    view = Structured.of(value)
    return (
        view is not None and view.nest.only_moves_data and all(view.nest.repeats(read) > 1 for read in view.nest.reads)
    )


def _merged_loops(leader: Read, reshape: Reshape) -> Parts | None:
    parts = {}
    for group, size in zip(reshape.groups, shape_of(reshape.source), strict=True):
        loops = [loop for loop in loops_in(*(leader.index[axis] for axis in group)) if loop.size != 1]
        if len({loop.reduction for loop in loops}) > 1:
            return None
        whole = product(loop.size for loop in loops)
        parts[Loop(whole if isinstance(whole, int) else size, any(loop.reduction for loop in loops))] = loops
    return parts


def _merged_index(index: Index, parts: Parts) -> tuple[Loop, ...]:
    return tuple(dict.fromkeys(merged for loop in loops_in(*index) for merged, loops in parts.items() if loop in loops))


def _stay_together(nest: Nest, parts: Parts) -> bool:
    indices = (*(read.index for read in nest.reads), *(output.index for output in nest.outputs))
    return all(_stays_together(index, parts) for index in indices)


def _stays_together(index: Index, parts: Parts) -> bool:
    merged_again = [loop for merged in _merged_index(index, parts) for loop in parts[merged]]
    return merged_again == [loop for loop in loops_in(*index) if loop.size != 1]


def _on_merged_loops(nest: Nest, leader: Read, reshape: Reshape, parts: Parts) -> list[Value]:
    def merge(read: Read) -> Read:
        index = _merged_index(read.index, parts)
        # Keeping the axes of size one lets the reshapes on either side cancel.
        index = tuple(parts) if index == tuple(loop for loop in parts if parts[loop]) else index
        return Read(arrange.merged(read, [parts[loop] for loop in index]), index)

    coordinates = {
        loop: at
        for merged, loops in parts.items()
        for loop, at in scalars.delinearized(Position(merged), loops).items()
    }
    units = {loop: 0 for loop in nest.loops if loop.size == 1}

    def change(node: Scalar) -> Scalar:
        if isinstance(node, Position):
            return scalars.computed_position(node.at(units).expr, coordinates)
        return Read(reshape.source, tuple(parts)) if node == leader else merge(node) if isinstance(node, Read) else node

    outputs = []
    for old, value in zip(nest.outputs, nest.rewritten(change).values, strict=True):
        index = _merged_index(old.index, parts)
        index = tuple(parts) if index == tuple(loop for loop in parts if parts[loop]) else index
        init = None if old.init is None else arrange.merged(Read(old.init, old.index), [parts[loop] for loop in index])
        outputs.append(Output(value, index, init))
    # A reduction over nothing but loops of size one is still a reduction.
    spare = [Loop(1, reduction=True)] if nest.reduction_loops and not any(loop.reduction for loop in parts) else []
    results = build_linalg.generic(Nest((*parts, *spare), tuple(outputs)))
    return [build.reshape(result, old.shape) for result, old in zip(results, nest.outputs, strict=True)]


def _on_split_loops(nest: Nest, leader: Read, reshape: Reshape) -> list[Value]:
    shape = shape_of(reshape.source)
    parts: dict[Loop, list[Loop]] = {loop: [loop] for loop in nest.loops}
    wide: list[Expr] = []
    for loop, group in zip(leader.index, reshape.groups, strict=True):
        if isinstance(loop, Loop):
            parts[loop] = [Loop(shape[axis], loop.reduction) for axis in group] if len(group) > 1 else [loop]
        wide += parts[loop] if isinstance(loop, Loop) else [0] * len(group)
    values = {loop: linearize(loops, [loop.size for loop in loops]) for loop, loops in parts.items()}

    def split_index(index: Index) -> Index:
        return tuple(part for expr in index for part in (parts[expr] if isinstance(expr, Loop) else [expr]))

    def split(read: Read) -> Read:
        groups = [[loop] for loop in loops_in(*split_index(read.index))]
        if (splat := constants.splat_of(read.source)) is not None:
            return Read(build.fill(Output(splat, split_index(read.index)).shape, splat), split_index(read.index))
        return Read(arrange.reshape(read.source, [loop.size for [loop] in groups]), tuple(loop for [loop] in groups))

    def change(node: Scalar) -> Scalar:
        return (
            Read(reshape.source, tuple(wide))
            if node == leader
            else split(node)
            if isinstance(node, Read)
            else node.at(values)
        )

    outputs = []
    for old, value in zip(nest.outputs, nest.rewritten(change).values, strict=True):
        index = tuple(loops_in(*split_index(old.index)))
        outputs.append(
            Output(
                value, index, None if old.init is None else split(Read(old.init, tuple(loops_in(*old.index)))).source
            )
        )
    results = build_linalg.generic(Nest(tuple(part for loop in nest.loops for part in parts[loop]), tuple(outputs)))
    return [build.reshape(result, old.shape) for result, old in zip(results, nest.outputs, strict=True)]


@rule("propagate-reshapes", on=Structured)
def absorb_unit_reshapes(op: Structured) -> Plan | None:
    """f(x, reshape(y))  ->  f(x, y), where the reshape only adds or drops axes of size one"""
    if not is_fusible(op.nest):
        return None
    direct = {}
    for read in op.nest.reads:
        origin = behind_reshapes(read.source)
        if origin == read.source:
            continue
        non_unit = [(expr, size) for expr, size in zip(read.index, shape_of(read.source), strict=True) if size != 1]
        if [size for _, size in non_unit] == [size for size in shape_of(origin) if size != 1]:
            coordinates = (expr for expr, _ in non_unit)
            direct[read] = Read(origin, tuple(0 if size == 1 else next(coordinates) for size in shape_of(origin)))
    return (
        Plan([op.op], lambda: build_linalg.generic(op.nest.with_reads(direct)), "folded a reshape into an indexing map")
        if direct
        else None
    )


@rule("propagate-reshapes", on=Reshape)
def cancel_reshapes(reshape: Reshape) -> Plan | None:
    """reshape(reshape(x))  ->  x, where the shapes agree"""
    origin = behind_reshapes(reshape.result)
    return (
        Plan([reshape.op], lambda: [origin], "cancelled reshapes")
        if shape_of(origin) == shape_of(reshape.result)
        else None
    )


@rule("propagate-reshapes", on=Contraction)
def fold_batch_into_rows(op: Contraction) -> Plan | None:
    """batch_matmul(x, broadcast(W))  ->  reshape(reshape(x) @ W), which is how importers write a linear layer"""
    weights, columns, depth = arrange.behind_views(op.rhs), op.loops_only_in(op.rhs), op.nest.reduction_loops
    rows = [loop for loop in loops_in(*op.output.index) if loop not in columns]
    is_broadcast = set(weights.index) - {0} == {*columns, *depth} != set(op.rhs.index) - {0}
    if (
        not is_broadcast
        or len(columns) != 1
        or len(depth) != 1
        or op.lhs.index != (*rows, *depth)
        or op.output.index != (*rows, *columns)
    ):
        return None
    [n], [k], m = columns, depth, Loop(product(loop.size for loop in rows))

    def build_matmul() -> list[Value]:
        lhs, rhs = Read(arrange.merged(op.lhs, [rows, [k]]), (m, k)), Read(arrange.merged(weights, [[k], [n]]), (k, n))
        init = arrange.merged(Read(op.output.init, op.output.index), [rows, [n]])
        [step] = op.nest.with_reads({op.lhs: lhs, op.rhs: rhs}).values
        return [
            build.reshape(build_linalg.contraction(Nest((m, n, k), (Output(step, (m, n), init),))), op.output.shape)
        ]

    return Plan([op.op], build_matmul, "turned a batch matmul with shared weights into a matmul")
