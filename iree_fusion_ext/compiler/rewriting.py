"""Our part of a compilation: checks, rules and workarounds, between two runs of IREE."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from iree_fusion_ext import checks, workarounds
from iree_fusion_ext.analysis.hints import apply_hints
from iree_fusion_ext.analysis.host_elements import compute_sizes_on_the_host
from iree_fusion_ext.compiler import (
    cpu_worker,
    flags,
    inspection,
    kernel_files,
    layers,
    literals,
    pauses,
    pending,
    precision,
    weights,
)
from iree_fusion_ext.compiler.code_generation import steps_of_the_worker
from iree_fusion_ext.compiler.options import Options
from iree_fusion_ext.compiler.phases import Stretch
from iree_fusion_ext.compiler.report import Report
from iree_fusion_ext.compiler.requirements import declare_requirements
from iree_fusion_ext.compiler.sharing import declare_sharing
from iree_fusion_ext.compiler.signatures import declare, declare_signatures
from iree_fusion_ext.compiler.source import Source
from iree_fusion_ext.engine.driver import Driver
from iree_fusion_ext.engine.script import Script
from iree_fusion_ext.explanation import dataflow
from iree_fusion_ext.explanation.boundaries import reasons_for
from iree_fusion_ext.explanation.stored import Stored
from iree_fusion_ext.ir import module as modules
from iree_fusion_ext.ir import withheld
from iree_fusion_ext.ir.bindings import Module
from iree_fusion_ext.runtime.exports import EXPLANATION
from iree_fusion_ext.target.costs import Costs
from iree_fusion_ext.target.gpu import Gpu
from iree_fusion_ext.target.machine import Machine

_STRIP_SOURCE_MAP = "iree-vm-bytecode-module-strip-source-map"


def rewrite(imported: Source, output: Path, options: Options, driver: Driver) -> tuple[list[str], list[str]]:
    """Returns what is pending for the output, and the flags that bring back the kernels from their own files.

    The module is freed on return, before IREE needs the memory.
    """
    context, target = modules.new_context(), options.resolved_target
    script = options.load_script(context, staged=True)
    module = modules.parse_file(imported.path, context)
    with withheld.withholding(imported.withheld):
        # An archive that IREE writes names each weight after its global.
        if not any("parameter" in flags.name_of(flag) for flag in options.flags):
            literals.inline_globals(module)
        literals.make_readable(module)
        declare_inputs(module, options, driver)
        machine = inspection.machine_of(module)
        driver.pricing = _costs(machine, script, options)
        driver.legalize(module, [*workarounds.BEFORE_CHECKS, compute_sizes_on_the_host, *checks.ALL])
        driver.legalize(module, workarounds.BEFORE_RULES)
        precision.require_support(module)
        _apply_rules(module, script, options, driver)
        driver.legalize(module, [*workarounds.after_rules(target.family), *workarounds.of_device(target.name)])
        declare_sharing(module)
        declare_requirements(module, target)
        if Stretch.of(options).last == "end" and not flags.is_on(options.flags, _STRIP_SOURCE_MAP):
            _record_explanation(module, options, driver)
        steps = [pending.CODE_GENERATION, *driver.flags, *pauses.needed_by(module, target)]
        steps += _data_tiling(module, script, options, driver, on_cpu=isinstance(machine, Machine))
        pending.record(module, steps)
        for_the_worker, linking = (
            _moved_out(module, steps, output, options) if isinstance(machine, Machine) else ([], [])
        )
        withheld.restore(modules.ops_named(module, withheld.OP))
    modules.write(module, output, bytecode=True)
    return [*steps, *for_the_worker], linking


def declare_inputs(module: Module, options: Options, driver: Driver) -> None:
    driver.legalize(module, [*workarounds.BEFORE_DECLARING, apply_hints(options.sizes)])
    declare_signatures(module)


def _costs(machine: Machine | Gpu | None, script: Script, options: Options) -> Costs:
    makes_kernels = machine is not None and "form-kernels" not in options.disable
    return replace(
        options.resolved_target.costs.on(machine if makes_kernels else None),
        has_kernels=makes_kernels and script.calls("form-kernels"),
        has_winograd="winograd" not in options.disable and script.calls("winograd") and not options.prefer_size,
        prefers_size=options.prefer_size,
        may_round_to_bf16=options.precision == "bf16",
    )


def _apply_rules(module: Module, script: Script, options: Options, driver: Driver) -> None:
    file_allows_rounding = precision.allows_rounding(module)
    with layers.folded(module) if options.has_only_default_rules else literals.all_in_place(module):
        script.apply("graph", module, driver)
        script.apply("schedule", module, driver)
    weights.restore_all_but_those_of_kernels(module)
    was_rounded = any(decision.rule == "round-products" and decision.number for decision in driver.log.decisions)
    if file_allows_rounding or (was_rounded and options.precision == "bf16"):
        precision.declare_rounding(module)


def _moved_out(module: Module, steps: Sequence[str], output: Path, options: Options) -> tuple[list[str], list[str]]:
    """Moves a CPU module's kernels and weights to files. Gives the worker's steps, and the flags for linking."""
    if not kernel_files.can_move_out(output.parent, options.flags):
        return [], []
    for_the_worker = [] if pending.DISPATCH_STAGE in steps else steps_of_the_worker(module, steps, options)
    if cpu_worker.MAP_WEIGHTS in for_the_worker:
        weights.move_out(module, cpu_worker.weights_of(output))
    return for_the_worker, kernel_files.move_out(module, output.with_name("kernels"))


def _data_tiling(module: Module, script: Script, options: Options, driver: Driver, *, on_cpu: bool) -> list[str]:
    """The step that is to set encodings, if any: the script's or IREE's."""
    if options.rules is not None and script.has("dispatch"):
        return [pending.DISPATCH_STAGE]
    with module.context:
        wanted = (
            inspection.wants_data_tiling(module, options.flags) if script.data_tiling is None else script.data_tiling
        )
    if not on_cpu or not wanted:
        return []
    # The script stands in for IREE's dispatch creation, and would not hear flags that are meant for that.
    steered = any(
        flags.name_of(flag).startswith(("iree-dispatch-creation", "iree-opt-level")) for flag in options.flags
    )
    # Encodings that nothing hoists stay in their contraction's dispatch, which IREE may not compile.
    hoists = "hoist-encodings" not in options.disable and driver.rewrites != driver.max_rewrites
    return [pending.DISPATCH_STAGE if script.has("dispatch") and hoists and not steered else pending.DATA_TILING]


def _record_explanation(module: Module, options: Options, driver: Driver) -> None:
    """IREE has not grouped the ops that are left to it, so only the boundaries of our kernels are known."""
    target = options.resolved_target
    report = Report(target.name, driver.log.decisions)
    flow = dataflow.of_dispatches(module, report.applied, target.costs)
    flow.edges = [edge for edge in flow.edges if flow.nodes[edge.source].kernel or flow.nodes[edge.target].kernel]
    stored = Stored(target.name, report.rewrites_by_kind, flow, reasons_for(flow, report.decisions, target.costs))
    declare(module, EXPLANATION, stored.to_json())
