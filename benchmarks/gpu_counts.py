"""What can be known without a GPU: `python -m benchmarks.gpu_counts [NAME ...] --target=cuda:sm_80`.

Every module that can be run, on the emulator or on a Vulkan device, is compared with PyTorch. None of this is a speed.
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
from pathlib import Path
from statistics import median_low

import numpy as np

from benchmarks import suite
from benchmarks.contenders import Case
from benchmarks.table import print_table
from iree_fusion_ext.compiler import fallback, opt, pipeline
from iree_fusion_ext.compiler.options import Options
from iree_fusion_ext.compiler.report import Report
from iree_fusion_ext.compiler.source import Source
from iree_fusion_ext.runtime import devices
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


def count(model: suite.Model, compile_: Compiler, target: str) -> Counts:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        dumps = [f"--iree-hal-dump-executable-{kind}-to={folder}" for kind in ("intermediates", "binaries")]
        options = Options(target=target, fallback=False, flags=dumps)
        report = compile_(Source(model.mlir), folder / "model.vmfb", options)
        counts = Counts(report.dispatch_count, spills_in(folder))
        if devices.devices_of(options.resolved_target.device) and not target.startswith("vulkan:"):
            program = Program(folder / "model.vmfb")
            function, resident = program.function(suite.ENTRY_POINT), program.to_device(model.input)
            with emulator.recording() as counts.commands:
                [result] = function.on_device(resident)
            counts.error = Case(model.mlir, [model.input], np.load(model.expected)).error_of(target, result.to_host())
    return counts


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


def columns(counts: Counts) -> dict[str, str]:
    found = {"dispatches": str(counts.dispatches)}
    if counts.commands:
        workgroups = [each.workgroups for each in counts.launches]
        found = {
            "launches": str(len(counts.launches)),
            "fills and copies": str(len(counts.commands) - len(counts.launches)),
            "million sectors": f"{counts.sectors / 1e6:.1f}",
            "median workgroups": str(median_low(workgroups)),
            "thousand bank conflicts": f"{sum(each.bank_conflicts for each in counts.launches) / 1e3:.0f}",
        }
    if counts.spills is not None:
        spilling = [kernel for kernel, amount in counts.spills.items() if amount]
        irees = sum("_dispatch_" in kernel for kernel in spilling)
        found |= {"our kernels that spill": str(len(spilling) - irees), "IREE's that spill": str(irees)}
    return found | ({} if counts.error is None else {"error": f"{counts.error:.0e}"})


def show_launches(model: suite.Model, counts: Counts) -> None:
    same = Counter(astuple(each)[1:] for each in counts.launches)
    header = [model.name, "workgroups", "threads", "sectors", "bank conflicts", "launches"]
    print_table(header, [list(map(str, [*launch, times])) for launch, times in same.items()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"by default the suite; one of {', '.join(suite.MODELS)}"
    )
    parser.add_argument("--target", default="cuda:sm_80")
    parser.add_argument("--launches", action="store_true", help="also list each of our launches")
    parser.add_argument("--no-stock", action="store_true")
    parser.add_argument(
        "--opt", action="store_true", help="ours is `opt` and then stock IREE, with none of our kernels"
    )
    parser.add_argument("--without", metavar="RULE", action="append", default=[], help="also ours less this rule")
    arguments = parser.parse_args()
    if arguments.target.startswith("cuda"):
        emulator.install("cuda")
    ours = through_opt if arguments.opt else fallback.compile_model
    compilers = {"ours": ours, **{f"without {rule}": without(rule, ours) for rule in arguments.without}}
    compilers |= {} if arguments.no_stock else {"stock": pipeline.compile_stock}
    rows = []
    for model in [suite.MODELS[name] for name in arguments.names] or suite.SUITE:
        model.export()
        counts = [count(model, each, arguments.target) for each in compilers.values()]
        if arguments.launches:
            show_launches(model, counts[0])
        cells = list(map(columns, counts))
        rows.append([model.name, *(" / ".join(each[name] for each in cells) for name in cells[0])])
        print(" | ".join(rows[-1]), file=sys.stderr)
    print_table([" / ".join(compilers), *cells[0]], rows)


if __name__ == "__main__":
    main()
