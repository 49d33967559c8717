"""Keeps each model and its feeds in a folder, so that only the first run needs PyTorch or a download.

A folder is filled again when the entry of its model changes. After a change to the libraries, or to the code that
builds and exports the models, delete the folders.
"""

import shutil
from pathlib import Path

import numpy as np

from runtime_tests.zoo.architectures import ARCHITECTURES
from runtime_tests.zoo.inputs import SIZES, feed_of
from runtime_tests.zoo.wheels import SHIPPED

ROOT = Path.home() / ".cache" / "iree_fusion_ext" / "zoo"
MODEL, EXPORT_ERROR, RECIPE = "model.onnx", "export_error.txt", "recipe.txt"
NAMES = [*SHIPPED, *(f"{name}.{exporter}" for exporter in ("torchscript", "dynamo") for name in ARCHITECTURES)]


def filled(name: str) -> Path:
    """The folder holds the feeds, and either the model or the reason why PyTorch cannot export it."""
    stem, _, exporter = name.partition(".")
    source = ARCHITECTURES[stem] if exporter else SHIPPED[stem]
    folder = ROOT / name
    if (folder / RECIPE).exists() and (folder / RECIPE).read_text() == repr(source):
        return folder
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for size in SIZES:
        np.savez(folder / f"{size}.npz", **feed_of(source.inputs, size))
    if exporter:
        from runtime_tests.zoo.exporting import ExportError, export

        try:
            export(source, exporter, folder / MODEL)
        except ExportError as error:
            (folder / EXPORT_ERROR).write_text(str(error))
    else:
        (folder / MODEL).write_bytes(source.contents(ROOT / "wheels"))
    (folder / RECIPE).write_text(repr(source))  # It comes last, so that an interrupted folder is filled again.
    return folder


def feeds_in(folder: Path) -> dict[str, dict[str, np.ndarray]]:
    return {size: dict(np.load(folder / f"{size}.npz")) for size in SIZES}
