"""IREE's part of a compilation. It pauses in the HAL dialect if commands or allocations need mending."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import cattrs

from iree_fusion_ext.compiler import cpu_worker, flags, pending, phases, requirements
from iree_fusion_ext.compiler.inspection import top_level
from iree_fusion_ext.compiler.iree import iree_compile, run_cpu_worker
from iree_fusion_ext.compiler.options import Options
from iree_fusion_ext.compiler.report import Report
from iree_fusion_ext.compiler.source import Source
from iree_fusion_ext.compiler.targets import Target
from iree_fusion_ext.engine.legalization import Legalization
from iree_fusion_ext.engine.log import Decision
from iree_fusion_ext.ir import module as modules
from iree_fusion_ext.ir import strings
from iree_fusion_ext.ir.bindings import Module
from iree_fusion_ext.runtime.requirements import REQUIREMENTS, Requirements
from iree_fusion_ext.workarounds import commands, workspaces

_STATISTICS = "--iree-scheduling-dump-statistics"
_MANY_DISPATCHES, _MANY_KERNELS = 24, 12
# The last two only change how IR is printed, and `iree.compiler`'s keywords always add them.
_FOR_THE_WORKER = ("--iree-", "--mlir-print-debuginfo", "--mlir-print-op-on-diagnostic")


def needs_command_stage(module: Module, target: Target) -> bool:
    """Whether a dispatch may be empty, or be given more than Vulkan's descriptors hold, or a CPU's pool too small."""
    if target.family == "cpu":
        return workspaces.may_outgrow_the_pool(module)
    if target.family not in ("vulkan", "cuda", "rocm"):
        return False
    size = requirements.most_bytes(module)
    if size is None or any(0 in kind.shape for kind in requirements.tensor_types(module)):
        return True
    # Tensors that share a buffer are padded.
    return target.family == "vulkan" and 2 * size > requirements.buffer_limit(module, target)


def steps_of_the_worker(module: Module, steps: Collection[str], options: Options) -> list[str]:
    """What `cpu_worker` would do for a CPU module. If that is nothing, `iree-compile` starts sooner."""
    # The worker has none of the flags of the tool itself, such as those for the format of its output.
    if not all(flag.startswith(_FOR_THE_WORKER) for flag in options.flags):
        return []
    names = Counter(op.name for op in modules.all_ops(module) if op.name not in ("linalg.fill", "linalg.yield"))
    has_only_our_kernels = not any(name.startswith(("linalg.", "iree_linalg_ext.")) for name in names)
    steers_linking = any(word in flags.name_of(flag) for flag in options.flags for word in ("link", "library"))
    wanted = {
        cpu_worker.KEEP_WORKSPACES: pending.COMMAND_STAGE in steps,
        cpu_worker.LINK_IN_PARTS: len(list(top_level(module, "stream.executable"))) >= _MANY_KERNELS
        and not steers_linking,
        cpu_worker.VERIFY_ONCE: has_only_our_kernels and names["flow.dispatch"] >= _MANY_DISPATCHES,
    }
    return [step for step, is_wanted in wanted.items() if is_wanted]


def generate_code(
    source: Source, output: Path, options: Options, report: Report, steps: Collection[str], linking: Sequence[str] = ()
) -> None:
    """`steps` are what is pending for the module, and any other flags of ours."""
    options.progress("generating code")
    ours = flags.merged([*phases.target_flags(options), *pending.flags_among(steps)], options.flags)
    report.iree_flags, stretch = ours, phases.Stretch.of(replace(options, flags=ours))
    statistics = output.with_name("statistics.json")
    statistics.unlink(missing_ok=True)
    counting = [f"{_STATISTICS}-format=json", f"{_STATISTICS}-file={statistics}"]
    given = [*ours, *linking, *([] if flags.has(options.flags, *map(flags.name_of, counting)) else counting)]
    passes_hal = not stretch.starts_after("executable-targets") and not stretch.ends_before("hal")
    if for_the_worker := [step for step in steps if step in cpu_worker.STEPS]:
        run_cpu_worker(source, output, [*for_the_worker, *given], timeout=options.timeout)
        if cpu_worker.KEEP_WORKSPACES in steps:
            logged = json.loads(cpu_worker.decisions_of(output).read_text())
            report.decisions = [*report.decisions, *cattrs.structure(logged, list[Decision])]
    else:
        if pending.COMMAND_STAGE in steps and passes_hal:
            source = _with_commands_mended(source, output.parent, replace(options, flags=given), report)
            given = [*flags.without(ours, "compile-from"), "--compile-from=hal"]
        iree_compile(source, output, given, timeout=options.timeout)
    report.module_bytes = output.stat().st_size if output.is_file() else None
    if statistics.exists():
        totals = json.loads(statistics.read_text())["stream-aggregate"]
        report.dispatch_count = totals["execution"]["dispatch-count"]
        report.peak_bytes = (
            totals["execution"]["transient-memory-size"]
            + totals["global"]["constant-size"]
            + totals["global"]["variable-size"]
        )


def _with_commands_mended(source: Source, folder: Path, options: Options, report: Report) -> Source:
    driver = options.driver(options.resolved_target.costs)

    def changed(module: Module, *changes: Legalization) -> Source:
        driver.legalize(module, changes)
        report.decisions = list(dict.fromkeys([*report.decisions, *driver.log.decisions]))
        modules.write(module, path := folder / f"{changes[0].code}.mlirbc", bytecode=True)
        return Source(path)

    def in_hal(source: Source) -> Module:
        iree_compile(source, folder / "hal.mlirbc", phases.flags_until("hal", options), timeout=options.timeout)
        return modules.parse_file(folder / "hal.mlirbc", modules.new_context())

    if options.resolved_target.family == "cpu":
        return changed(in_hal(source), workspaces.keep_workspaces)
    if options.resolved_target.family != "vulkan":
        return changed(in_hal(source), commands.skip_empty_launches)
    if commands.BY_ADDRESS not in options.flags:
        limit = _buffer_limit(module := in_hal(source))
        if commands.fits_descriptors(module, limit):
            return changed(module, commands.check_buffer_ranges(limit), commands.bind_no_empty_buffers)
        del module
    by_address = changed(modules.parse_file(source.path, modules.new_context()), commands.address_buffers)
    return changed(in_hal(by_address), commands.bind_no_empty_buffers)


def _buffer_limit(module: Module) -> int:
    """As the module's requirements have it, since the target's description is gone by now."""
    reflections = (op.attributes.get("iree.reflection") for op in top_level(module, "util.func"))
    texts = (
        strings.first_in(reflection[REQUIREMENTS])
        for reflection in reflections
        if reflection and REQUIREMENTS in reflection
    )
    return Requirements.from_json(next(texts, "{}")).buffer_bytes
