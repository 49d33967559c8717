"""Has an op read a scalar straight from its tensor, where the host would wait for it and pass it back."""

from __future__ import annotations

from iree_fusion_ext.engine.rule import Plan, rule
from iree_fusion_ext.ir import build_linalg, graph, scalars
from iree_fusion_ext.ir.scalars import Outer, Read, Scalar
from iree_fusion_ext.ir.structured import Elementwise, Structured


@rule("fuse-elementwise", on=Elementwise)
def read_on_the_device(op: Elementwise) -> Plan | None:
    """f(x, extract(s))  ->  f(x, s), where an op made s, so that the host need not wait for it"""

    def change(node: Scalar) -> Scalar:
        extract = graph.producer(node.value, "tensor.extract") if isinstance(node, Outer) else None
        is_computed = extract is not None and len(extract.operands) == 1 and Structured.of(extract.operands[0])
        return Read(extract.operands[0], ()) if extract is not None and is_computed else node

    if not scalars.find(Outer, op.nest.values):
        return None
    nest = op.nest.rewritten(change)
    if nest.values == op.nest.values or op.nest.only_moves_data:
        return None
    return Plan([op.op], lambda: build_linalg.generic(nest), "read a scalar on the device")
