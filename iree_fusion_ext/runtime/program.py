"""A compiled module on a device, called with NumPy arrays."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import iree.runtime as rt
import numpy as np

from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.runtime import exports
from iree_fusion_ext.runtime.function import Function
from iree_fusion_ext.runtime.loaded import Loaded
from iree_fusion_ext.runtime.metadata import METADATA, Metadata
from iree_fusion_ext.runtime.names import Results
from iree_fusion_ext.runtime.resident import Resident


class Program:
    _load = Loaded

    def __init__(
        self,
        module: Path | bytes,
        device: str | None = None,
        parameters: Sequence[str] = (),
        name: str = "the module",
        threads: int | None = None,
    ) -> None:
        """`parameters` are `.irpa`, `.safetensors` or `.gguf` files, each as `FILE` or `SCOPE=FILE`."""
        self._loaded = self._load(module, device, parameters, name, threads)
        self.device_name = self._loaded.device_name
        self._functions: dict[str | None, Function] = {}

    @property
    def device(self) -> rt.HalDevice:
        return self._loaded.device

    def to_device(self, array: np.ndarray) -> Resident:
        return self._loaded.to_device(array)

    def lend(self, array: np.ndarray) -> Resident:
        return self._loaded.lend(array)

    @property
    def function_names(self) -> list[str]:
        return exports.function_names(self._loaded.module)

    @property
    def metadata(self) -> Metadata:
        """What an ONNX file says about its model. It is empty for other models."""
        return Metadata.from_json(exports.entry(self._loaded.module, METADATA))

    @property
    def kernel_locations(self) -> dict[str, str]:
        return exports.kernel_locations(self._loaded.module)

    def function(self, name: str | None = None) -> Function:
        """Without a name, the only function, or `main`."""
        if name not in self._functions:
            self._functions[name] = Function(self._loaded, self._loaded.module.lookup_function(self._chosen(name)))
        return self._functions[name]

    def _chosen(self, name: str | None) -> str:
        names = self.function_names
        chosen = name or (names[0] if len(names) == 1 else "main")
        if chosen not in names:
            problem = f"there is no function '{name}'" if name else "choose a function with --function"
            raise FusionError(f"{problem}; the module has {', '.join(names) or 'none'}")
        return chosen

    def __call__(self, /, *arguments: Any, **by_name: Any) -> Results[np.ndarray]:
        return self.function()(*arguments, **by_name)
