"""What libraries use of the package `onnxruntime`, with our compiler behind it. docs/onnx.md lists the differences."""

from iree_fusion_ext.onnxruntime.description import ModelMetadata, NodeArg
from iree_fusion_ext.onnxruntime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from iree_fusion_ext.onnxruntime.providers import get_all_providers, get_available_providers, get_device
from iree_fusion_ext.onnxruntime.session import InferenceSession

__version__ = "1.32.0"
"""The release of ONNX Runtime whose interface this follows. Libraries test it before they use a feature."""

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]
