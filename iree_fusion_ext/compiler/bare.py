"""Takes the large weights out of a model before IREE imports it, since IREE would only copy them, three times over."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from iree_fusion_ext.compiler.source import BYTECODE_MAGIC, Source
from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.ir import build, graph, resources, withheld
from iree_fusion_ext.ir import module as modules
from iree_fusion_ext.ir.bindings import Operation, mlir
from iree_fusion_ext.ir.tensors import HALVES

_MIN_FILE_BYTES = 1 << 24
_ATTRIBUTES = {"arith.constant": "value", "torch.vtensor.literal": "value", "torch.operator": "torch.onnx.value"}


def without_weights(source: Source, path: Path) -> Source:
    """They go to the table of withheld constants, at the latest when the result is first read."""
    path.unlink(missing_ok=True)
    if source.onnx is not None:
        return replace(source, path=path)
    with source.path.open("rb") as file:
        if file.read(len(BYTECODE_MAGIC)) != BYTECODE_MAGIC or source.path.stat().st_size < _MIN_FILE_BYTES:
            return source
    try:
        module = modules.parse_file(source.path, modules.new_context())
    except (FusionError, MemoryError):
        return source  # IREE knows more dialects than its bindings, and otherwise says what is damaged.
    if not sum(map(_withhold, modules.all_ops(module))):
        return source
    modules.write(module, path, bytecode=True)
    return Source(path, label=source.name)


def _withhold(op: Operation) -> bool:
    if op.name not in _ATTRIBUTES or (resource := op.attributes.get(_ATTRIBUTES[op.name])) is None:
        return False
    # An importer may read integers for their signs or their values.
    if resources.byte_count(resource) < withheld.MIN_BYTES or str(resource.type.element_type) not in ("f32", *HALVES):
        return False
    if op.name == "torch.operator" and str(op.attributes["name"]) != '"onnx.Constant"':
        return False
    with op.context, op.location, mlir.InsertionPoint(op):
        if (value := resources.constant(resource)) is None:
            return False
        if op.name != "arith.constant":
            value = build.create("torch_c.from_builtin_tensor", [value], [op.result.type]).result
    graph.replace(op, value)
    return True
