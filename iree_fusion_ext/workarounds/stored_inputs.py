"""IREE copies a tensor that is stored into an input's buffer and also read, even if it is there already."""

from __future__ import annotations

from iree_fusion_ext.analysis.updates import reads_of, updated_in_place
from iree_fusion_ext.engine.legalization import Changes, legalization
from iree_fusion_ext.ir import graph
from iree_fusion_ext.ir.bindings import Module, Operation, Value, mlir
from iree_fusion_ext.ir.module import ops_named

UPDATED = "fusion.updated"
"""On the import of a buffer that the caller wants changed."""


@legalization
def update_inputs_where_they_lie(module: Module) -> Changes:
    """As a cache of keys and values is. IREE updates a tensor in place at its last use, so the store can go."""
    for alias in ops_named(module, "hal.tensor.alias"):
        contents, storage = alias.opview.source, alias.opview.storage
        imports = [user for user in graph.users(storage) if user.name in ("hal.tensor.import", "hal.tensor.alias")]
        origin = _behind_updates(contents, alias)
        if (
            origin is not None
            and set(imports) == {origin, alias}
            and _is_only_awaited(alias)
            and _is_final(contents, alias)
        ):
            yield alias, "its kernels store into the input's buffer, and nothing is copied"
            origin.attributes[UPDATED] = mlir.UnitAttr.get()
            alias.result.replace_all_uses_with(contents)
            alias.erase()


def _behind_updates(tensor: Value, alias: Operation) -> Operation | None:
    """The import that a chain of our kernels has updated, each as the only reader of what it found."""
    while (op := graph.producer(tensor, "flow.dispatch")) is not None and op.block == alias.block:
        ties = [tie.value for tie in op.opview.tied_operands or ()]
        if not ties or ties[graph.result_number(tensor)] < 0:
            return None
        tensor = op.opview.arguments[ties[graph.result_number(tensor)]]
        if len(list(reads_of(tensor))) > 1:
            return None
    imported = graph.producer(tensor, "hal.tensor.import")
    return (
        imported if imported is not None and imported.block == alias.block and tensor != alias.opview.source else None
    )


def _is_only_awaited(alias: Operation) -> bool:
    uses = [(use.owner.operation, use.operand_number) for use in alias.result.uses]
    return all(user.name == "hal.tensor.barrier" and not graph.users(user.results[at]) for user, at in uses)


def _is_final(tensor: Value, alias: Operation) -> bool:
    """Whether kernels only read it from here on. Any other op might pass its memory on."""
    users = [user for user in graph.users(tensor) if user != alias and user.name != "tensor.dim"]
    return all(user.name == "flow.dispatch" and tensor not in updated_in_place(user) for user in users)
