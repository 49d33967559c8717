"""Hands a prepared model to IREE's importer."""

from __future__ import annotations

import numpy as np
import onnx
import onnx_ir as ir

from iree_fusion_ext.importers import torch_ops
from iree_fusion_ext.importers.ops import FEWEST_WEIGHTS
from iree_fusion_ext.ir.bindings import Attribute, Module, mlir, onnx_importer

# IREE's importer expands these from their definitions in ONNX, if it is asked to.
_FUNCTIONS = {"MeanVarianceNormalization"}


def import_model(model: ir.Model) -> Module:
    importer = onnx_importer()
    weights = _taken_out(model)

    class Weights(importer.ContextCache):  # type: ignore[name-defined]
        def tensor_proto_to_attr(self, proto: onnx.TensorProto) -> Attribute:
            is_outside = proto.data_location == onnx.TensorProto.EXTERNAL
            tensor = weights[int(proto.external_data[0].value)] if is_outside else ir.serde.deserialize_tensor(proto)
            # MLIR keeps a four-bit integer in a byte, as NumPy does.
            contents = np.ascontiguousarray(tensor.numpy()).reshape(-1).view(np.uint8)
            kind = self.tensor_proto_to_builtin_type(proto)
            return mlir.DenseResourceElementsAttr.get_from_buffer(contents, "weights", kind, alignment=8)

    config = importer.Config(function_expansion_allowlists_by_domain={"": _FUNCTIONS})
    info = importer.ModelInfo(ir.to_proto(model), config=config)
    module = info.create_module(context=mlir.Context())
    importer.NodeImporter.define_function(info.main_graph, module.operation, Weights(module.context)).import_all()
    torch_ops.lower(module)
    return module


def _taken_out(model: ir.Model) -> list[ir.TensorProtocol]:
    """Leaves in place of each large tensor its number in the result. A protobuf holds only 2 GB."""
    weights: list[ir.TensorProtocol] = []
    for value in (each for graph in model.graphs() for each in graph.initializers.values()):
        if (tensor := value.const_value).size >= FEWEST_WEIGHTS:
            number = str(len(weights))
            value.const_value = ir.ExternalTensor(number, None, None, tensor.dtype, shape=tensor.shape, name=value.name)
            weights.append(tensor)
    return weights
