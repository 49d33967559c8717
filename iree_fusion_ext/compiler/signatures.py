"""Records what `run` and `verify` need to make inputs for a module: types, and the range of token ids."""

from __future__ import annotations

import json

from iree_fusion_ext.compiler.inspection import top_level
from iree_fusion_ext.ir import graph, strings
from iree_fusion_ext.ir.bindings import Module, Operation, Value, mlir
from iree_fusion_ext.ir.tensors import is_tensor


def declare_signatures(module: Module) -> None:
    functions = {strings.name_of(op): op for op in top_level(module, "util.func")}
    for name, function in functions.items():
        if "iree.abi.stub" not in function.attributes or name.endswith("$async") or not len(function.regions[0].blocks):
            continue
        # IREE's Torch importer keeps the tensors in an asynchronous twin, and declares nothing.
        body = functions.get(f"{name}$async", function)
        arguments = list(body.regions[0].blocks[0].arguments)[: len(function.regions[0].blocks[0].arguments)]
        inputs = [
            next((op.result for op in graph.users(each) if op.name == "hal.tensor.import"), each) for each in arguments
        ]
        entries = (
            {each.name: each.attr for each in strings.as_utf8(function.attributes["iree.reflection"])}
            if "iree.reflection" in function.attributes
            else {}
        )
        limits = {number: limit for number, value in enumerate(inputs) if (limit := _index_limit(value))}
        with module.context:
            entries.setdefault("iree.abi.declaration", mlir.StringAttr.get(_declaration(name, inputs, body)))
            if limits:
                entries["iree_fusion.input_limits"] = mlir.StringAttr.get(json.dumps(limits))
            function.attributes["iree.reflection"] = mlir.DictAttr.get(entries)


def declare(module: Module, key: str, text: str) -> None:
    """Adds an entry to the reflection data of the first function that has some."""
    for function in top_level(module, "util.func"):
        if "iree.reflection" in function.attributes and not strings.name_of(function).endswith("$async"):
            with module.context:
                entries = {each.name: each.attr for each in strings.as_utf8(function.attributes["iree.reflection"])}
                function.attributes["iree.reflection"] = mlir.DictAttr.get({**entries, key: mlir.StringAttr.get(text)})
            return


def _declaration(name: str, inputs: list[Value], body: Operation) -> str:
    returned = next(op for op in graph.nested(body) if op.name == "util.return").operands
    outputs = [op.operands[0] if (op := graph.producer(value, "hal.tensor.export")) else value for value in returned]

    def listed(prefix: str, values: list[Value]) -> str:
        return ", ".join(f"%{prefix}{number}: {value.type}" for number, value in enumerate(values))

    return f"sync func @{name}({listed('input', inputs)}) -> ({listed('output', outputs)})"


def _index_limit(value: Value) -> int | None:
    """The length of the shortest axis that an integer input, or anything made of it, is used to index."""
    limits: list[int] = []
    pending, seen = [value], {value}
    while pending:
        current = pending.pop()
        element = current.type.element_type if is_tensor(current) else current.type
        if not isinstance(element, mlir.IntegerType | mlir.IndexType):
            continue
        reached: list[Value] = []
        for use in current.uses:
            op = use.owner.operation
            if op.name == "tensor.extract" and use.operand_number > 0:
                limits.append(op.operands[0].type.shape[use.operand_number - 1])
            elif op.name != "tensor.dim":
                reached += [
                    *op.results,
                    *([op.regions[0].blocks[0].arguments[use.operand_number]] if op.name == "linalg.generic" else []),
                ]
        pending += [each for each in reached if each not in seen]
        seen.update(reached)
    return min((limit for limit in limits if limit > 0), default=None)
