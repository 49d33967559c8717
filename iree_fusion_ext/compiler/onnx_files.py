"""ONNX files, through IREE's own importer."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.ir.bindings import import_onnx

# torch-mlir lowers most operators only from this version on.
_MIN_OPSET = 17


def convert(path: Path, output: Path, name: str) -> None:
    """Writes bytecode, so that the weights are never text."""
    try:
        import onnx
    except ImportError:
        raise FusionError(f"reading {name} needs the onnx package, which the extra `onnx` installs") from None

    try:
        imports = onnx.load(path, format="protobuf", load_external_data=False).opset_import
        if any(each.domain in ("", "ai.onnx") and each.version < _MIN_OPSET for each in imports):
            # ONNX cannot upgrade every operator, and IREE takes some of those as they are.
            with suppress(RuntimeError):
                return import_onnx(path, output, f"--opset-version={_MIN_OPSET}")
        import_onnx(path, output)
    except Exception as error:  # Protobuf, ONNX's checker and the importer share no base class for their errors.
        raise FusionError(f"{name} cannot be read as an ONNX model: {str(error).strip()}") from None
