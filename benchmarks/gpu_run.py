"""Checks and times a bundle from `benchmarks.gpu`, beside stock IREE and PyTorch: `python -m benchmarks.gpu_run DIR`.

It needs `iree-base-runtime`, `torch` and `transformers`, and neither the compiler nor a network.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import iree.runtime as rt
import numpy as np

from benchmarks.table import print_table
from iree_fusion_ext.runtime import bundle, devices, timing
from iree_fusion_ext.runtime.compare import differences
from iree_fusion_ext.runtime.program import Program

TOLERANCE = 1e-4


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


def eager(described: Mapping[str, Any], x: np.ndarray) -> Callable[[], float]:
    """The same architecture in true f32. Its weights are fresh, which does not change its time."""
    import torch
    import transformers

    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    kind, device = getattr(transformers, described["class"]), "cuda" if torch.cuda.is_available() else "cpu"
    model = kind(kind.config_class.from_dict(described["config"])).to(device, torch.float32).eval()
    resident = torch.tensor(x, device=device)

    def call() -> float:
        start = time.perf_counter()
        with torch.inference_mode():
            model(resident)
        torch.get_device_module(device).synchronize()
        return time.perf_counter() - start

    return call


def measure(folder: Path, case: bundle.Case, seconds: float, scratch: Path) -> dict[str, float]:
    inputs, expected = bundle.load_arrays(folder, case.inputs), bundle.load_arrays(folder, case.expected)
    calls, parameters = {}, []
    if (path := description_of(case.name, folder)).exists():
        described = json.loads(path.read_text())
        drawn(described["weights"], scratch / "weights.irpa")
        calls["PyTorch"], parameters = eager(described, *inputs), [f"model={scratch / 'weights.irpa'}"]
    for each in case.contenders:
        function = Program(folder / each.file, case.device, parameters).function(case.function)
        if wrong := [found for found in differences(function(*inputs), expected, TOLERANCE) if not found.ok]:
            sys.exit(f"{each.name} is wrong on {case.name}: {wrong[0]}")
        calls[each.name] = partial(function.seconds, function.bind(inputs))
    return {name: each.median * 1e3 for name, each in timing.interleaved(calls, seconds).items()}


def main() -> None:
    import torch

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--seconds", type=float, default=1, help="for each contender on each model")
    arguments = parser.parse_intermixed_args()
    cases = [each for each in bundle.read(arguments.folder) if each.name in (arguments.names or [each.name])]
    print(f"IREE on {devices.describe(cases[0].device or 'cpu')}")
    print(f"PyTorch on {torch.cuda.get_device_name() if torch.cuda.is_available() else 'the CPU'}\n")
    times = {}
    for case in cases:
        with tempfile.TemporaryDirectory() as scratch:
            times[case.name] = measure(arguments.folder, case, arguments.seconds, Path(scratch))
        print(case.name, times[case.name], file=sys.stderr)
    columns = [name for name in ("ours", "stock", "PyTorch") if any(name in row for row in times.values())]
    rows = [[model, *(f"{row[name]:.3f}" if name in row else "" for name in columns)] for model, row in times.items()]
    ratios = [geometric_mean(row[name] / row["ours"] for row in times.values() if name in row) for name in columns]
    print_table(["ms", *columns], [*rows, ["over ours, geometric mean", *(f"{ratio:.2f}" for ratio in ratios)]])


if __name__ == "__main__":
    main()
