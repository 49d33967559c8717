"""Times whole models: `python -m benchmarks.models [NAME ...]`."""

from __future__ import annotations

import argparse
import importlib.util
import json
import sys
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks import contenders, suite
from benchmarks.contenders import Case, Entrant
from benchmarks.table import print_table
from iree_fusion_ext.runtime import devices, timing

O3 = "--iree-opt-level=O3"
TILING = "--iree-opt-data-tiling"
EARLY_TILING = "--iree-opt-experimental-early-data-tiling"
IM2COL = "--iree-global-opt-use-im2col-for-convs"
CHANNELS_LAST = (
    "--iree-preprocessing-pass-pipeline=builtin.module(util.func(iree-preprocessing-convert-conv-to-channels-last))"
)

# The fastest combination of the flags above that was found for each model.
BEST_FLAGS = {
    "resnet18": [CHANNELS_LAST],
    "resnet50": [O3, EARLY_TILING, IM2COL],
    "mobilenetv2": [O3, TILING, CHANNELS_LAST],
    "minilm": [TILING],
    "distilgpt2": [TILING],
    "dinov2": [TILING],
    "smollm2": [EARLY_TILING],
}
PEERS = ("ONNX Runtime", "OpenVINO")


def entrants(model: suite.Model, ablate: bool) -> dict[str, Entrant]:
    model.export()
    parameters = [f"model={model.archive}"] if model.archived else []
    case = Case(model.mlir, [model.input], np.load(model.expected), suite.ENTRY_POINT, parameters)
    found = {"ours": contenders.ours(case)}
    if ablate:
        for rule in sorted(found["ours"].rules):
            found[f"without {rule}"] = contenders.ours(case, f"--disable={rule}")
        # A second load of the same module shows how much of a ratio is noise.
        return found | {"ours again": contenders.ours(case), "without any": contenders.ours(case, "--rules=none")}
    if model not in suite.BEYOND:
        for name, flags in {"stock": [], "best flags": BEST_FLAGS[model.name.partition("-")[0]]}.items():
            try:
                found[name] = contenders.stock(case, *flags)
            except contenders.DoesNotCompile as error:
                if model not in suite.FORMS:
                    raise
                print(f"{name} is left out, as it does not compile {model.name}: {error}", file=sys.stderr)
    found["ONNX Runtime"] = contenders.onnx_runtime(case, model.onnx)
    if importlib.util.find_spec("openvino") is None:
        print("OpenVINO is left out: pip install --no-deps openvino", file=sys.stderr)
    else:
        found["OpenVINO"] = contenders.openvino(case, model.onnx)
    return found


def measure(model: suite.Model, ablate: bool, seconds: float) -> dict[str, dict]:
    found = entrants(model, ablate)
    timings = timing.interleaved({name: each.call for name, each in found.items()}, seconds, pause=0 if ablate else 0.1)
    return {
        name: {
            "ms": timings[name].median * 1e3,
            "spread": timings[name].spread,
            "error": each.error,
            "compile_seconds": each.compile_seconds,
            "dispatches": each.dispatches,
        }
        for name, each in found.items()
    }


def show(results: dict[str, dict[str, dict]]) -> None:
    columns = list(dict.fromkeys(name for row in sorted(results.values(), key=len, reverse=True) for name in row))
    times = {model: {name: each["ms"] for name, each in row.items()} for model, row in results.items()}
    rows = [[model, *(f"{row[name]:.1f}" if name in row else "" for name in columns)] for model, row in times.items()]
    ratios = [geometric_mean(row[name] / row["ours"] for row in times.values() if name in row) for name in columns]
    rows.append(["over ours, geometric mean", *(f"{ratio:.2f}" for ratio in ratios)])
    header = ["ms", *columns]
    if PEERS[0] in columns:
        behind = [row["ours"] / min(row[peer] for peer in PEERS if peer in row) for row in times.values()]
        header.append("ours over the faster peer")
        rows = [[*row, f"{ratio:.2f}"] for row, ratio in zip(rows, [*behind, geometric_mean(behind)], strict=True)]
    print_table(header, rows)

    def pair(row: dict[str, dict], key: str) -> str:
        return " / ".join(f"{row[name][key]:.0f}" for name in ("ours", "best flags") if name in row)

    print_table(
        ["model", "our error", "our spread", "dispatches, ours / best flags", "compile seconds, ours / best flags"],
        [
            [
                model,
                f"{row['ours']['error']:.0e}",
                f"{row['ours']['spread']:.0%}",
                pair(row, "dispatches"),
                pair(row, "compile_seconds"),
            ]
            for model, row in results.items()
        ],
    )


def show_ablations(results: dict[str, dict[str, dict]]) -> None:
    """A rule that never fires on a model has no entry."""
    names = sorted({name for row in results.values() for name in row} - {"ours"})
    rows = [
        [name, *(f"{row[name]['ms'] / row['ours']['ms']:.2f}" if name in row else "" for row in results.values())]
        for name in names
    ]
    print_table(["time over ours", *results], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"by default the suite; one of {', '.join(suite.MODELS)}"
    )
    parser.add_argument("--beyond", action="store_true", help="the models outside the suite")
    parser.add_argument("--forms", action="store_true", help="with dynamic sizes, parameter archives and int8 weights")
    parser.add_argument("--ablate", action="store_true", help="ours against itself less each rule, and less all")
    parser.add_argument("--seconds", type=float, default=2, help="for each contender on each model")
    parser.add_argument("--json", type=Path)
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    devices.use_threads(contenders.THREADS)
    group = suite.BEYOND if arguments.beyond else suite.FORMS if arguments.forms else suite.SUITE
    models = [suite.MODELS[name] for name in arguments.names] or group
    results = {model.name: measure(model, arguments.ablate, arguments.seconds) for model in models}
    (show_ablations if arguments.ablate else show)(results)
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=2))
    if arguments.plot:
        from benchmarks.plot import plot

        plot(results, arguments.plot)


if __name__ == "__main__":
    main()
