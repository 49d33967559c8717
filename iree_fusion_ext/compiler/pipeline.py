"""The path of a model: IREE's input conversion, our rules, then IREE's code generation."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from iree_fusion_ext import workarounds
from iree_fusion_ext.compiler import (
    cpu_worker,
    flags,
    inspection,
    literals,
    pauses,
    pending,
    precision,
    rewriting,
)
from iree_fusion_ext.compiler.bare import without_weights
from iree_fusion_ext.compiler.cache import cached
from iree_fusion_ext.compiler.code_generation import generate_code
from iree_fusion_ext.compiler.iree import IreeError, iree_compile
from iree_fusion_ext.compiler.options import Options
from iree_fusion_ext.compiler.phases import HANDOVER, Stretch, flags_until
from iree_fusion_ext.compiler.report import Report
from iree_fusion_ext.compiler.requirements import declare_requirements
from iree_fusion_ext.compiler.source import Source, blamed
from iree_fusion_ext.engine.driver import Driver
from iree_fusion_ext.engine.steps import Step
from iree_fusion_ext.errors import FusionError, UsageError
from iree_fusion_ext.ir import module as modules
from iree_fusion_ext.ir import withheld
from iree_fusion_ext.ir.bindings import Module, mlir
from iree_fusion_ext.target.gpu import Gpu
from iree_fusion_ext.workarounds.matrix_instructions import encoding_only

_FRONT_END_DIALECTS = ("torch.", "torch_c.", "tm_tensor.", "stablehlo.", "chlo.", "vhlo.", "tosa.")
_MAY_NEED_WEIGHTS = ("iree-input", "iree-preprocessing", "iree-opt", "dump-", "mlir-print-ir")
# A module can double as a ZIP archive, whose checksums take longer than writing the weights.
_NO_ZIP = "--iree-vm-emit-polyglot-zip=false"


def passes_through_rules(options: Options) -> bool:
    """False when `--compile-from` or `--compile-to` leaves out the phase at which the rules run."""
    stretch = Stretch.of(options)
    return not stretch.starts_after(HANDOVER) and not stretch.ends_before(HANDOVER)


def _imported(source: Source, phase: str, options: Options, folder: Path) -> Source:
    options.progress("importing")
    imported = folder / f"{source.path.stem}.imported.mlirbc"
    given = flags.merged(precision.flags_for(source), flags_until(phase, options))
    with _blaming_the_model(source):
        iree_compile(source, imported, given)
        # Bytecode has its resources aligned only if it is mapped. Text is parsed into aligned memory.
        if not modules.is_mapped(imported) and b"dense_resource<" in source.path.read_bytes():
            as_text = [flag for flag in given if not flags.has([flag], "emit-mlir-bytecode")]
            iree_compile(source, imported, flags.merged(as_text, ["--mlir-print-debuginfo"]))
    return Source(imported)


@contextmanager
def _blaming_the_model(source: Source) -> Iterator[None]:
    try:
        yield
    except IreeError as error:
        raise blamed(str(error), source) from None


def import_model(source: Source, options: Options, folder: Path) -> Source:
    options.load_script(modules.new_context(), staged=True)  # A bad script is reported before the long steps.
    if Stretch.of(options).first == HANDOVER:
        return source
    if any(flags.name_of(flag).startswith(_MAY_NEED_WEIGHTS) for flag in options.flags):
        return _imported(source, HANDOVER, options, folder)
    with withheld.withholding() as contents:
        bare = without_weights(source, folder / "without_weights.mlirbc")
        return replace(_imported(bare, HANDOVER, options, folder), withheld=contents)


def parse_imported(imported: Source, context: mlir.Context) -> Module:
    module = modules.parse_file(imported.path, context)
    with withheld.withholding(imported.withheld):
        withheld.restore(modules.ops_named(module, withheld.OP))
    return module


def compile_stock(source: Source, output: Path, options: Options) -> Report:
    return cached("stock", source, options, lambda: _compile_stock(source, output, options), Report, output)


def _compile_stock(source: Source, output: Path, options: Options) -> Report:
    report = Report(options.resolved_target.name)
    steps = pending.recorded(source) if Stretch.of(options).starts_after("abi") else precision.flags_for(source)
    with _blaming_the_model(source):
        generate_code(source, output, replace(options, timeout=None), report, steps)
    return report


def compile_declared(source: Source, output: Path, options: Options) -> Report:
    """As stock, but with the declarations that seeded inputs need, and with the workarounds."""
    return cached("declared", source, options, lambda: _compile_declared(source, output, options), Report, output)


def _compile_declared(source: Source, output: Path, options: Options) -> Report:
    module = modules.parse_file(_imported(source, HANDOVER, options, output.parent).path, modules.new_context())
    target = options.resolved_target
    driver = options.driver(target.costs)
    # IREE crashes on a resource of one element, and cannot read aligned ones from small bytecode.
    with withheld.withholding():
        literals.make_readable(module)
        withheld.restore(modules.ops_named(module, withheld.OP))
    rewriting.declare_inputs(module, options, driver)
    driver.legalize(module, [*workarounds.BEFORE_RULES, *workarounds.EXPANSIONS, *workarounds.of_device(target.name)])
    precision.require_support(module)
    declare_requirements(module, target)
    pending.record(module, pauses.needed_by(module, target))
    modules.write(module, output.with_name("declared.mlirbc"), bytecode=True)
    del module
    given = [*flags.without(options.flags, "compile-from"), f"--compile-from={HANDOVER}"]
    declared = Source(output.with_name("declared.mlirbc"), label=source.name)
    return _compile_stock(declared, output, replace(options, flags=given))


def compile_imported(imported: Source, output: Path, options: Options, report: Report) -> None:
    """Fills `report` as it goes, so that a failure leaves the decisions that led to it."""
    stretch, source, phase = Stretch.of(options), imported, HANDOVER
    steps = pending.recorded(imported) if stretch.first == HANDOVER else []
    options = replace(options, flags=flags.without(options.flags, "compile-from"))
    driver = options.driver(options.resolved_target.costs)
    linking: list[str] = []
    try:
        if pending.CODE_GENERATION not in steps:
            source = Source(output.with_name("rewritten.mlirbc"))
            steps, linking = rewriting.rewrite(imported, source.path, options, driver)
        if stretch.last == HANDOVER:
            module = modules.parse_file(source.path, modules.new_context())
            return modules.write(module, output, bytecode=flags.has(options.flags, "emit-mlir-bytecode"))
        if pending.DISPATCH_STAGE in steps and stretch.last != "global-optimization":
            source, phase = _rewrite_dispatches(source, output.parent, options, driver, linking), "global-optimization"
        report.data_tiling = pending.DISPATCH_STAGE in steps or pending.DATA_TILING in steps
    finally:
        report.decisions, report.skipped, report.disabled = (
            driver.log.decisions,
            list(options.skipped),
            list(options.disable),
        )
    generate_code(source, output, options, report, [f"--compile-from={phase}", _NO_ZIP, *steps], linking)
    cpu_worker.weights_of(output).unlink(missing_ok=True)  # The module is about to be copied, and may be as large.


def _rewrite_dispatches(
    source: Source, folder: Path, options: Options, driver: Driver, linking: Sequence[str]
) -> Source:
    """IREE already needs our kernels here, to run those whose inputs are constant."""
    options.progress("forming dispatches")
    optimized = folder / "optimized.mlirbc"
    iree_compile(
        source,
        optimized,
        [*flags_until("global-optimization", options), f"--compile-from={HANDOVER}", *linking],
        timeout=options.timeout,
    )
    context = modules.new_context()
    module = modules.parse_file(optimized, context)
    if options.resolved_target.family == "rocm" and isinstance(gpu := inspection.machine_of(module), Gpu):
        driver.legalize(module, [encoding_only(gpu.matrix_types)])
    options.load_script(context, staged=True).apply("dispatch", module, driver)
    driver.legalize(module, workarounds.AFTER_DISPATCH_RULES)
    modules.write(module, folder / "dispatches.mlirbc", bytecode=True)
    return Source(folder / "dispatches.mlirbc")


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
    driver.legalize(module, [*workarounds.AFTER_OPT, *workarounds.of_device(options.resolved_target.name)])
    return Report(options.resolved_target.name, driver.log.decisions)
