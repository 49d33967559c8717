"""The way from an `.onnx` file to bytecode in the Torch dialect."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes import common as passes

import iree_fusion_ext.importers.expansions  # noqa: F401  (it registers them)
from iree_fusion_ext.errors import FusionError, UsageError
from iree_fusion_ext.importers import cache, expanding, loading, to_mlir, unsupported
from iree_fusion_ext.ir import module as modules
from iree_fusion_ext.ir.bindings import Module, find_tool
from iree_fusion_ext.ir.names import attach
from iree_fusion_ext.runtime.names import Named, Names


def convert(path: Path, output: Path, name: str, *, cache_in_place: bool = False) -> None:
    """Writes bytecode, so that the weights are never text."""
    with _reading(name):
        model = loading.load(path)
        outputs = {each.name: _named(each) for each in model.graph.outputs}
        if cache_in_place:
            model.meta[cache.IN_PLACE] = True
        is_supported = not expanding.expand(model)
    if not is_supported:
        raise diagnosis(path, output.with_name("part.mlirbc"), name, "")
    with _reading(name):
        caches = cache.keep_in_place(model) if cache_in_place else []
        returned = list(model.graph.outputs)[: len(model.graph.outputs) - len(caches)]
        inputs = [_named(each, number in caches) for number, each in enumerate(model.graph.inputs)]
        names = Names(inputs, [outputs[each.name] for each in returned])
        module = _imported(model)
        if caches:
            cache.overwrite_inputs(module, caches)
        attach(module.operation, names)
        _write(module, output)


def files_of(path: Path, name: str) -> list[Path]:
    with _reading(name):
        return loading.files_of(path)


def diagnosis(path: Path, scratch: Path, name: str, message: str) -> FusionError:
    """Lists the nodes at fault. If IREE converts them all, its `message` is from a later step."""
    with _reading(name):
        model = loading.load(path)
        own = {node.name: node for node in model.graph.all_nodes()}
        ours = expanding.expand(model)

        def attempt() -> str | None:
            try:
                _write(_imported(model.clone()), scratch)
            except Exception:  # As for the whole model, but then no node can be named.
                return None
            command = [
                find_tool("iree-compile"),
                scratch,
                "--compile-to=input",
                "--emit-mlir-bytecode",
                "-o",
                os.devnull,
            ]
            done = subprocess.run(command, capture_output=True, text=True, errors="backslashreplace")
            return done.stderr if done.returncode else None

        found = {own[node.name]: reason for node, reason in ours.items()}
        for each in unsupported.refused_by_iree(model, ours, attempt):
            found.setdefault(own[each], "")
    return unsupported.error_for(name, found) if found else unsupported.without_ir(name, message)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except Exception as error:  # Protobuf, ONNX's checker and the importer share no base class for their errors.
        raise FusionError(f"{name} cannot be read as an ONNX model: {str(error).strip()}") from error


def _named(value: ir.Value, is_cache: bool = False) -> Named:
    return Named(value.name, [getattr(size, "value", None) or "" for size in value.shape or ()], is_cache)


def _imported(model: ir.Model) -> Module:
    passes.RemoveUnusedNodesPass()(model)
    passes.CheckerPass()(model)
    return to_mlir.import_model(model)


def _write(module: Module, output: Path) -> None:
    module.operation.verify()
    modules.write(module, output, bytecode=True)
