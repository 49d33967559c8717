"""Times whole models: `python -m benchmarks.models [NAME ...]`."""

from __future__ import annotations

import argparse
import importlib.util
import sys
from collections.abc import Sequence

import numpy as np

from benchmarks import contenders, limits, suite, table
from benchmarks.contenders import Case, Entrant
from benchmarks.rows import Row
from iree_fusion_ext.runtime import devices, timing

O3 = "--iree-opt-level=O3"
TILING = "--iree-opt-data-tiling"
EARLY_TILING = "--iree-opt-experimental-early-data-tiling"
IM2COL = "--iree-global-opt-use-im2col-for-convs"
CHANNELS_LAST = (
    "--iree-preprocessing-pass-pipeline=builtin.module(util.func(iree-preprocessing-convert-conv-to-channels-last))"
)

# For each model the fastest, or level with it, of three or four combinations on an AMD Zen 3.
FLAGS = {
    "resnet18": [O3, TILING, IM2COL],
    "resnet50": [O3, EARLY_TILING, IM2COL],
    "mobilenetv2": [O3, TILING, CHANNELS_LAST],
    "minilm": [TILING],
    "distilgpt2": [TILING],
    "dinov2": [TILING],
    "smollm2": [EARLY_TILING],
}
ROOM = {
    "peak GFLOP/s": ".0f",
    "share of the peak": ".0%",
    "memory GB/s": ".0f",
    "share of the bandwidth": ".0%",
    "error": ".0e",
}
COMPILING = {
    "compile s": ".1f",
    "stock's, with flags": ".1f",
    "compile s over stock's": ".2f",
    "dispatches": "d",
    "weights MB": ".0f",
    "module MB": ".0f",
    "load ms": ".0f",
}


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
        for name, flags in {"stock": [], "with flags": FLAGS[model.name.partition("-")[0]]}.items():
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


def measure(models: Sequence[suite.Model], seconds: float) -> list[Row]:
    return [_row(model, seconds) for model in models]


def _row(model: suite.Model, seconds: float) -> Row:
    """The machine's limits take their turns beside the contenders, since a shared machine's vary."""
    found, (multiply, products), (stream, streamed) = entrants(model, False), limits.multiplying(), limits.streaming()
    calls = {name: each.call for name, each in found.items()}
    calls |= contenders.openvino_at_its_defaults(model.onnx, [model.input], np.load(model.expected))
    row, ours = Row.timed(model.name, calls | {"multiplying": multiply, "streaming": stream}, seconds), found["ours"]
    peak, bandwidth = products / row.ms["multiplying"], streamed / row.ms["streaming"]
    needed, weights = (0, 0) if model.dynamic_axes else limits.needs_of(model.onnx)
    stock = found["with flags"].compile_seconds if "with flags" in found else None
    row.facts = {
        "peak GFLOP/s": 2 * peak / 1e6,
        "share of the peak": needed / row.ms["ours"] / peak or None,
        "memory GB/s": bandwidth / 1e6,
        "share of the bandwidth": weights / row.ms["ours"] / bandwidth or None,
        "error": ours.error,
        "compile s": ours.compile_seconds,
        "stock's, with flags": stock,
        "compile s over stock's": stock and (ours.compile_seconds or 0) / stock,
        "dispatches": ours.dispatches,
        "weights MB": model.mlir.stat().st_size / 1e6,
        "module MB": (ours.module_bytes or 0) / 1e6,
        "load ms": (ours.load_seconds or 0) * 1e3,
    }
    return row


def show_ablations(models: Sequence[suite.Model], seconds: float) -> None:
    """A rule that never fires on a model has no entry."""
    calls = ({name: each.call for name, each in entrants(model, True).items()} for model in models)
    results = [timing.interleaved(each, seconds) for each in calls]
    rows = [
        [name, *(f"{row[name].median / row['ours'].median:.2f}" if name in row else "" for row in results)]
        for name in sorted({name for row in results for name in row} - {"ours"})
    ]
    table.print_table(["time over ours", *(model.name for model in models)], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"by default the suite; one of {', '.join(suite.MODELS)}"
    )
    parser.add_argument("--beyond", action="store_true", help="the models outside the suite")
    parser.add_argument("--forms", action="store_true", help="with dynamic sizes, parameter archives and int8 weights")
    parser.add_argument("--ablate", action="store_true", help="ours against itself less each rule, and less all")
    parser.add_argument("--seconds", type=float, default=2, help="for each contender on each model")
    arguments = parser.parse_args()
    devices.use_threads(contenders.THREADS)
    group = suite.BEYOND if arguments.beyond else suite.FORMS if arguments.forms else suite.SUITE
    models = [suite.MODELS[name] for name in arguments.names] or group
    if arguments.ablate:
        return show_ablations(models, arguments.seconds)
    rows = measure(models, arguments.seconds)
    print(table.of_times(rows), table.of_facts(rows, ROOM), table.of_facts(rows, COMPILING), sep="\n")


if __name__ == "__main__":
    main()
