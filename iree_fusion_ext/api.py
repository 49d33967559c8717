"""The Python API. The package exports these lazily, so that `load` works without the compiler."""

from __future__ import annotations

import importlib
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from iree_fusion_ext.compiler import fallback, pipeline, plugins
from iree_fusion_ext.compiler.options import Options
from iree_fusion_ext.compiler.source import Source, prepared, weight_files
from iree_fusion_ext.engine.driver import Driver
from iree_fusion_ext.engine.rule import rule_named
from iree_fusion_ext.errors import UsageError
from iree_fusion_ext.filenames import readable
from iree_fusion_ext.ir.bindings import Module, Operation, iree_flags, mlir, passmanager, rewrite
from iree_fusion_ext.outputs import Output, write_all
from iree_fusion_ext.runtime import measure
from iree_fusion_ext.runtime.invocation import Invocation
from iree_fusion_ext.runtime.loaded import is_module
from iree_fusion_ext.target.hints import SizeHint
from iree_fusion_ext.workflows import bench as benching
from iree_fusion_ext.workflows import explain as explaining
from iree_fusion_ext.workflows import verify as verifying

Model: TypeAlias = Any
"""A path object; MLIR as text, bytecode or a module; ONNX as bytes or a `ModelProto`; or an `ExportedProgram`."""
Arrays: TypeAlias = Sequence[np.ndarray | str]

_OUR_KEYWORDS = (
    "target",
    "device",
    "script",
    "rules",
    "disable",
    "fallback",
    "max_rewrites",
    "cache",
    "prefer_size",
    "precision",
)


def _options(keywords: dict[str, Any], invocation: Invocation | None = None) -> Options:
    """Takes our keywords, and those of `iree.compiler.compile_file`."""
    plugins.load(map(Path, keywords.pop("plugins", ())))
    ours = {name: keywords.pop(name) for name in _OUR_KEYWORDS if keywords.get(name, ...) is not ...}
    if ours.get("script") is not None:
        ours["script"] = Path(ours["script"])
    ours["sizes"] = [SizeHint.of(*item) for item in (keywords.pop("sizes", None) or {}).items()]
    if invocation is not None:
        ours["device"] = invocation.device
    return Options(**ours, flags=iree_flags(**keywords) if keywords else ())


def _is_exported(model: Model) -> bool:
    return hasattr(model, "graph_signature")


def _exported() -> ModuleType:
    return importlib.import_module("iree_fusion_ext.frontends.exported")


@contextmanager
def _workspace(model: Model, keywords: dict[str, Any]) -> Iterator[tuple[Source, Path]]:
    with tempfile.TemporaryDirectory(prefix="iree-fusion-") as name:
        folder = Path(name)
        if isinstance(model, PathLike):
            source = Source(Path(model))
        elif _is_exported(model):
            source = Source(folder / "exported.onnx", label="the exported program")
            _exported().write_as_onnx(model, source.path)
        elif (
            not isinstance(model, str | bytes)
            and not hasattr(model, "SerializeToString")
            and not hasattr(model, "operation")
        ):
            advice = "; export it with torch.export.export, or use torch.compile" * hasattr(model, "state_dict")
            raise UsageError(f"a {type(model).__name__} is not a model that can be compiled{advice}")
        else:
            source = Source(folder / "model", piped=True)
            with source.path.open("wb") as file:
                if isinstance(model, str | bytes):
                    file.write(model.encode(errors="surrogateescape") if isinstance(model, str) else model)
                elif hasattr(model, "SerializeToString"):
                    file.write(model.SerializeToString())
                else:
                    model.operation.write_bytecode(file)
        yield prepared(source, folder, cache_in_place=keywords.pop("cache_in_place", False)), folder


def compile_str(input_str: Model, *, output_file: str | PathLike[str] | None = None, **keywords: Any) -> bytes | None:
    """As `iree.compiler.compile_str`: gives the module, or None if it goes to `output_file`. Takes a module too."""
    if output_file is not None and Path(output_file).is_file():
        model = [Path(input_str), *weight_files(Path(input_str))] if isinstance(input_str, PathLike) else []
        read = [*model, keywords.get("script")]
        for read_file in filter(None, [*read, *keywords.get("plugins", ())]):
            if Path(output_file).samefile(read_file):
                raise UsageError(f"{readable(str(output_file))} is read by this compilation; write to another file")
    with _workspace(input_str, keywords) as (source, folder):
        fallback.compile_model(source, folder / "module.vmfb", _options(keywords))
        module = (folder / "module.vmfb").read_bytes()
    if output_file is None:
        return module
    write_all([Output(Path(output_file), module)])
    return None


def compile_file(input_file: str | Model, **keywords: Any) -> bytes | None:
    """As `iree.compiler.compile_file`. Takes ONNX files and any other model too."""
    return compile_str(Path(input_file) if isinstance(input_file, str) else input_file, **keywords)


def optimize(model: Model, **keywords: Any) -> Module:
    """The model after the graph rules, as a new module of IREE's bindings."""
    with _workspace(model, keywords) as (source, folder):
        options = _options(keywords)
        module = pipeline.load_linalg(source, options, folder)
    pipeline.optimize_module(module, options)
    return module


def verify(
    model: Model,
    inputs: Arrays = (),
    expected: Arrays = (),
    *,
    function: str | None = None,
    device: str | None = None,
    parameters: Sequence[str] = (),
    dims: Sequence[int] = (),
    tolerance: float | None = None,
    **keywords: Any,
) -> verifying.Verification:
    if _is_exported(model) and model.example_inputs is not None:
        inputs = inputs or _exported().example_of(model)
        if not expected and not any(isinstance(given, str) for given in inputs):
            expected = _exported().results_of(model, inputs)
    invocation = Invocation(function, inputs, expected, device, parameters, dims=dims)
    with _workspace(model, keywords) as (source, folder):
        return verifying.verify(source, _options(keywords, invocation), invocation, folder, tolerance)


def explain(model: Model, **keywords: Any) -> explaining.Explanation:
    """`model` may also be a compiled module, or its file."""
    if isinstance(model, bytes) and is_module(model):
        return explaining.explain_module(model, "the module")
    if isinstance(model, PathLike) and is_module(Path(model)):
        return explaining.explain_module(Path(model).read_bytes(), readable(Path(model)))
    with _workspace(model, keywords) as (source, folder):
        return explaining.explain(source, _options(keywords), folder)


def bench(
    model: Model,
    inputs: Arrays = (),
    *,
    against: Sequence[str] = (),
    function: str | None = None,
    device: str | None = None,
    parameters: Sequence[str] = (),
    dims: Sequence[int] = (),
    seconds: float = 1,
    profile: bool = False,
    **keywords: Any,
) -> measure.Benchmark:
    inputs = inputs or (_exported().example_of(model) if _is_exported(model) else ())
    invocation = Invocation(function, inputs, (), device, parameters, dims=dims)
    settings = measure.Settings(device, parameters, seconds, profile)
    with _workspace(model, keywords) as (source, folder):
        return benching.bench(source, "model", _options(keywords, invocation), invocation, against, settings, folder)


def add_patterns(
    patterns: rewrite.RewritePatternSet, rule: str, *, target: str | None = None, **rule_options: Any
) -> Driver:
    """Adds a rule to your own pattern set. Afterwards, the result's `raise_failure()` raises what the rule did."""
    options = _options({"target": target})
    driver = options.driver(options.resolved_target.costs)
    driver.populate(patterns, rule_named(rule), rule_options)
    return driver


def add_pass(manager: passmanager.PassManager, rule: str, **keywords: Any) -> None:
    """Adds a rule to your own module-level pass manager, whose context must have multithreading off."""

    def run(op: Operation, this_pass: Any) -> None:
        patterns = rewrite.RewritePatternSet(op.context)
        driver = add_patterns(patterns, rule, **keywords)
        config = rewrite.GreedyRewriteConfig()
        config.max_iterations = -1
        rewrite.apply_patterns_and_fold_greedily(op, patterns.freeze(), config)
        try:
            driver.raise_failure()
        except Exception as error:
            mlir.Location.unknown(op.context).emit_error(str(error))
            this_pass.signal_pass_failure()

    add_patterns(rewrite.RewritePatternSet(), rule, **keywords)  # A bad name or option is raised here, not inside C++.
    manager.add(run, name=rule)
