"""Compiles a session's model."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from iree_fusion_ext.compiler import fallback
from iree_fusion_ext.compiler.options import Options
from iree_fusion_ext.compiler.report import Report
from iree_fusion_ext.compiler.source import Source, onnx_front_end, onnx_source
from iree_fusion_ext.target.hints import SizeHint


class Compilation:
    def __init__(self, model: Path | bytes, folder: Path) -> None:
        path = model if isinstance(model, Path) else folder / "model.onnx"
        if isinstance(model, bytes):
            path.write_bytes(model)
        self._source = onnx_source(Source(path, label=None if path is model else "the model"), folder)
        self._outline = onnx_front_end(self._source.name).outline_of(path, self._source.name)
        self.weight_locations: list[str] = self._outline.weight_locations
        self.output = folder / "module.vmfb"

    def run(self, device: str | None, pinned_sizes: Mapping[str, int]) -> Report:
        """As in ONNX Runtime, a size for an axis that the model lacks is ignored."""
        sizes = [SizeHint.of(axis, size) for axis, size in pinned_sizes.items() if axis in self._outline.axes]
        return fallback.compile_model(self._source, self.output, Options(device=device, sizes=sizes, cache=False))
