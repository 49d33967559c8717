"""How `opt` and `compile` grow with their input: `python -m benchmarks.scale`."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from resource import struct_rusage

from benchmarks import suite
from benchmarks.table import print_table
from iree_fusion_ext.compiler import targets
from iree_fusion_ext.ir.bindings import find_tool
from tests.programs import Program

OURS = [sys.executable, "-m", "iree_fusion_ext"]


def chain(p: Program, ops: int) -> list:
    x = y = p.input(8, 16)
    for number in range(ops):
        y = p.map("arith.addf" if number % 2 else "arith.maximumf", y, x)
    return [y]


def diamonds(p: Program, ops: int) -> list:
    x = y = p.input(8, 16)
    for _ in range(ops // 3):
        y = p.map("arith.subf", p.map("arith.maximumf", y, x), p.map("arith.addf", y, x))
    return [y]


def siblings(p: Program, ops: int) -> list:
    x = p.input(1, 8)
    return [p.matmul(x, p.weight(8, 8)) for _ in range(ops)]


def usage(*command: str | Path) -> struct_rusage:
    """Of the command and its children."""
    _, status, used = os.wait4(subprocess.Popen(command).pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    return used


def opt_seconds(write: Callable[[Program, int], list], ops: int, folder: Path) -> float:
    program = Program()
    program.returning(*write(program, ops))
    (folder / "model.mlir").write_text(program.text)
    used = usage(*OURS, "opt", folder / "model.mlir", "-o", folder / "out.mlir")
    return used.ru_utime + used.ru_stime


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), []
        for write in (chain, diamonds, siblings):
            few, many = (opt_seconds(write, ops, folder) for ops in (1_000, 10_000))
            rows.append([write.__name__, f"{few:.1f}", f"{many:.1f}", f"{many / few:.1f}"])
        print_table(["CPU seconds in `opt`", "1,000 ops", "10,000 ops", "ratio"], rows)

        model = suite.MODELS["smollm2"]
        # A child's peak memory starts at its parent's, so the export must not run in this process.
        usage(sys.executable, "-c", f"from benchmarks import suite; suite.MODELS[{model.name!r}].export()")
        ours, stock = (
            usage(*command, model.mlir, "-o", folder / "out.vmfb").ru_maxrss / 1024
            for command in (
                [*OURS, "compile", "--no-cache"],
                [find_tool("iree-compile"), *targets.resolve("cpu").flags],
            )
        )
        row = [f"{model.mlir.stat().st_size / 2**20:.0f}", f"{ours:.0f}", f"{stock:.0f}", f"{ours / stock:.2f}"]
        print_table(["weights, MB", "our peak memory", "stock's", "ratio"], [row])


if __name__ == "__main__":
    main()
