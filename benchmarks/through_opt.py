"""What the graph rewrites are worth without our kernels: `python -m benchmarks.through_opt [NAME ...]`.

Stock IREE with data tiling compiles each: the model as it is, after `opt`, and after `opt` less a rule.
"""

from __future__ import annotations

import argparse

import numpy as np

from benchmarks import contenders, suite
from benchmarks.contenders import Case
from benchmarks.models import TILING
from benchmarks.table import print_table
from iree_fusion_ext.runtime import devices, timing


def measure(model: suite.Model, ablate: bool, seconds: float) -> dict[str, str]:
    model.export()
    case = Case(model.mlir, [model.input], np.load(model.expected), suite.ENTRY_POINT)
    found = {"without opt": contenders.stock(case, TILING), "opt": contenders.optimized(case, [], TILING)}
    failed = {}
    for rule in sorted(found["opt"].rules) if ablate else ():
        try:
            found[f"opt without {rule}"] = contenders.optimized(case, [f"--disable={rule}"], TILING)
        except contenders.DoesNotCompile:
            failed[f"opt without {rule}"] = "does not compile"
    timings = timing.interleaved({name: each.call for name, each in found.items()}, seconds)
    base = timings["without opt"].median
    cells = {name: f"{timings[name].median / base:.2f} ({each.dispatches})" for name, each in found.items()}
    return {"ms without opt": f"{base * 1e3:.0f}", **cells, **failed, "spread of opt": f"{timings['opt'].spread:.0%}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default the suite")
    parser.add_argument("--ablate", action="store_true", help="also without each rule that fires")
    parser.add_argument("--seconds", type=float, default=3, help="for each contender on each model")
    arguments = parser.parse_args()
    devices.use_threads(contenders.THREADS)
    models = [suite.MODELS[name] for name in arguments.names] or suite.SUITE
    results = {model.name: measure(model, arguments.ablate, arguments.seconds) for model in models}
    names = dict.fromkeys(name for cells in sorted(results.values(), key=len, reverse=True) for name in cells)
    rows = [[name, *(cells.get(name, "") for cells in results.values())] for name in names]
    print_table(["relative time (dispatches)", *results], rows)


if __name__ == "__main__":
    main()
