"""ONNX Runtime's results for a model: a reference that shares nothing with us or with IREE."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.filenames import for_bindings
from iree_fusion_ext.runtime.signature import ValueType

_FATAL = 4


def results_of(path: Path, inputs: Sequence[np.ndarray], kinds: Sequence[ValueType]) -> list[np.ndarray]:
    """`inputs` are as our module takes them, whose types are `kinds`."""
    try:
        import onnxruntime
    except ImportError:
        raise FusionError("ONNX Runtime is not installed (pip install onnxruntime)") from None

    onnxruntime.disable_telemetry_events()
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = _FATAL
    # Its fusions are further from the operators' definitions, and some of the quantized ones saturate.
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    step = "load"
    try:
        # A hub's cache has links side by side, to files without their names.
        named = path.resolve() if path.resolve().suffix == path.suffix else path
        with for_bindings(named.parent) as folder:
            settings.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
            model = f"{folder}/{named.name}" if named.name.isascii() else named.read_bytes()
            session = onnxruntime.InferenceSession(model, settings, providers=["CPUExecutionProvider"])
            step = "run"
            if len(session.get_inputs()) != len(inputs):
                raise FusionError("with its cache in place, it takes other inputs")
            given = zip(session.get_inputs(), inputs, kinds, strict=True)
            # Our module takes an integer of either sign for one that is declared.
            feed = {declared.name: np.asarray(array, kind.dtype, order="C") for declared, array, kind in given}
            results = session.run(None, feed)
    except Exception as error:  # Its errors share no base class.
        raise FusionError(f"ONNX Runtime cannot {step} the model: {' '.join(str(error).split())}") from None
    if not all(isinstance(result, np.ndarray) for result in results):
        raise FusionError("ONNX Runtime gives a result that is not a tensor")
    return results
