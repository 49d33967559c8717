"""Reads an ONNX file into `onnx_ir`. Weights in other files are mapped, and never enter a protobuf."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.filenames import readable
from iree_fusion_ext.frontends.onnx.external import file_of

_FIRST_OPSET = 7
"""Before this one, an operator had attributes that said how to broadcast."""


@dataclass(frozen=True)
class Outline:
    weight_locations: list[str]
    """The other files that it reads, by the names that it has for them."""
    files: list[Path]
    """Its own, and then those."""
    axes: set[str]
    """The names of its inputs' dynamic axes."""


def outline_of(path: Path) -> Outline:
    model = _inlined(path)
    attributes = (attribute for node in model.graph.all_nodes() for attribute in node.attributes.values())
    tensors = [weight.const_value for graph in model.graphs() for weight in graph.initializers.values()]
    tensors += [attribute.value for attribute in attributes if attribute.type == ir.AttributeType.TENSOR]
    locations = list(dict.fromkeys(str(tensor.location) for tensor in tensors if isinstance(tensor, ir.ExternalTensor)))
    axes = {
        size.value for value in model.graph.inputs for size in value.shape or () if isinstance(size, ir.SymbolicDim)
    }
    return Outline(locations, [path, *(file_of(location, path) for location in locations)], axes)


def _inlined(path: Path) -> ir.Model:
    proto = onnx.load(path, format="protobuf", load_external_data=False)
    if not proto.HasField("graph") or not proto.opset_import:
        raise FusionError("it has no graph, or no operator set")
    for entry in proto.opset_import:
        entry.domain = "" if entry.domain == "ai.onnx" else entry.domain
    model = ir.from_proto(proto)
    if model.functions:
        passes.InlinePass()(model)
    return model


def load(path: Path) -> ir.Model:
    """Its functions are inlined, and its nodes sorted and named."""
    model = _inlined(path)
    model.graph.sort()
    if model.opset_imports.get("", _FIRST_OPSET) < _FIRST_OPSET:
        # If ONNX cannot upgrade an operator, the attributes that we do not know have it refused by name.
        with suppress(RuntimeError, onnx.version_converter.ConvertError):
            model = ir.from_proto(onnx.version_converter.convert_version(ir.to_proto(model), _FIRST_OPSET))
    for number, node in enumerate(model.graph.all_nodes()):
        node.name = node.name or f"{node.op_type}_{number}"
        for name, attribute in list(node.attributes.items()):
            if attribute.type == ir.AttributeType.TENSOR:
                node.attributes[name] = ir.AttrTensor(name, _mapped(attribute.value, path))
    # An input with a default is a weight.
    for weight in [value for value in model.graph.inputs if value.is_initializer()]:
        model.graph.inputs.remove(weight)
    for weight in (weight for graph in model.graphs() for weight in graph.initializers.values()):
        weight.const_value = _mapped(weight.const_value, path)
    return model


def _mapped(tensor: ir.TensorProtocol, model: Path) -> ir.TensorProtocol:
    if not isinstance(tensor, ir.ExternalTensor):
        return tensor
    file = file_of(tensor.location, model)
    if file.stat().st_size < (tensor.offset or 0) + tensor.nbytes:
        raise FusionError(f"{readable(file)} is too short for the weights '{tensor.name}'")
    found = ir.ExternalTensor(file, tensor.offset, tensor.length, tensor.dtype, shape=tensor.shape, name=tensor.name)
    return ir.Tensor(found.numpy(), tensor.dtype, name=tensor.name)
