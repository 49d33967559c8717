"""`InferenceSession`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.filenames import readable
from iree_fusion_ext.onnxruntime.compiled import module_of
from iree_fusion_ext.onnxruntime.description import ModelMetadata, NodeArg, node_args
from iree_fusion_ext.onnxruntime.options import RunOptions, SessionOptions, refuse
from iree_fusion_ext.onnxruntime.providers import Requested, Settings, choose, device_of
from iree_fusion_ext.runtime.program import Program

_HINTS = ("disabled_optimizers", "enable_fallback")


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Requested | None = None,
        provider_options: Sequence[Settings] | None = None,
        **keywords: Any,
    ) -> None:
        """Compiles the model, unless it is in the cache."""
        for keyword in keywords.keys() - _HINTS:
            refuse(f"the argument {keyword}")
        self._model: Path | bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else Path(path_or_bytes)
        # Libraries read these two of ONNX Runtime's private names.
        self._model_path = None if isinstance(self._model, bytes) else os.fspath(path_or_bytes)
        self._model_bytes = self._model if isinstance(self._model, bytes) else None
        self._sess_options = sess_options or SessionOptions()
        self._sess_options.check()
        self._start(providers, provider_options)

    def _start(self, providers: Requested | None, provider_options: Sequence[Settings] | None) -> None:
        chosen, options = choose(providers, provider_options), self._sess_options
        name = "the model" if isinstance(self._model, bytes) else readable(self._model)
        if isinstance(self._model, Path) and not self._model.is_file():
            raise FusionError(f"{name} is not a file")
        module = module_of(self._model, device := device_of(chosen), options.pinned_sizes)
        self._program = Program(module, device, name=name, threads=max(options.intra_op_num_threads, 0) or None)
        self._function, self._chosen = self._program.function(), chosen
        assert self._function.signature is not None
        self._signature = self._function.signature

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[np.ndarray]:
        if run_options is not None and run_options.terminate:
            raise FusionError("the call was not made, since `terminate` is set")
        if list in map(type, input_feed.values()):
            input_feed = {name: self._as_array(name, value) for name, value in input_feed.items()}
        results = self._function(input_feed)
        return [results[name] for name in output_names] if output_names else list(results)

    def _as_array(self, name: str, value: Any) -> Any:
        """ONNX Runtime gives a list the type of its input."""
        kinds = dict(zip(self._function.input_names, self._signature.inputs, strict=True))
        return np.array(value, kinds[name].dtype) if isinstance(value, list) and name in kinds else value

    def get_inputs(self) -> list[NodeArg]:
        return node_args(self._function.names.inputs, self._signature.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return node_args(self._function.names.outputs, self._signature.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """There are none, since weights are compiled in."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata.of(self._program.metadata)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self._chosen)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._chosen

    def set_providers(
        self, providers: Requested | None = None, provider_options: Sequence[Settings] | None = None
    ) -> None:
        self._start(providers, provider_options)

    def disable_fallback(self) -> None:
        """A call that fails is never repeated on another provider anyway."""

    def io_binding(self) -> None:
        refuse("io_binding; a program from `iree_fusion_ext.load` can keep arrays on its device")
