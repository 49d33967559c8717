"""The path of a model: IREE's input conversion, our rules, then IREE's code generation."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Literal

from iree_fusion_ext import checks, workarounds
from iree_fusion_ext.analysis.hints import apply_hints
from iree_fusion_ext.analysis.host_elements import compute_sizes_on_the_host
from iree_fusion_ext.compiler import aside, flags, inspection, precision
from iree_fusion_ext.compiler.cache import cached
from iree_fusion_ext.compiler.iree import IreeError, iree_compile
from iree_fusion_ext.compiler.options import Options
from iree_fusion_ext.compiler.report import Report
from iree_fusion_ext.compiler.sharing import declare_sharing
from iree_fusion_ext.compiler.signatures import declare, declare_signatures
from iree_fusion_ext.compiler.source import Source, blamed
from iree_fusion_ext.engine.driver import Driver
from iree_fusion_ext.engine.steps import Step
from iree_fusion_ext.errors import FusionError, UsageError
from iree_fusion_ext.explanation import dataflow
from iree_fusion_ext.explanation.boundaries import reasons_for
from iree_fusion_ext.explanation.stored import Stored
from iree_fusion_ext.ir import module as modules
from iree_fusion_ext.ir.bindings import Module
from iree_fusion_ext.runtime.exports import EXPLANATION
from iree_fusion_ext.target.machine import Machine

_FRONT_END_DIALECTS = ("torch.", "torch_c.", "tm_tensor.", "stablehlo.", "chlo.", "vhlo.", "tosa.")
_OUTPUT_FLAGS = ("compile-to", "output-format")
# By this phase IREE has lowered the input to linalg, inlined its calls and resolved its target.
HANDOVER = "preprocessing"
_STRIP_SOURCE_MAP = "iree-vm-bytecode-module-strip-source-map"
_EARLY_PHASES = ("start", "input", "abi")


def _our_flags(options: Options) -> list[str]:
    # An optimization level strips assertions, and with them the checks of inputs. Only the flag itself may do that.
    has_level = any(flags.name_of(flag).endswith("opt-level") for flag in options.flags)
    return [*options.resolved_target.flags, *(["--iree-opt-strip-assertions=false"] if has_level else [])]


def _until(phase: str, options: Options) -> list[str]:
    given = [
        flag for flag in flags.without(options.flags, *_OUTPUT_FLAGS) if not flags.has([flag], "emit-mlir-bytecode")
    ]
    return [*flags.merged(_our_flags(options), given), f"--compile-to={phase}", "--emit-mlir-bytecode"]


def _phase(flag: str, options: Options) -> str | None:
    return next(iter(flags.values_of(flag, options.flags)), None)


def passes_through_rules(options: Options) -> bool:
    """False when `--compile-from` or `--compile-to` leaves out the phase at which the rules run."""
    return (
        _phase("compile-from", options) in (None, *_EARLY_PHASES, HANDOVER)
        and _phase("compile-to", options) not in _EARLY_PHASES
    )


def _imported(source: Source, phase: str, options: Options, folder: Path) -> Source:
    options.progress("importing")
    imported = folder / f"{source.path.stem}.imported.mlirbc"
    with _blaming_the_model(source):
        iree_compile(source, imported, flags.merged(precision.flags_for(source), _until(phase, options)))
    return Source(imported)


@contextmanager
def _blaming_the_model(source: Source) -> Iterator[None]:
    try:
        yield
    except IreeError as error:
        raise blamed(str(error), source) from None


def import_model(source: Source, options: Options, folder: Path) -> Source:
    options.load_script(modules.new_context(), staged=True)  # A bad script is reported before the long steps.
    return source if _phase("compile-from", options) == HANDOVER else _imported(source, HANDOVER, options, folder)


def compile_stock(source: Source, output: Path, options: Options) -> Report:
    return cached("stock", source, options, lambda: _compile_stock(source, output, options), output)


def _compile_stock(source: Source, output: Path, options: Options) -> Report:
    report = Report(options.resolved_target.name)
    with _blaming_the_model(source):
        generate_code(source, output, replace(options, timeout=None), report, precision.flags_for(source))
    return report


def compile_declared(source: Source, output: Path, options: Options) -> Report:
    """As stock, but with the declarations that seeded inputs need, and with the workarounds."""
    return cached("declared", source, options, lambda: _compile_declared(source, output, options), output)


def _compile_declared(source: Source, output: Path, options: Options) -> Report:
    module = modules.parse_file(_imported(source, HANDOVER, options, output.parent).path, modules.new_context())
    driver = options.driver(options.resolved_target.costs)
    _declare(module, options, driver)
    driver.legalize(module, [*workarounds.BEFORE_RULES, *workarounds.EXPANSIONS])
    precision.require_support(module)
    modules.write(module, output.with_name("declared.mlirbc"), bytecode=True)
    del module
    given = [*flags.without(options.flags, "compile-from"), f"--compile-from={HANDOVER}"]
    declared = Source(output.with_name("declared.mlirbc"), label=source.name)
    return _compile_stock(declared, output, replace(options, flags=given))


def _declare(module: Module, options: Options, driver: Driver) -> None:
    driver.legalize(module, [*workarounds.BEFORE_DECLARING, apply_hints(options.sizes)])
    declare_signatures(module)


def compile_imported(imported: Source, output: Path, options: Options, report: Report) -> None:
    """Fills `report` as it goes, so that a failure leaves the decisions that led to it."""
    options = replace(options, flags=flags.without(options.flags, "compile-from"))
    rewritten = output.with_name("rewritten.mlirbc")
    driver = options.driver(options.resolved_target.costs)
    linking: list[str] = []
    try:
        tiling = _rewrite_graph(imported, rewritten, options, driver, linking)
        chosen = [f"--compile-from={HANDOVER}", *(["--iree-opt-data-tiling"] if tiling == "by IREE" else [])]
        if _phase("compile-to", options) == HANDOVER:
            modules.write(
                modules.parse_file(rewritten, modules.new_context()),
                output,
                bytecode=flags.has(options.flags, "emit-mlir-bytecode"),
            )
            return
        if tiling == "by script" and _phase("compile-to", options) != "global-optimization":
            _rewrite_dispatches(rewritten, options, driver, linking)
            chosen = ["--compile-from=global-optimization"]
        report.data_tiling = tiling is not None
    finally:
        report.decisions, report.skipped, report.disabled = (
            driver.log.decisions,
            list(options.skipped),
            list(options.disable),
        )
    generate_code(Source(rewritten), output, options, report, [*chosen, *driver.flags], linking)


def _rewrite_graph(
    imported: Source, output: Path, options: Options, driver: Driver, linking: list[str]
) -> Literal["by script", "by IREE"] | None:
    """Returns who is to set data-tiling encodings, and adds to `linking` the flags that complete the output.

    The module is freed on return, before IREE needs the memory.
    """
    context = modules.new_context()
    script = options.load_script(context, staged=True)
    module = modules.parse_file(imported.path, context)
    machine = inspection.machine_of(module)
    makes_kernels = machine is not None and "form-kernels" not in options.disable
    driver.pricing = replace(
        options.resolved_target.costs,
        machine=machine if makes_kernels else None,
        has_kernels=makes_kernels and script.calls("form-kernels"),
        has_winograd="winograd" not in options.disable and script.calls("winograd") and not options.prefer_size,
        prefers_size=options.prefer_size,
    )
    _declare(module, options, driver)
    driver.legalize(
        module, [*workarounds.BEFORE_CHECKS, compute_sizes_on_the_host, *checks.ALL, *workarounds.BEFORE_RULES]
    )
    precision.require_support(module)
    script.apply("graph", module, driver)
    script.apply("schedule", module, driver)
    driver.legalize(module, workarounds.after_rules(options.resolved_target.family))
    declare_sharing(module)
    if _phase("compile-to", options) is None and not flags.is_on(options.flags, _STRIP_SOURCE_MAP):
        _record_explanation(module, options, driver)
    if isinstance(machine, Machine) and aside.can_set_aside(output.parent, options.flags):
        linking += aside.set_aside(module, output.with_name("kernels"))
    modules.write(module, output, bytecode=True)

    if options.rules is not None and script.has("dispatch"):
        return "by script"
    with context:
        wanted = (
            inspection.wants_data_tiling(module, options.flags) if script.data_tiling is None else script.data_tiling
        )
    if not isinstance(machine, Machine) or not wanted:
        return None
    # The script stands in for IREE's dispatch creation, and would not hear flags that are meant for that.
    steered = any(
        flags.name_of(flag).startswith(("iree-dispatch-creation", "iree-opt-level")) for flag in options.flags
    )
    # Encodings that nothing hoists stay in their contraction's dispatch, which IREE may not compile.
    hoists = "hoist-encodings" not in options.disable and driver.rewrites != options.max_rewrites
    return "by script" if script.has("dispatch") and hoists and not steered else "by IREE"


def _record_explanation(module: Module, options: Options, driver: Driver) -> None:
    """IREE has not grouped the ops that are left to it, so only the boundaries of our kernels are known."""
    target = options.resolved_target
    report = Report(target.name, driver.log.decisions)
    flow = dataflow.of_dispatches(module, report.applied, target.costs)
    flow.edges = [edge for edge in flow.edges if flow.nodes[edge.source].kernel or flow.nodes[edge.target].kernel]
    stored = Stored(target.name, report.rewrites_by_kind, flow, reasons_for(flow, report.decisions, target.costs))
    declare(module, EXPLANATION, stored.to_json())


def _rewrite_dispatches(path: Path, options: Options, driver: Driver, linking: Sequence[str]) -> None:
    """IREE already needs our kernels here, to run those whose inputs are constant."""
    options.progress("forming dispatches")
    optimized = path.with_name("optimized.mlirbc")
    iree_compile(
        Source(path),
        optimized,
        [*_until("global-optimization", options), f"--compile-from={HANDOVER}", *linking],
        timeout=options.timeout,
    )
    context = modules.new_context()
    module = modules.parse_file(optimized, context)
    options.load_script(context, staged=True).apply("dispatch", module, driver)
    driver.legalize(module, workarounds.AFTER_DISPATCH_RULES)
    modules.write(module, path, bytecode=True)


def generate_code(
    source: Source, output: Path, options: Options, report: Report, chosen: list[str], linking: Sequence[str] = ()
) -> None:
    options.progress("generating code")
    report.iree_flags = flags.merged([*_our_flags(options), *chosen], options.flags)
    statistics = output.with_name("statistics.json")
    statistics.unlink(missing_ok=True)
    counting = ["--iree-scheduling-dump-statistics-format=json", f"--iree-scheduling-dump-statistics-file={statistics}"]
    wanted = not flags.has(options.flags, *map(flags.name_of, counting))
    iree_compile(source, output, [*report.iree_flags, *linking, *(counting if wanted else [])], timeout=options.timeout)
    report.module_bytes = output.stat().st_size if output.is_file() else None
    if statistics.exists():
        totals = json.loads(statistics.read_text())["stream-aggregate"]
        report.dispatch_count = totals["execution"]["dispatch-count"]
        report.peak_bytes = (
            totals["execution"]["transient-memory-size"]
            + totals["global"]["constant-size"]
            + totals["global"]["variable-size"]
        )


def load_linalg(source: Source, options: Options, folder: Path) -> Module:
    """The model as it is, or after IREE's input conversion if it is not linalg yet."""
    context, path = modules.new_context(), source.made()
    try:
        module = modules.parse(path.read_bytes(), context) if source.piped else modules.parse_file(path, context)
        if source.onnx is None and not any(op.name.startswith(_FRONT_END_DIALECTS) for op in modules.all_ops(module)):
            return module
    except FusionError:
        pass  # IREE knows more dialects than its bindings, and otherwise reports the same error with its source line.
    return modules.parse_file(_imported(source, "input", options, folder).path, modules.new_context())


def optimize_module(module: Module, options: Options, after_step: Callable[[Step], None] | None = None) -> Report:
    """Runs the graph stage in place, for a compiler that has none of our kernels."""
    if options.sizes:
        raise UsageError("sizes are for compiling; the graph rules alone leave a function's inputs as they are")
    script = options.load_script(module.context, staged=False)
    driver = options.driver(options.resolved_target.costs)
    with script.watched(after_step, driver) if after_step else nullcontext():
        script.apply("graph", module, driver)
    driver.legalize(module, workarounds.AFTER_OPT)
    return Report(options.resolved_target.name, driver.log.decisions)
