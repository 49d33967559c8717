"""Which of a function's inputs a value comes from, so that a failed check can name them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from iree_fusion_ext.ir import graph, strings
from iree_fusion_ext.ir.bindings import Operation, Value, mlir
from iree_fusion_ext.ir.names import names_in


@dataclass(frozen=True, order=True)
class Origin:
    input: int
    """-1 for anything else that changes from call to call, such as a global."""
    axis: int = -1
    """The axis whose size matters, or -1 if the contents do."""


class Origins:
    def __init__(self, function: Operation) -> None:
        self._function = function
        self._entry = function.regions[0].blocks[0]
        self._onnx_inputs = names_in(graph.module_of(function)).inputs
        self._known: dict[Value, frozenset[Origin]] = {}

    def of(self, values: Iterable[Value]) -> frozenset[Origin]:
        roots = list(values)
        pending = list(roots)
        while pending:
            value = pending.pop()
            if value in self._known:
                continue
            own, sources = self._step(value)
            if missing := [source for source in sources if source not in self._known]:
                pending += [value, *missing]
            else:
                self._known[value] = frozenset(own).union(*(self._known[source] for source in sources))
        return frozenset[Origin]().union(*(self._known[root] for root in roots))

    def _step(self, value: Value) -> tuple[list[Origin], list[Value]]:
        op = graph.producer(value)
        if op is None and value.owner == self._entry:
            return [Origin(mlir.BlockArgument(value).arg_number if self._is_public else -1)], []
        if op is None:
            owner = value.owner.owner.operation
            return [Origin(-1)], [value for value in graph.needs(owner) if owner != self._function]
        if op.name == "hal.buffer_view.dim":
            return [Origin(origin.input, op.attributes["index"].value) for origin in self.of(op.operands)], []
        if op.name == "tensor.dim":
            return [Origin(origin.input, max(0, origin.axis)) for origin in self.of(op.operands)], []
        if op.name == "hal.tensor.import":
            return [], [op.operands[0]]
        changes = op.name in ("util.global.load", "util.call") and not graph.is_pure(op)
        return [Origin(-1)] if changes else [], graph.needs(op)

    @property
    def _is_public(self) -> bool:
        return "iree.abi.stub" in self._function.attributes

    def named(self, origins: Iterable[Origin]) -> str:
        numbers = sorted({origin.input for origin in origins} - {-1})
        return " or ".join(map(self._name, numbers)) or "an input"

    def _name(self, number: int) -> str:
        names = [given.name for given in self._onnx_inputs[number : number + 1]]
        imports = (op for op in graph.users(self._entry.arguments[number]) if op.name == "hal.tensor.import")
        names += [strings.first_in(op.attributes["name"]) for op in imports if "name" in op.attributes]
        name = names[0] if names else f"input{number}"
        return f"input {number}" if name == f"input{number}" else f"input {number} ({name})"
