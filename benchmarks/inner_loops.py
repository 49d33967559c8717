"""Simulates the inner loops of AArch64 kernels with `llvm-mca`: `python -m benchmarks.inner_loops [CORE ...]`.

A figure is a loop's multiply-adds in each cycle. No load misses the cache.
"""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.table import print_table
from iree_fusion_ext.runtime.signature import DTYPES
from tests.programs import Program
from tests.samples.integers import any_bytes, widened
from tests.support import Compiled

CORES = ("neoverse-n1", "neoverse-v1", "neoverse-n2", "neoverse-v2")
_MULTIPLY_ADDS = {"fmla": 4, "bfdot": 8, "sdot": 16, "usdot": 16, "bfmmla": 16, "smmla": 32, "usmmla": 32}
_ITERATIONS = 300
_LOOP = re.compile(r"^(\.LBB\w+):\n((?:(?!\.LBB).*\n)*?)\s(?:b\.\w+|[ct]bn?z\s.*,)\s\1$", re.MULTILINE)


def _operands(p: Program, kind: str, data: tuple[int, ...], weights: tuple[int, ...]) -> list[object]:
    if kind == "i8":
        return [
            widened(p, p.input(array=any_bytes(*data)), "i32"),
            widened(p, p.weight(array=any_bytes(*weights)), "i32"),
        ]
    dtype = DTYPES[kind]
    return [p.input(*data, dtype=dtype), p.weight(*weights, dtype=dtype)]


def matmul(p: Program, kind: str, rows: int, depth: int, columns: int) -> object:
    return p.matmul(*_operands(p, kind, (rows, depth), (depth, columns)))


def convolution(p: Program, kind: str) -> object:
    return p.conv("conv_2d_nhwc_hwcf", *_operands(p, kind, (1, 57, 57, 64), (3, 3, 64, 128)), strides=[2, 2])


LAYERS: dict[str, Callable[[Program], object]] = {
    f"{kind} {name}": partial(layer, kind=kind)
    for kind in ("f32", "i8", "f16", "bf16")
    for name, layer in {
        "matmul 128x1536x384": partial(matmul, rows=128, depth=384, columns=1536),
        "matmul 197x768x3072": partial(matmul, rows=197, depth=3072, columns=768),
        "3x3 convolution, stride 2": convolution,
    }.items()
}


def hottest_loop(write: Callable[[Program], object], core: str) -> list[str]:
    program = Program()
    program.returning(write(program))
    with tempfile.TemporaryDirectory() as name:
        Compiled(program.text, target=f"cpu:{core}", flags=[f"--iree-hal-dump-executable-intermediates-to={name}"])
        assembly = "".join(path.read_text() for path in Path(name).glob("*.s"))
    loops = ([line.strip() for line in match[0].splitlines()] for match in _LOOP.finditer(assembly))
    return [line for line in max(loops, key=lambda lines: len(_products(lines))) if not line.startswith(".loc")]


def _products(lines: list[str]) -> list[str]:
    return [line for line in lines if line.partition("\t")[0] in _MULTIPLY_ADDS]


def _cycles(lines: list[str], core: str, tool: str) -> int:
    command = [tool, "--mtriple=aarch64", f"--mcpu={core}", f"--iterations={_ITERATIONS}", "--json"]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True, check=True)
    return json.loads(done.stdout)["CodeRegions"][0]["SummaryView"]["TotalCycles"]


def rate_of(loop: list[str], core: str, tool: str) -> float:
    work = sum(_MULTIPLY_ADDS[line.split()[0]] for line in _products(loop))
    return work * _ITERATIONS / _cycles(loop, core, tool)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cores", nargs="*", metavar="CORE", default=CORES, help=f"by default {', '.join(CORES)}")
    parser.add_argument("--llvm-mca", default="llvm-mca-19", help="version 19 or later")
    arguments = parser.parse_args()
    rows = [
        [
            name,
            *(f"{rate_of(hottest_loop(write, core), core, arguments.llvm_mca):.1f}" for core in arguments.cores),
        ]
        for name, write in LAYERS.items()
    ]
    print_table(["multiply-adds in a cycle", *arguments.cores], rows)


if __name__ == "__main__":
    main()
