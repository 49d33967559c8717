"""IREE's part of a compilation. For a GPU it pauses in the HAL dialect, where its commands are mended."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from iree_fusion_ext.compiler import flags, pending, phases, requirements
from iree_fusion_ext.compiler.inspection import top_level
from iree_fusion_ext.compiler.iree import iree_compile
from iree_fusion_ext.compiler.options import Options
from iree_fusion_ext.compiler.report import Report
from iree_fusion_ext.compiler.source import Source
from iree_fusion_ext.compiler.targets import Target
from iree_fusion_ext.ir import module as modules
from iree_fusion_ext.ir import strings
from iree_fusion_ext.ir.bindings import Module
from iree_fusion_ext.runtime.requirements import REQUIREMENTS, Requirements
from iree_fusion_ext.workarounds import commands

_STATISTICS = "--iree-scheduling-dump-statistics"


def needs_command_stage(module: Module, target: Target) -> bool:
    """Whether a dispatch may be empty, or be given more than Vulkan's descriptors hold."""
    if target.family not in ("vulkan", "cuda", "rocm"):
        return False
    size = requirements.most_bytes(module)
    if size is None or any(0 in each.shape for each in requirements.tensor_types(module)):
        return True
    sources = ("hal.tensor.import", "hal.tensor.export", "util.global.load")
    buffers = sum(op.name in sources for op in modules.all_ops(module))
    # Intermediates and constants each take a buffer, and are padded.
    fits = buffers + 2 <= commands.MAX_DESCRIPTORS and 2 * size <= requirements.buffer_limit(module, target)
    return target.family == "vulkan" and not fits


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
    if (
        pending.COMMAND_STAGE in steps
        and not stretch.starts_after("executable-targets")
        and not stretch.ends_before("hal")
    ):
        source = _with_commands_mended(source, output.with_name("hal.mlirbc"), replace(options, flags=given), report)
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


def _with_commands_mended(source: Source, output: Path, options: Options, report: Report) -> Source:
    iree_compile(source, output, phases.flags_until("hal", options), timeout=options.timeout)
    module = modules.parse_file(output, modules.new_context())
    changes = [commands.skip_empty_launches]
    if options.resolved_target.family == "vulkan":
        changes = [commands.bind_no_empty_buffers]
        if not flags.has(options.flags, flags.name_of(commands.BY_ADDRESS)) and (limit := _buffer_limit(module)):
            if not commands.fits_descriptors(module, limit):
                del module
                report.iree_flags.append(commands.BY_ADDRESS)
                by_address = replace(options, flags=[*options.flags, commands.BY_ADDRESS])
                return _with_commands_mended(source, output, by_address, report)
            changes.insert(0, commands.check_buffer_ranges(limit))
    driver = options.driver(options.resolved_target.costs)
    driver.legalize(module, changes)
    report.decisions = [*report.decisions, *driver.log.decisions]
    mended = output.with_name("mended.mlirbc")
    modules.write(module, mended, bytecode=True)
    return Source(mended)


def _buffer_limit(module: Module) -> int:
    """As the module's requirements have it, since the target's description is gone by now."""
    reflections = (op.attributes.get("iree.reflection") for op in top_level(module, "util.func"))
    texts = (strings.first_in(each[REQUIREMENTS]) for each in reflections if each and REQUIREMENTS in each)
    return Requirements.from_json(next(texts, "{}")).buffer_bytes
