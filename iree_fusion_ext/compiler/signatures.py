"""Declares the signature of functions whose importer left none, so that `run` can make inputs for a module."""

from __future__ import annotations

from iree_fusion_ext.compiler.inspection import top_level
from iree_fusion_ext.ir import graph
from iree_fusion_ext.ir.bindings import Module, mlir


def declare_signatures(module: Module) -> None:
    functions = {op.attributes["sym_name"].value: op for op in top_level(module, "util.func")}
    for name, function in functions.items():
        # IREE's Torch importer keeps the tensors in an asynchronous twin.
        twin = functions.get(f"{name}$async")
        if twin is None or "iree.reflection" in function.attributes:
            continue
        block = twin.regions[0].blocks[0]
        imports = [next((op.result.type for op in graph.users(arg) if op.name == "hal.tensor.import"), arg.type) for arg in list(block.arguments)[:-2]]
        returned = list(block.operations)[-1].operands
        exports = [op.operands[0].type if (op := graph.producer(value, "hal.tensor.export")) else value.type for value in returned]
        inputs = ", ".join(f"%input{n}: {kind}" for n, kind in enumerate(imports))
        outputs = ", ".join(f"%output{n}: {kind}" for n, kind in enumerate(exports))
        with module.context:
            declaration = mlir.StringAttr.get(f"sync func @{name}({inputs}) -> ({outputs})")
            function.attributes["iree.reflection"] = mlir.DictAttr.get({"iree.abi.declaration": declaration})
