"""Builders of IREE's `flow` ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from iree_fusion_ext.ir import build, rewriter, strings
from iree_fusion_ext.ir.bindings import Operation, Value, mlir
from iree_fusion_ext.ir.expr import Index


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
    region = build.create("flow.dispatch.region", [*sizes, *workload], [each.type for each in results], 2, **attributes)
    block.append_to(region.regions[0])
    if like is not None and len(like.regions[1].blocks):
        with mlir.InsertionPoint(holder.regions[0].blocks.append()):
            like.clone().regions[1].blocks[0].append_to(region.regions[1])
    rewriter.discard(holder)
    return list(region.results)
