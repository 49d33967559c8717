"""Records what `run` and `verify` need to make inputs for a module: types, names, and the range of token ids."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from itertools import islice

from iree_fusion_ext.compiler.inspection import top_level
from iree_fusion_ext.ir import graph, strings
from iree_fusion_ext.ir.bindings import Attribute, Module, Operation, Type, Value, mlir
from iree_fusion_ext.ir.names import INPUT_TYPES, names_in
from iree_fusion_ext.ir.tensors import is_tensor
from iree_fusion_ext.runtime.names import NAMES, Named, Names


def entry_points(module: Module) -> Iterator[tuple[Operation, Operation]]:
    """Each public function, and the one with its work. IREE's Torch importer puts that in an asynchronous twin."""
    functions = {strings.name_of(op): op for op in top_level(module, "util.func")}
    for name, function in functions.items():
        if "iree.abi.stub" in function.attributes and not name.endswith("$async") and len(function.regions[0].blocks):
            yield function, functions.get(f"{name}$async", function)


def declare_signatures(module: Module) -> None:
    for function, body in entry_points(module):
        arguments = list(body.regions[0].blocks[0].arguments)[: len(function.regions[0].blocks[0].arguments)]
        inputs = [
            next((op.result for op in graph.users(argument) if op.name == "hal.tensor.import"), argument)
            for argument in arguments
        ]
        returned = next(op for op in graph.nested(body) if op.name == "util.return").operands
        if "iree.abi.declaration" not in _entries(function):
            types = _input_types(body, inputs), map(_type_outside, returned)
            add_entry(function, "iree.abi.declaration", _declaration(strings.name_of(function), *types))
        if limits := {number: limit for number, value in enumerate(inputs) if (limit := _index_limit(value))}:
            add_entry(function, "iree_fusion.input_limits", json.dumps(limits))
        names = names_in(module.operation)
        if names == Names():
            names = Names(_given_names(inputs, "input"), _given_names(returned, "output"))
        add_entry(function, NAMES, names.to_json())


def _given_names(values: Iterable[Value], prefix: str) -> list[Named]:
    """Those of `iree.abi.name`, if it names them all."""
    ops = [graph.producer(value, "hal.tensor.import", "hal.tensor.export") for value in values]
    names = [strings.first_in(op.attributes["name"]) for op in ops if op is not None and "name" in op.attributes]
    is_default = all(name == f"{prefix}{number}" for number, name in enumerate(names))
    return list(map(Named, names)) if len(set(names)) == len(ops) and not is_default else []


def _entries(function: Operation) -> dict[str, Attribute]:
    reflection = (
        strings.as_utf8(function.attributes["iree.reflection"]) if "iree.reflection" in function.attributes else ()
    )
    return {entry.name: entry.attr for entry in reflection}


def add_entry(function: Operation, key: str, text: str) -> None:
    with function.context:
        function.attributes["iree.reflection"] = mlir.DictAttr.get(
            {**_entries(function), key: mlir.StringAttr.get(text)}
        )


def declare(module: Module, key: str, text: str) -> None:
    """Adds an entry to the reflection data of the first public function."""
    for function, _ in islice(entry_points(module), 1):
        add_entry(function, key, text)


def _input_types(body: Operation, inputs: list[Value]) -> list[Type]:
    declared = body.attributes.get(INPUT_TYPES)
    return [
        _type_outside(value) if is_tensor(value) or declared is None else declared[number].value
        for number, value in enumerate(inputs)
    ]


def _declaration(name: str, inputs: Iterable[Type], returned: Iterable[Type]) -> str:
    def listed(prefix: str, types: Iterable[Type]) -> str:
        return ", ".join(f"%{prefix}{number}: {kind}" for number, kind in enumerate(types))

    return f"sync func @{name}({listed('input', inputs)}) -> ({listed('output', returned)})"


def _type_outside(value: Value) -> Type:
    """Of an imported or exported tensor. Only its encoding says that it is unsigned."""
    if (op := graph.producer(value, "hal.tensor.import", "hal.tensor.export")) is None:
        return value.type
    tensor, side = (value, "target") if op.name.endswith("import") else (op.operands[0], "source")
    element = op.attributes[f"{side}_encoding"].value.element_type
    is_unsigned = str(element).startswith("ui")
    return mlir.RankedTensorType.get(tensor.type.shape, element, loc=op.location) if is_unsigned else tensor.type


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
        pending += [following for following in reached if following not in seen]
        seen.update(reached)
    return min((limit for limit in limits if limit > 0), default=None)
