"""`bench`: compiles the contenders into a bundle, which the runtime then measures here or elsewhere."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from iree_fusion_ext.compiler import dumps, fallback, pipeline
from iree_fusion_ext.compiler.options import Options
from iree_fusion_ext.compiler.report import Report
from iree_fusion_ext.compiler.source import Source
from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.runtime import bundle, devices, measure
from iree_fusion_ext.runtime.function import Function
from iree_fusion_ext.runtime.invocation import Invocation
from iree_fusion_ext.workflows.reference import stock_function

Compiler = Callable[[Source, Path, Options], Report]


def export(
    source: Source,
    name: str,
    options: Options,
    invocation: Invocation,
    against: Sequence[str],
    folder: Path,
    scratch: Path,
    *,
    locations: bool = True,
) -> bundle.Case:
    """Each of `against` is a script to run in place of ours, or flags for stock IREE."""
    target = options.resolved_target
    prefix = re.sub(r"[^\w.-]", "_", name)
    entries: list[tuple[str, Compiler, Options]] = [
        ("ours", fallback.compile_model, options),
        ("stock", pipeline.compile_stock, options),
    ]
    for rival in against:
        if rival.startswith("-"):
            entries.append(
                (
                    f"stock {rival}",
                    pipeline.compile_stock,
                    replace(options, flags=[*options.flags, *shlex.split(rival)]),
                )
            )
        else:
            entries.append((f"ours {rival}", fallback.compile_model, replace(options, script=Path(rival), rules=None)))

    contenders = []
    for number, (label, compile_, settings) in enumerate(entries):
        module, dump = scratch / f"{prefix}.{number}.vmfb", scratch / f"dump{number}"
        # A fallback would time something other than what the label says.
        flags = [*settings.flags, *dumps.flags_for_resources(dump, target.family)]
        report = compile_(source, module, replace(settings, flags=flags, fallback=False))
        if locations:
            flags = [*settings.flags, *dumps.flags_for_locations(dump)]
            compile_(source, scratch / "unfinished.mlirbc", replace(settings, flags=flags, fallback=False))
        contenders.append(
            bundle.Contender(
                label,
                module.name,
                report.dispatch_count,
                report.peak_bytes,
                dumps.kernel_locations(dump),
                dumps.rocm_resources(dump),
            )
        )

    try:
        reference: Function = invocation.load(scratch / contenders[1].file)
        reference.declare_like(invocation.load(scratch / contenders[0].file))
    except FusionError:  # The bundle is for a device that is elsewhere. Measuring it here reports why it cannot load.
        reference = stock_function(source, options.on_cpu(), replace(invocation, device=None), scratch)
    inputs = invocation.inputs_for(reference)
    expected = invocation.expected_for(reference) or reference(*inputs)

    input_values, input_files = bundle.array_files(f"{prefix}.input", inputs)
    expected_values, expected_files = bundle.array_files(f"{prefix}.expected", expected)
    device = invocation.device or target.device
    case = bundle.Case(name, device, reference.name, input_values, expected_values, contenders)
    modules = {contender.file: scratch / contender.file for contender in contenders}
    bundle.add(folder, case, {**modules, **input_files, **expected_files})
    return case


def bench(
    source: Source,
    name: str,
    options: Options,
    invocation: Invocation,
    against: Sequence[str],
    settings: measure.Settings,
    scratch: Path,
) -> measure.Benchmark:
    """Without the target's device there are no timings, only what the compiler knows."""
    case = export(source, name, options, invocation, against, scratch / "bundle", scratch, locations=settings.profile)
    if not devices.devices_of(options.resolved_target.device):
        return measure.without_device(case)
    options.progress("timing")
    return measure.measure(scratch / "bundle", case, settings)
