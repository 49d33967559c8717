"""For GPUs that are elsewhere: `python -m benchmarks.gpu bundle DIR --target=cuda:sm_80`, or `resources`."""

from __future__ import annotations

import argparse
import subprocess
import sys
from pathlib import Path

import iree_fusion_ext as fusion
from benchmarks import kernels, suite
from benchmarks.table import print_table

EXAMPLES = Path(__file__).parent.parent / "examples"
TOO_LARGE = ("50000", "group_norm")
STOCK_FAILS = ("sum_of_normalized",)


def bundle(folder: Path, target: str) -> None:
    """Layers and small models, under 40 MB in all. Run it there with `iree-fusion bench DIR`."""
    layers = [
        each
        for each in (*kernels.reductions(), *kernels.horizontal())
        if not any(word in each[0] for word in (*TOO_LARGE, *STOCK_FAILS))
    ]
    for model in [
        *(kernels.case_of(name, write).model for name, write in layers),
        EXAMPLES / "cnn.mlir",
        EXAMPLES / "mlp.mlir",
    ]:
        subprocess.run(
            [sys.executable, "-m", "iree_fusion_ext", "bench", model, f"--target={target}", f"--export={folder}"],
            check=True,
        )
    print(f"{folder}: {sum(each.stat().st_size for each in folder.iterdir()) / 1e6:.1f} MB")


def resources(models: list[suite.Model], target: str) -> None:
    """Compiles the suite, ours and stock, with no device."""
    rows = []
    for model in models:
        model.export()
        print(f"compiling {model.name}", file=sys.stderr)
        ours, stock = fusion.bench(model.mlir, [model.input], target=target).results
        pairs = [
            (ours.dispatches, stock.dispatches),
            *((ours.resources[key], stock.resources[key]) for key in ours.resources),
        ]
        rows.append([model.name, *(f"{a} / {b}" for a, b in pairs)])
    print_table(["ours / stock", "dispatches", *ours.resources], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["bundle", "resources"])
    parser.add_argument("names", nargs="*", metavar="DIR|MODEL")
    parser.add_argument("--target", required=True)
    arguments = parser.parse_args()
    if arguments.what == "bundle":
        bundle(Path(*arguments.names or ["build/bundle"]), arguments.target)
    else:
        resources([suite.MODELS[name] for name in arguments.names] or suite.SUITE, arguments.target)


if __name__ == "__main__":
    main()
