"""Reads an ONNX file into `onnx_ir`. Weights in other files are mapped, and never enter a protobuf."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.filenames import readable
from iree_fusion_ext.importers.ops import FEWEST_WEIGHTS, MICROSOFT

# torch-mlir lowers most operators only from this version on.
_MIN_OPSET = 17
# The first with four-bit integers.
_MIN_IR_VERSION = 10


def files_of(path: Path) -> list[Path]:
    """The model's own, and those of its weights."""
    model = _inlined(path)
    attributes = (each for node in model.graph.all_nodes() for each in node.attributes.values())
    tensors = [each.const_value for graph in model.graphs() for each in graph.initializers.values()]
    tensors += [each.value for each in attributes if each.type == ir.AttributeType.TENSOR]
    locations = dict.fromkeys(each.location for each in tensors if isinstance(each, ir.ExternalTensor))
    return [path, *(_file_of(Path(each), path) for each in locations)]


def _inlined(path: Path) -> ir.Model:
    proto = onnx.load(path, format="protobuf", load_external_data=False)
    if not proto.HasField("graph") or not proto.opset_import:
        raise FusionError("it has no graph, or no operator set")
    model = ir.from_proto(proto)
    model.ir_version = max(model.ir_version, _MIN_IR_VERSION)
    if model.functions:
        passes.InlinePass()(model)
    return model


def load(path: Path) -> ir.Model:
    """Its functions are inlined, and its nodes sorted and named."""
    model = _inlined(path)
    model.graph.sort()
    for number, node in enumerate(model.graph.all_nodes()):
        node.name = node.name or f"{node.op_type}_{number}"
        if node.op_type == "SimplifiedLayerNormalization":  # ONNX Runtime puts it among the standard operators.
            node.domain = MICROSOFT
            model.opset_imports[MICROSOFT] = 1
    if model.opset_imports.setdefault("", _MIN_OPSET) < _MIN_OPSET:
        # ONNX cannot upgrade every operator, and IREE takes some of those as they are.
        with suppress(RuntimeError, onnx.version_converter.ConvertError):
            model = ir.from_proto(onnx.version_converter.convert_version(ir.to_proto(model), _MIN_OPSET))
    # An input with a default is a weight, as it is to IREE's importer.
    for each in [each for each in model.graph.inputs if each.is_initializer()]:
        model.graph.inputs.remove(each)
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=FEWEST_WEIGHTS)(model)
    for each in (each for graph in model.graphs() for each in graph.initializers.values()):
        each.const_value = _mapped(each.const_value, path)
    for node in model.graph.all_nodes():
        for each in [each for each in node.attributes.values() if each.type == ir.AttributeType.TENSOR]:
            node.attributes[each.name] = ir.AttrTensor(each.name, _mapped(each.value, path))
    return model


def _mapped(tensor: ir.TensorProtocol, model: Path) -> ir.TensorProtocol:
    if not isinstance(tensor, ir.ExternalTensor):
        return tensor
    file = _file_of(Path(tensor.location), model)
    if file.stat().st_size < (tensor.offset or 0) + tensor.nbytes:
        raise FusionError(f"{readable(file)} is too short for the weights '{tensor.name}'")
    found = ir.ExternalTensor(file, tensor.offset, tensor.length, tensor.dtype, shape=tensor.shape, name=tensor.name)
    return ir.Tensor(found.numpy(), tensor.dtype, name=tensor.name)


def _file_of(location: Path, model: Path) -> Path:
    """Beside a link to the model, or beside the model. A hub's cache links both files, into one other folder."""
    folders = [model.parent.resolve(), model.resolve().parent]
    file = next(((each / location).resolve() for each in folders if (each / location).is_file()), None)
    if file is None:
        raise FusionError(f"its weights are in {readable(model.parent / location)}, which is missing")
    if not any(map(file.is_relative_to, folders)):
        raise FusionError(f"its weights are in {readable(file)}, which is outside its folder")
    return file
