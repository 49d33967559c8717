"""Checks and times a bundle from `benchmarks.gpu`, beside stock IREE and PyTorch: `python -m benchmarks.gpu_run DIR`.

It needs `iree-base-runtime`, `torch` and `transformers`, and neither the compiler nor a network.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from collections.abc import Mapping
from functools import partial
from math import isnan, nan
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import iree.runtime as rt
import numpy as np

from benchmarks.rows import Call, timed
from benchmarks.table import print_table
from iree_fusion_ext.runtime import bundle, devices, timing
from iree_fusion_ext.runtime.compare import differences
from iree_fusion_ext.runtime.program import Program

TOLERANCE = 1e-4
WITH_NUMPY, ON_THE_DEVICE = "with NumPy arrays", "with tensors on the device"
EAGER, GRAPH = "PyTorch", "PyTorch, as a CUDA graph"
Calls = dict[tuple[str, str], Call]
"""By the way of calling and the contender. Each gives its own time."""


def description_of(name: str, folder: Path) -> Path:
    return folder / f"{name}.model.json"


def recipe_for(weights: np.ndarray) -> dict[str, Any]:
    return {
        "shape": weights.shape,
        "dtype": weights.dtype.name,
        "mean": float(weights.mean()),
        "std": float(weights.std()),
    }


def drawn(recipes: Mapping[str, Mapping[str, Any]], archive: Path) -> dict[str, np.ndarray]:
    # Unlike NumPy's newer generators, this one gives the same numbers in every version.
    generator = np.random.RandomState(0)
    arrays = {
        name: generator.normal(each["mean"], each["std"], each["shape"]).astype(each["dtype"])
        for name, each in recipes.items()
    }
    rt.save_archive_file(arrays, archive)
    return arrays


def in_pytorch(described: Mapping[str, Any], x: np.ndarray) -> Calls:
    """The same architecture in true f32. Its weights are fresh, which does not change its time."""
    import torch
    import transformers

    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    kind = getattr(transformers, described["class"])
    with torch.device("cuda"):
        model = kind(kind.config_class.from_dict(described["config"])).float().eval()
    given, resident, graph = torch.tensor(x), torch.tensor(x, device="cuda"), torch.cuda.CUDAGraph()
    model(resident)
    with torch.cuda.graph(graph):
        result = model(resident)[0]

    def replayed() -> np.ndarray:
        resident.copy_(given)
        graph.replay()
        return result.cpu().numpy()

    return {
        (ON_THE_DEVICE, EAGER): timed(lambda: (model(resident), torch.cuda.synchronize())),
        (ON_THE_DEVICE, GRAPH): timed(lambda: (graph.replay(), torch.cuda.synchronize())),
        (WITH_NUMPY, EAGER): timed(lambda: model(given.cuda())[0].cpu().numpy()),
        (WITH_NUMPY, GRAPH): timed(replayed),
    }


def measure(folder: Path, case: bundle.Case, seconds: float, scratch: Path) -> dict[tuple[str, str], float]:
    """Stock IREE's time is NaN if its result is wrong."""
    inputs, expected = bundle.load_arrays(folder, case.inputs), bundle.load_arrays(folder, case.expected)
    calls: Calls = {}
    parameters, failed = [], {}
    if (path := description_of(case.name, folder)).exists():
        described = json.loads(path.read_text())
        drawn(described["weights"], scratch / "weights.irpa")
        calls, parameters = in_pytorch(described, *inputs), [f"model={scratch / 'weights.irpa'}"]
    for each in case.contenders:
        function = Program(folder / each.file, case.device, parameters).function(case.function)
        if wrong := [found for found in differences(function(*inputs), expected, TOLERANCE) if not found.ok]:
            (print if each.name == "stock" else sys.exit)(f"{each.name} is wrong on {case.name}: {wrong[0]}")
            failed |= {(way, each.name): nan for way in (WITH_NUMPY, ON_THE_DEVICE)}
            continue
        calls[ON_THE_DEVICE, each.name] = partial(function.seconds, function.bind(inputs))
        calls[WITH_NUMPY, each.name] = timed(partial(function, *inputs))
    return failed | {key: each.median * 1e3 for key, each in timing.interleaved(calls, seconds).items()}


def _show(way: str, times: Mapping[str, Mapping[tuple[str, str], float]]) -> None:
    names = [name for name in ("ours", "stock", EAGER, GRAPH) if any((way, name) in row for row in times.values())]

    def cell(time: float | None) -> str:
        return "" if time is None else "wrong" if isnan(time) else f"{time:.2f}"

    def ratio(name: str) -> str:
        found = [row[way, "ours"] / row[way, name] for row in times.values() if not isnan(row.get((way, name), nan))]
        return f"{geometric_mean(found):.2f}" if found else ""

    rows = [[model, *(cell(row.get((way, name))) for name in names)] for model, row in times.items()]
    print_table([f"ms, {way}", *names], [*rows, ["ours over it, geometric mean", *map(ratio, names)]])


def main() -> None:
    import torch

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--seconds", type=float, default=1, help="for each contender on each model")
    arguments = parser.parse_intermixed_args()
    cases = [each for each in bundle.read(arguments.folder) if each.name in (arguments.names or [each.name])]
    print(f"IREE on {devices.describe(cases[0].device or 'cpu')}, PyTorch on {torch.cuda.get_device_name()}\n")
    times = {}
    for case in cases:
        with tempfile.TemporaryDirectory() as scratch:
            times[case.name] = measure(arguments.folder, case, arguments.seconds, Path(scratch))
        print(case.name, *(f"{time:.2f}" for time in times[case.name].values()), file=sys.stderr)
    for way in (WITH_NUMPY, ON_THE_DEVICE):
        _show(way, times)


if __name__ == "__main__":
    main()
