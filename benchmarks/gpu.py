"""Builds a bundle for a GPU that is elsewhere: `python -m benchmarks.gpu DIR [NAME ...] --target=cuda:sm_80`.

`benchmarks.gpu_run` times it there. Large weights are parameters, which it draws again from seeds.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

from benchmarks import contenders, gpu_run, kernels, suite
from iree_fusion_ext.compiler.options import Options
from iree_fusion_ext.compiler.source import Source
from iree_fusion_ext.runtime.invocation import Invocation
from iree_fusion_ext.workflows import bench

TOO_LARGE = ("50000", "group_norm")
STOCK_FAILS = ("sum_of_normalized",)
MIN_PARAMETER_ELEMENTS = 2**14


def add_layers(folder: Path, target: str) -> None:
    for name, write in (*kernels.reductions(), *kernels.horizontal()):
        if not any(word in name for word in (*TOO_LARGE, *STOCK_FAILS)):
            model = kernels.case_of(name, write).model
            command = [sys.executable, "-m", "iree_fusion_ext", "bench", model, f"--target={target}"]
            subprocess.run([*command, f"--export={folder}"], check=True)


def add_model(model: suite.Model, folder: Path, target: str, scratch: Path) -> None:
    model.export()
    graph = onnx.load(model.onnx)
    large = [each for each in graph.graph.initializer if np.prod(each.dims) >= MIN_PARAMETER_ELEMENTS]
    recipes = {each.name: gpu_run.recipe_for(onnx.numpy_helper.to_array(each)) for each in large}
    for tensor, array in zip(large, gpu_run.drawn(recipes, scratch / "weights.irpa").values(), strict=True):
        tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    onnx.save(graph, scratch / "model.onnx")
    importer = [sys.executable, "-m", "iree.compiler.tools.import_onnx", "--externalize-params", "--no-save-params"]
    threshold = f"--num-elements-threshold={MIN_PARAMETER_ELEMENTS}"
    subprocess.run([*importer, threshold, scratch / "model.onnx", "-o", scratch / "model.mlir"], check=True)

    expected = contenders.onnx_runtime_result(scratch / "model.onnx", [model.input])
    call = Invocation(suite.ENTRY_POINT, [model.input], [expected], parameters=[f"model={scratch / 'weights.irpa'}"])
    bench.export(Source(scratch / "model.mlir"), model.name, Options(target=target), call, [], folder, scratch)
    torch_model = model.load()
    described = {"weights": recipes, "class": type(torch_model).__name__, "config": torch_model.config.to_dict()}
    gpu_run.description_of(model.name, folder).write_text(json.dumps(described))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help="models, by default the suite; or `layers`")
    parser.add_argument("--target", required=True)
    arguments = parser.parse_intermixed_args()
    for name in arguments.names or [model.name for model in suite.SUITE]:
        print(f"adding {name}", file=sys.stderr)
        if name == "layers":
            add_layers(arguments.folder, arguments.target)
            continue
        with tempfile.TemporaryDirectory() as scratch:
            add_model(suite.MODELS[name], arguments.folder, arguments.target, Path(scratch))
    print(f"{arguments.folder}: {sum(each.stat().st_size for each in arguments.folder.iterdir()) / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
