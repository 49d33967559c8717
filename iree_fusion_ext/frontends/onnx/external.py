"""Where an ONNX model's weights are, if they are in other files. This needs no ONNX."""

from __future__ import annotations

from pathlib import Path

from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.filenames import readable


def file_of(location: str | Path, model: Path) -> Path:
    """Beside a link to the model, or beside the model. A hub's cache links both files, into one other folder."""
    folders = [model.parent.resolve(), model.resolve().parent]
    file = next(((folder / location).resolve() for folder in folders if (folder / location).is_file()), None)
    if file is None:
        raise FusionError(f"its weights are in {readable(model.parent / location)}, which is missing")
    if not any(map(file.is_relative_to, folders)):
        raise FusionError(f"its weights are in {readable(file)}, which is outside its folder")
    return file
