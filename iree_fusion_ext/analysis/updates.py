"""Which tensors IREE may update in place, and what else reads them."""

from __future__ import annotations

from collections.abc import Iterator

from iree_fusion_ext.ir import graph
from iree_fusion_ext.ir.bindings import Operation, Value
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.ir.tensors import Reshape


def updated_in_place(op: Operation) -> list[Value]:
    if op.name == "flow.dispatch" and "tied_operands" in op.attributes:
        return [op.opview.arguments[tie.value] for tie in op.attributes["tied_operands"] if tie.value >= 0]
    if op.name.startswith("iree_linalg_ext.") and op.results:
        return list(filter(_has_contents, list(op.operands)[-len(op.results) :]))
    inits = [operand for number, operand in enumerate(op.operands) if accumulates(op, number)]
    updated = inits if (whole := overwritten(op)) is None else [whole]
    return list(filter(_has_contents, updated))


def _has_contents(tensor: Value) -> bool:
    return graph.producer(tensor, "tensor.empty", "linalg.fill", "arith.constant") is None


def overwritten(op: Operation) -> Value | None:
    """The tensor whose memory the op stores into, if something may read it."""
    if op.name == "hal.tensor.alias":
        imports = (user.result for user in graph.users(op.opview.storage) if user.name == "hal.tensor.import")
        return next((imported for imported in imports if graph.users(imported)), None)
    if op.name not in ("tensor.insert_slice", "flow.tensor.update"):
        return None
    whole = op.operands[op.name == "tensor.insert_slice"]
    return None if graph.producer(whole, "tensor.empty", "linalg.fill") else whole


def reads_of(value: Value) -> Iterator[tuple[Operation, int]]:
    for use in value.uses:
        if (user := use.owner.operation).name in Reshape.ROOTS:
            yield from reads_of(user.result)
        elif user.name != "tensor.dim":
            yield user, use.operand_number


def accumulates(op: Operation, operand: int) -> bool:
    is_init = op.name in Structured.ROOTS and operand >= len(op.operands) - len(op.results)
    return is_init and graph.is_used(op.regions[0].blocks[0].arguments[operand])
