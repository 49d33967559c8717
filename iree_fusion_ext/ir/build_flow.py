"""Builders of IREE's `flow` ops."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from iree_fusion_ext.ir import build, rewriter, strings
from iree_fusion_ext.ir.bindings import Attribute, Operation, Type, Value, mlir
from iree_fusion_ext.ir.expr import Index
from iree_fusion_ext.ir.tensors import is_tensor, shape_of


def dispatch_region(
    shapes: Sequence[Index], body: Callable[[], Sequence[Value]], like: Operation | None = None
) -> list[Value]:
    """A region around the ops that `body` builds. It takes the workload, count region and attributes of `like`."""
    sizes = [build.index_value(size) for shape in shapes for size in shape if not isinstance(size, int)]
    holder = build.create("scf.execute_region", [], [], 1)
    block = holder.regions[0].blocks.append()
    with mlir.InsertionPoint(block):
        results = list(body())
        build.create("flow.return", results, [])
    workload = [] if like is None else list(like.opview.workload)
    attributes = {} if like is None else {name: like.attributes[name] for name in strings.attribute_names(like)}
    attributes["operandSegmentSizes"] = build.segments(sizes, workload)
    region = build.create(
        "flow.dispatch.region", [*sizes, *workload], [result.type for result in results], 2, **attributes
    )
    block.append_to(region.regions[0])
    if like is not None and len(like.regions[1].blocks):
        with mlir.InsertionPoint(holder.regions[0].blocks.append()):
            like.clone().regions[1].blocks[0].append_to(region.regions[1])
    rewriter.discard(holder)
    return list(region.results)


def alloca(shape: Index, element: Type) -> Value:
    """A tensor with memory of its own, which IREE gives to nothing else."""
    sizes = [build.index_value(size) for size in shape if not isinstance(size, int)]
    return build.create("flow.tensor.alloca", sizes, [build.tensor_type(shape, element)]).result


def dispatch(
    entry_points: Attribute,
    workload: Sequence[Value],
    operands: Sequence[Value],
    results: Sequence[tuple[Index, Type]],
    into: Sequence[Value] = (),
) -> list[Value]:
    """A call of an executable. With `into`, each result has the memory of one of those, whose binding comes last."""
    types = [tensor.type for tensor in into] or [build.tensor_type(*result) for result in results]

    def sizes(shapes: Iterable[tuple[Index, Type]]) -> list[Value]:
        return [size for shape, kind in shapes for size in build.dynamic_sizes(kind, shape)]

    tensors = [(shape_of(operand), operand.type) for operand in operands if is_tensor(operand)]
    result_sizes = sizes((shape, kind) for (shape, _), kind in zip(results, types, strict=True))
    groups = [workload, [*operands, *into], [*sizes(tensors), *(result_sizes if into else ())], result_sizes]
    ties = [mlir.IntegerAttr.get(mlir.IndexType.get(), len(operands) + number) for number in range(len(into))]
    attributes = {"tied_operands": mlir.ArrayAttr.get(ties)} if into else {}
    attributes |= {"entry_points": entry_points, "operandSegmentSizes": build.segments(*groups)}
    return list(
        build.create("flow.dispatch", [value for group in groups for value in group], types, 0, **attributes).results
    )
