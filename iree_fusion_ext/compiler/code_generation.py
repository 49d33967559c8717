"""IREE's part of a compilation. It runs as `iree-compile`, or for a large CPU module as `cpu_worker`."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import cattrs

from iree_fusion_ext.compiler import cpu_worker, flags, pauses, pending, phases, weights
from iree_fusion_ext.compiler.inspection import top_level
from iree_fusion_ext.compiler.iree import iree_compile, run_cpu_worker
from iree_fusion_ext.compiler.options import Options
from iree_fusion_ext.compiler.report import Report
from iree_fusion_ext.compiler.source import Source
from iree_fusion_ext.engine.log import Decision
from iree_fusion_ext.ir import module as modules
from iree_fusion_ext.ir.bindings import Module
from iree_fusion_ext.ir.tensors import byte_count

_STATISTICS = "--iree-scheduling-dump-statistics"
_MANY_DISPATCHES, _MANY_KERNELS, _MANY_BYTES = 24, 12, 1 << 24
# The last two only change how IR is printed, and `iree.compiler`'s keywords always add them.
_FOR_THE_WORKER = ("--iree-", "--mlir-print-debuginfo", "--mlir-print-op-on-diagnostic")


def steps_of_the_worker(module: Module, steps: Collection[str], options: Options) -> list[str]:
    """What `cpu_worker` would do for a CPU module. If that is nothing, `iree-compile` starts sooner."""
    # The worker has none of the flags of the tool itself, such as those for the format of its output.
    if not all(flag.startswith(_FOR_THE_WORKER) for flag in options.flags):
        return []
    steers_linking = any(word in flags.name_of(flag) for flag in options.flags for word in ("link", "library"))
    kernels = len(top_level(module, "stream.executable"))
    wanted = {
        cpu_worker.KEEP_WORKSPACES: pending.COMMAND_STAGE in steps,
        cpu_worker.WIDEN_BRANCHES: pending.BRANCH_STAGE in steps,
        cpu_worker.MAP_WEIGHTS: sum(byte_count(op.result) for op in weights.of_kernels(module)) >= _MANY_BYTES,
        cpu_worker.VERIFY_ONCE: len(modules.ops_named(module, "flow.dispatch")) >= _MANY_DISPATCHES
        and not pauses.leaves_ops_to_iree(module),
    }
    # With a few kernels it pays too, but not for starting the worker.
    wanted[cpu_worker.LINK_IN_PARTS] = kernels >= (2 if any(wanted.values()) else _MANY_KERNELS) and not steers_linking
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
    if for_the_worker := [step for step in steps if step in cpu_worker.STEPS]:
        run_cpu_worker(source, output, [*for_the_worker, *given], timeout=options.timeout)
        logged = json.loads(cpu_worker.decisions_of(output).read_text())
        report.decisions = [*report.decisions, *cattrs.structure(logged, list[Decision])]
    elif stages := [stage for stage, phase in pauses.PHASE_OF.items() if stage in steps and stretch.passes(phase)]:
        mended = pauses.Pauses(stages, output.parent, replace(options, flags=given), report).mended(source)
        if stretch.last == pauses.PHASE_OF[stages[-1]]:
            module = modules.parse_file(mended.path, modules.new_context())
            modules.write(module, output, bytecode=flags.has(ours, "emit-mlir-bytecode"))
        else:
            iree_compile(mended, output, pauses.resuming(ours, stages[-1]), timeout=options.timeout)
    else:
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
