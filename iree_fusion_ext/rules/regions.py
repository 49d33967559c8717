"""Moves an op out of a `flow.dispatch.region`, to before it or after it."""

from __future__ import annotations

from collections.abc import Sequence

from iree_fusion_ext.engine.rule import Plan, require
from iree_fusion_ext.ir import build, build_flow, graph
from iree_fusion_ext.ir.bindings import Operation, Value
from iree_fusion_ext.ir.encoding import DispatchRegion
from iree_fusion_ext.ir.expr import Dynamic, Expr, Index, substitute, variables
from iree_fusion_ext.ir.structured import Elementwise
from iree_fusion_ext.ir.tensors import Slice, is_tensor, shape_of, size_from

# These compute nothing, so a copy outside the region is free.
_VIEWS = ("arith.constant", "tensor.empty", "tensor.expand_shape", "tensor.collapse_shape")


def hoist_out(op: Operation) -> Plan:
    """Above the region if the op needs nothing that is computed inside, or else below if it is only returned."""
    region = DispatchRegion.around(op)
    assert region is not None
    require(graph.is_pure(op), "needed-inside", f"{op.name} has side effects")
    outside = _Outside(region)
    if all(map(outside.can_have, graph.needs(op))):
        return Plan([op], lambda: outside.clone(op).results, f"moved {op.name} above its dispatch", at=region.op)
    require(
        graph.users(*op.results) == [region.terminator],
        "needed-inside",
        "its operand is made in the dispatch, and its result is used there",
    )
    return _sink(op, region, outside)


def without_dead_results(region: DispatchRegion) -> Plan | None:
    live = list(dict.fromkeys(_live_returns(region)))
    if not live or len(live) == len(region.op.results) or len(region.op.regions[0].blocks) > 1:
        return None

    def build_region() -> list[Value | None]:
        results = _rebuilt(region, live, _Outside(region))
        return [results.get(value) for value in region.terminator.operands]

    return Plan([region.op], build_region, "dropped a dispatch's unused results")


def _live_returns(region: DispatchRegion) -> list[Value]:
    return [
        value
        for value, result in zip(region.terminator.operands, region.op.results, strict=True)
        if graph.is_used(result)
    ]


def _sink(op: Operation, region: DispatchRegion, outside: _Outside) -> Plan:
    computed = [value for value in graph.needs(op) if not outside.can_have(value)]
    require(all(map(is_tensor, computed)), "needed-inside", "a dispatch returns tensors only")
    returned = list(dict.fromkeys([*(value for value in _live_returns(region) if value not in op.results), *computed]))
    new_sizes = [size for value in computed if value not in region.terminator.operands for size in shape_of(value)]
    require(
        all(map(outside.can_have_size, new_sizes)),
        "needed-inside",
        "the size of a new result is known only inside the dispatch",
    )

    def build_both() -> list[Value | None]:
        outside.copies |= _rebuilt(region, returned, outside, without=op)
        outside.clone(op)
        return [outside.copies.get(value) for value in region.terminator.operands]

    return Plan([region.op], build_both, f"moved {op.name} below its dispatch")


def _rebuilt(
    region: DispatchRegion, returned: Sequence[Value], outside: _Outside, without: Operation | None = None
) -> dict[Value, Value]:
    """A copy of the region that returns other values. Gives the result for each of them."""
    declared = iter(region.op.opview.result_dims)
    shapes: dict[Value, Index] = {
        value: tuple(size if size >= 0 else Dynamic(next(declared)) for size in value.type.shape)
        for value in region.terminator.operands
    }

    def body() -> list[Value]:
        copies: dict[Value, Value] = {}
        for op in list(region.block.operations)[:-1]:
            if without is None or op.operation != without:
                graph.clone(op.operation, copies)
        return [copies.get(value, value) for value in returned]

    def shape(value: Value) -> Index:
        known = zip(value.type.shape, shape_of(value), strict=True)
        return shapes.get(value) or tuple(
            size if size >= 0 else Dynamic(build.index_value(outside.size(expr))) for size, expr in known
        )

    return dict(
        zip(returned, build_flow.dispatch_region(list(map(shape, returned)), body, like=region.op), strict=True)
    )


class _Outside:
    """Values of a region as seen from outside it: constants, sizes and views are made again."""

    def __init__(self, region: DispatchRegion) -> None:
        self.region = region.op
        self.copies: dict[Value, Value] = {}

    def can_have(self, value: Value) -> bool:
        op = graph.producer(value)
        if op is None or not graph.defined_inside(value, self.region):
            return True
        if op.name == "tensor.dim" and (size := _traced(value)) is not None:
            return self.can_have_size(size)
        return _is_free_outside(op) and all(map(self.can_have, graph.needs(op)))

    def can_have_size(self, size: Expr) -> bool:
        return all(self.can_have(variable.value) for variable in variables(size) if isinstance(variable, Dynamic))

    def size(self, size: Expr) -> Expr:
        return substitute(
            size,
            {
                variable: Dynamic(self.value(variable.value), variable.axis)
                for variable in variables(size)
                if isinstance(variable, Dynamic)
            },
        )

    def value(self, value: Value) -> Value:
        op = graph.producer(value)
        if value not in self.copies and op is not None and graph.defined_inside(value, self.region):
            if op.name == "tensor.dim" and (size := _traced(value)) is not None:
                self.copies[value] = build.index_value(self.size(size))
            else:
                self.clone(op)
        return self.copies.get(value, value)

    def clone(self, op: Operation) -> Operation:
        for value in graph.needs(op):
            self.value(value)
        return graph.clone(op, self.copies)


def _is_free_outside(op: Operation) -> bool:
    """A strided slice would be a copy there, and the host would wait for an element of a tensor."""
    if (part := Slice.match(op)) is not None:
        return part.is_plainly_contiguous
    if (view := Elementwise.match(op)) is not None:
        return op.name == "linalg.generic" and not view.nest.reads and not any(map(is_tensor, graph.needs(op)[1:]))
    is_scalar = not any(map(is_tensor, op.results)) and op.name != "tensor.extract"
    return op.name in _VIEWS or (is_scalar and graph.is_pure(op))


def _traced(dim: Value) -> Expr | None:
    size = size_from(dim)
    return None if size == Dynamic(dim) else size
