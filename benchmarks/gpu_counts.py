"""What can be known without a GPU: `python -m benchmarks.gpu_counts [NAME ...] --target=cuda:sm_80`.

Every module that can be run, on an emulator or on a Vulkan device, has its result checked. None of this is a speed.
"""

from __future__ import annotations

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import astuple, dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import median_low

import numpy as np

from benchmarks import quantized, suite
from benchmarks.contenders import Case
from benchmarks.peers import Cases
from benchmarks.roofline import DEVICES, Device
from benchmarks.table import print_table
from iree_fusion_ext.compiler import fallback, opt, pipeline
from iree_fusion_ext.compiler.options import Options
from iree_fusion_ext.compiler.report import Report
from iree_fusion_ext.compiler.source import Source, prepared
from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.runtime import architectures
from iree_fusion_ext.runtime.program import Program
from tests import emulator

Compiler = Callable[[Source, Path, Options], Report]


@dataclass
class Counts:
    dispatches: int | None
    spills: dict[str, int] | None
    """By kernel: bytes on CUDA, registers on ROCm."""
    error: float | None = None
    commands: list[emulator.Command] = field(default_factory=list)

    @property
    def launches(self) -> list[emulator.Command]:
        return [each for each in self.commands if each.kind == "launch"]

    @property
    def sectors(self) -> int:
        return sum(each.sectors for each in self.commands)


def _of_the_suite(model: suite.Model) -> Case:
    model.export()
    return Case(model.mlir, [model.input], np.load(model.expected), suite.ENTRY_POINT)


def _last_of(cases: Callable[[], Cases]) -> Case:
    return [*cases()][-1][1]


# For each, the type that its products take.
MODELS: dict[str, tuple[str, Callable[[], Case]]] = {
    **{name: ("f32", partial(_of_the_suite, model)) for name, model in suite.MODELS.items()},
    "resnet18-f16": ("f16", partial(_last_of, quantized.GROUPS["resnet18-f16"])),
    "resnet18-int8": ("i8", partial(_last_of, quantized.GROUPS["resnet18"])),
    "minilm-f16": ("f16", partial(_last_of, quantized.minilm_in_halves)),
}


def count(case: Case, compile_: Compiler, target: str) -> Counts:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        dumps = [f"--iree-hal-dump-executable-{kind}-to={folder}" for kind in ("intermediates", "binaries")]
        options = Options(target=target, fallback=False, flags=dumps)
        report = compile_(prepared(Source(case.model), folder), folder / "model.vmfb", options)
        counts = Counts(report.dispatch_count, spills_in(folder))
        if target in DEVICES or target == "vulkan":
            program = Program(folder / "model.vmfb")
            function, residents = program.function(case.function), list(map(program.to_device, case.inputs))
            with emulator.recording() as counts.commands:
                result = function.on_device(*residents)[0]
            counts.error = case.error_of("stock" if compile_ is pipeline.compile_stock else "ours", result.to_host())
    return counts


def _unless_stock_fails(case: Case, compile_: Compiler, target: str) -> Counts:
    try:
        return count(case, compile_, target)
    except (FusionError, SystemExit) as error:  # The second is for a wrong result.
        if compile_ is not pipeline.compile_stock:
            raise
        print(f"stock IREE fails: {str(error)[:300]}", file=sys.stderr)
        return Counts(None, None)


def through_opt(source: Source, output: Path, options: Options) -> Report:
    """The graph rewrites, and then stock IREE."""
    optimized = output.with_name("optimized.mlirbc")
    opt.optimize_file(source, optimized, replace(options, flags=["--emit-bytecode"]))
    return pipeline.compile_stock(Source(optimized), output, options)


def without(rule: str, compile_: Compiler) -> Compiler:
    return lambda source, output, options: compile_(source, output, replace(options, disable=[rule]))


def spills_in(folder: Path) -> dict[str, int] | None:
    if assembly := "".join(path.read_text() for path in folder.glob("*.rocmasm")):
        found = re.findall(r"\.symbol: +'?(\S+)\.kd.*?\.vgpr_spill_count: +(\d+)", assembly, re.DOTALL)
    elif (sources := list(folder.glob("*.ptx"))) and shutil.which("ptxas"):
        command = ["ptxas", "-arch=sm_90", "-v", "-o", str(folder / "cubin")]
        log = "".join(
            subprocess.run([*command, each], capture_output=True, text=True, check=True).stderr for each in sources
        )
        found = re.findall(r"Function properties for (\S+)\n.*?(\d+) bytes spill stores", log)
    else:
        return None
    return {kernel: int(amount) for kernel, amount in found}


def columns(counts: Counts, device: Device | None, element: str) -> dict[str, str]:
    found = {"dispatches": str(counts.dispatches)}
    if counts.commands and device:
        times = [device.microseconds(each, element) for each in counts.launches]
        in_use = sum(time * device.share_in_use(each) for time, each in zip(times, counts.launches, strict=True))
        in_matrices = sum(each.matrix_multiply_adds for each in counts.launches)
        in_lanes = sum(each.multiply_adds for each in counts.launches)
        workgroups = [each.workgroups for each in counts.launches]
        found = {
            "launches": str(len(counts.launches)),
            "fills and copies": str(len(counts.commands) - len(counts.launches)),
            "million sectors": f"{counts.sectors / 1e6:.1f}",
            "median workgroups": str(median_low(workgroups)),
            "thousand bank conflicts": f"{sum(each.bank_conflicts for each in counts.launches) / 1e3:.0f}",
            "in matrix instructions": f"{in_matrices / (in_matrices + in_lanes):.0%}",
            "roofline us": f"{sum(times):.0f}",
            "device in use": f"{in_use / sum(times):.0%}",
        }
    if counts.spills is not None:
        spilling = [kernel for kernel, amount in counts.spills.items() if amount]
        irees = sum("_dispatch_" in kernel for kernel in spilling)
        found |= {"our kernels that spill": str(len(spilling) - irees), "IREE's that spill": str(irees)}
    return found | ({} if counts.error is None else {"error": f"{counts.error:.2g}"})


def show_launches(name: str, counts: Counts, device: Device, element: str) -> None:
    header = [name, "workgroups", "threads", "sectors", "bank conflicts", "roofline us", "device in use", "launches"]
    rows = [
        [*astuple(each)[1:6], f"{device.microseconds(each, element):.1f}", f"{device.share_in_use(each):.0%}", times]
        for each, times in Counter(counts.launches).items()
    ]
    print_table(header, [list(map(str, row)) for row in rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default the suite; one of {', '.join(MODELS)}")
    parser.add_argument("--target", default="cuda:sm_80")
    parser.add_argument("--launches", action="store_true", help="also list each of our launches")
    parser.add_argument("--no-stock", action="store_true")
    parser.add_argument(
        "--opt", action="store_true", help="ours is `opt` and then stock IREE, with none of our kernels"
    )
    parser.add_argument("--without", metavar="RULE", action="append", default=[], help="also ours less this rule")
    arguments = parser.parse_args()
    if device := DEVICES.get(arguments.target):
        emulator.install(architectures.driver_of(arguments.target.partition(":")[0]))
    ours = through_opt if arguments.opt else fallback.compile_model
    compilers = {"ours": ours, **{f"without {rule}": without(rule, ours) for rule in arguments.without}}
    compilers |= {} if arguments.no_stock else {"stock": pipeline.compile_stock}
    rows = []
    for name in arguments.names or [model.name for model in suite.SUITE]:
        element, case = MODELS[name]
        counts = [_unless_stock_fails(case(), each, arguments.target) for each in compilers.values()]
        if arguments.launches and device:
            show_launches(name, counts[0], device, element)
        cells = [columns(each, device, element) for each in counts]
        rows.append([name, *(" / ".join(each.get(column, "fails") for each in cells) for column in cells[0])])
        print(" | ".join(rows[-1]), file=sys.stderr)
    print_table([" / ".join(compilers), *cells[0]], rows)


if __name__ == "__main__":
    main()
