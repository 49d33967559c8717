"""The way from an `.onnx` file to a module of linalg."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import onnx_ir as ir

from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.frontends.entry_point import EntryPoint
from iree_fusion_ext.frontends.onnx import caches, files
from iree_fusion_ext.frontends.onnx.operands import dtype_of
from iree_fusion_ext.frontends.onnx.reader import Reader, Refused
from iree_fusion_ext.frontends.tensors import sizes
from iree_fusion_ext.frontends.tensors.errors import Unsupported, expect
from iree_fusion_ext.frontends.tensors.tensor import Tensor
from iree_fusion_ext.ir import memo
from iree_fusion_ext.ir import module as modules
from iree_fusion_ext.ir.bindings import mlir
from iree_fusion_ext.ir.expr import Expr
from iree_fusion_ext.ir.names import attach
from iree_fusion_ext.runtime.metadata import METADATA, Metadata
from iree_fusion_ext.runtime.names import Named, Names

_MAX_NODES_NAMED = 3


def convert(path: Path, output: Path, name: str, *, cache_in_place: bool | str = False) -> None:
    """Writes bytecode, so that the weights are never text. `name` is what messages call the model."""
    with _reading(name):
        model = files.load(path)
    with modules.new_context(), mlir.Location.name(model.graph.name or "main"), memo.of_context.scope():
        module = mlir.Module.create()
        try:
            with mlir.InsertionPoint(module.body):
                kept = caches.caches_of(model.graph, in_f16=cache_in_place == "f16") if cache_in_place else []
                attach(module.operation, _build(model, kept))
        except Refused as refused:
            raise FusionError(_listing(name, refused.reasons)) from refused
        except Unsupported as reason:
            raise FusionError(f"{name} cannot be compiled: {reason}") from reason
        with modules.reporting(name):
            module.operation.verify()
        modules.write(module, output, bytecode=True)


def outline_of(path: Path, name: str) -> files.Outline:
    with _reading(name):
        return files.outline_of(path)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Protobuf and ONNX share no base class for their errors.
        raise FusionError(f"{name} cannot be read as an ONNX model: {str(error).strip()}") from error


def _build(model: ir.Model, kept: Sequence[caches.Cache]) -> Names:
    graph, axes = model.graph, {cache.past: cache.axis for cache in kept}
    stored_as = {cache.past: cache.dtype for cache in kept}
    declared = [*graph.inputs, *([ir.val(caches.LENGTH, ir.DataType.INT64, [])] if kept else [])]
    returned = [output for output in graph.outputs if output not in {cache.present for cache in kept}]
    names = Names([_named(value, axes.get(value)) for value in declared], list(map(_named, returned)))
    entry = EntryPoint(graph.name or "main", len(declared), len(returned), {METADATA: _metadata(model).to_json()})
    with entry.scope.as_function():
        inputs = [_input(entry, value, stored_as.get(value)) for value in declared]
        _tie_named_axes(names, inputs)
        if kept:
            length = sizes.require_natural(inputs.pop().item().size, caches.NO_ROOM)
            pairs = zip(graph.inputs, inputs, strict=True)
            inputs = [
                caches.Rows(x, axes[value], length).cast(dtype_of(value.dtype)) if value in axes else x
                for value, x in pairs
            ]
        results = {}
        for output, result in zip(graph.outputs, Reader(model.opset_imports).read_model(graph, inputs), strict=True):
            if not isinstance(result, Tensor):
                raise Unsupported(f"its output {output.name!r} is a sequence or an optional, and not a tensor")
            results[output] = result
        buffers = {graph.inputs.index(cache.past): caches.buffer_of(results[cache.present]) for cache in kept}
        entry.finish([results[output] for output in returned], buffers)
    return names


def _input(entry: EntryPoint, value: ir.Value, stored_as: ir.DataType | None) -> Tensor:
    try:
        expect(isinstance(value.type, ir.TensorType), "it is not a tensor")
        expect(value.shape is not None, "its rank is not declared")
        shape = [size if isinstance(size, int) and size >= 0 else None for size in value.shape]
        return entry.next_input(shape, dtype_of(stored_as or value.dtype))
    except Unsupported as reason:
        raise Unsupported(f"the input {value.name!r}: {reason}") from None


def _named(value: ir.Value, cache_axis: int | None = None) -> Named:
    axes = [getattr(size, "value", None) or "" for size in value.shape or ()]
    if cache_axis is not None:
        axes[cache_axis] = caches.CAPACITY
    return Named(value.name, axes, cache_axis is not None)


def _tie_named_axes(names: Names, inputs: Sequence[Tensor]) -> None:
    """Exporters take a size from whichever input has its name, so those of one name must be one size."""
    first: dict[str, tuple[Expr, str]] = {}
    for named, x in zip(names.inputs, inputs, strict=True):
        for axis, name in named.named_axes:
            size, owner = first.setdefault(name, (x.shape[axis], named.name))
            sizes.require_equal(size, x.shape[axis], f"the axis '{name}' differs in '{owner}' and '{named.name}'")


def _metadata(model: ir.Model) -> Metadata:
    return Metadata(
        producer_name=model.producer_name or "",
        producer_version=model.producer_version or "",
        domain=model.domain or "",
        model_version=model.model_version or 0,
        description=model.doc_string or "",
        graph_name=model.graph.name or "",
        graph_description=model.graph.doc_string or "",
        properties=dict(model.metadata_props),
    )


def _listing(name: str, reasons: Mapping[ir.Node, str]) -> str:
    """One message for all the nodes that cannot be compiled."""
    groups: dict[tuple[str, str], list[str]] = {}
    for node, reason in reasons.items():
        groups.setdefault((".".join(filter(None, [node.domain, node.op_type])), reason), []).append(node.name)
    lines = [f"{name} has operators that cannot be compiled:"]
    for (operator, reason), nodes in groups.items():
        listed = ", ".join(map(repr, nodes[:_MAX_NODES_NAMED]))
        more = f" and {len(nodes) - _MAX_NODES_NAMED} more" if len(nodes) > _MAX_NODES_NAMED else ""
        lines.append(f"  {operator}, in node{'s' * (len(nodes) > 1)} {listed}{more}: {reason}")
    return "\n".join(lines)
