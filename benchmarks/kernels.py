"""Times single layers: `python -m benchmarks.kernels [GROUP ...]`."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from benchmarks import contenders
from benchmarks.contenders import Case, DoesNotCompile, Entrant
from benchmarks.models import O3, TILING
from benchmarks.suite import CACHE
from benchmarks.table import print_table
from iree_fusion_ext.runtime import devices, timing
from iree_fusion_ext.runtime.signature import DTYPES
from tests.programs import Program
from tests.samples.quantized import quantized_matmul
from tests.samples.reductions import NORMS, norm

Rivals = dict[str, Callable[[Case], Entrant]]
Layers = Iterator[tuple[str, Callable[[Program], object]]]


def stock(*flags: str) -> Callable[[Case], Entrant]:
    return lambda case: contenders.stock(case, *flags)


def reductions() -> Layers:
    for name in NORMS:
        for rows, length in ((512, 768), (8, 50_000)):
            yield (
                f"{name} {rows}x{'6x' * (name == 'group_norm')}{length}",
                partial(norm, name=name, rows=rows, length=length),
            )
    yield "conv + row bias + relu", conv_with_row_bias


def conv_with_row_bias(p: Program) -> object:
    conv = p.conv("conv_2d_nhwc_hwcf", p.input(1, 58, 58, 32), p.weight(3, 3, 32, 64))
    return p.relu(p.map("arith.addf", conv, p.weight(56), spec="nhwf,h->nhwf"))


def projections(p: Program, rows: int, depth: int, widths: tuple[int, ...]) -> object:
    x = p.input(rows, depth)
    return [
        p.matmul(x, p.weight(array=np.random.default_rng(n).integers(-3, 4, (depth, width)).astype(np.float32)))
        for n, width in enumerate(widths)
    ]


def horizontal() -> Layers:
    yield "QKV 1 x 576 x (576, 192, 192)", partial(projections, rows=1, depth=576, widths=(576, 192, 192))


def quantized() -> Layers:
    for rows in (1, 64):
        yield f"int8 {rows} x 2048 x 2048", partial(quantized_matmul, rows=rows, depth=2048, width=2048)
        yield (
            f"int4 in groups of 128, {rows} x 2048 x 2048",
            partial(quantized_matmul, rows=rows, depth=2048, width=2048, bits=4, group=128, zero_point=True),
        )


def two_layers(p: Program, rows: int, dtype: type) -> object:
    def weights(*shape: int) -> object:
        return p.weight(array=np.random.default_rng(0).choice([-1, 0, 1], shape, p=[0.01, 0.98, 0.01]).astype(dtype))

    hidden = p.relu(p.matmul(p.input(rows, 768, dtype=dtype), weights(768, 3072)))
    return p.convert("arith.extf", p.matmul(hidden, weights(3072, 768)), "f32")


def halves() -> Layers:
    for name in ("f16", "bf16"):
        for rows in (1, 128):
            yield f"{name} {rows} x 768 x 3072 and back", partial(two_layers, rows=rows, dtype=DTYPES[name])


GROUPS: dict[str, tuple[Callable[[], Layers], Rivals]] = {
    "reductions": (reductions, {"stock": stock(), "stock O3": stock(O3)}),
    "horizontal": (
        horizontal,
        {
            "without the rule": lambda case: contenders.ours(case, "--disable=fuse-horizontal"),
            "stock tiling": stock(TILING),
        },
    ),
    "quantized": (quantized, {"stock tiling": stock(TILING)}),
    "halves": (
        halves,
        {
            "without widen-halves": lambda case: contenders.ours(case, "--disable=widen-halves"),
            "stock tiling": stock(TILING),
        },
    ),
}


def case_of(name: str, write: Callable[[Program], object]) -> Case:
    program = Program()
    results = write(program)
    program.returning(*results if isinstance(results, list) else [results])
    path = CACHE / "layers" / f"{''.join(filter(str.isalnum, name))}.mlir"
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists() or path.read_text() != program.text:
        path.write_text(program.text)
    return Case(path, program.inputs, program.expected[0])


def row(name: str, case: Case, rivals: Rivals) -> list[str]:
    found = {"ours": contenders.ours(case)}
    for rival, enter in rivals.items():
        try:
            found[rival] = enter(case)
        except DoesNotCompile:
            continue
    times = timing.interleaved({each: entrant.call for each, entrant in found.items()}, seconds=0.5, rounds=25)
    ours = times["ours"].median
    others = [
        f"{times[each].median * 1e6:.0f} ({times[each].median / ours:.2f}x)" if each in times else "fails to compile"
        for each in rivals
    ]
    return [
        name,
        f"{ours * 1e6:.0f}",
        *others,
        str(found["ours"].dispatches),
        f"{found['ours'].module_bytes / 1e6:.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(GROUPS))
    devices.use_threads(contenders.THREADS)
    for group in parser.parse_args().groups or GROUPS:
        layers, rivals = GROUPS[group]
        rows = [row(name, case_of(name, write), rivals) for name, write in layers()]
        print_table(["microseconds", "ours", *rivals, "our dispatches", "our module, MB"], rows)


if __name__ == "__main__":
    main()
