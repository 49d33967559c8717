"""Times quantized models from their `.onnx` files: `python -m benchmarks.quantized [NAME ...]`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks import contenders, suite
from benchmarks.contenders import Case
from benchmarks.table import print_table
from iree_fusion_ext.runtime import devices

MAX_ERROR_OVER_ONNX_RUNTIMES = 1.5
Cases = Iterator[tuple[str, Path, Path, list[np.ndarray]]]
"""A name, the f32 model, the quantized one, and inputs."""


@dataclass(frozen=True)
class RoundedCase(Case):
    """`expected` is the f32 model's result. An error is the distance from it, over that of ONNX Runtime's result."""

    distance: float = 0

    def error_of(self, name: str, result: np.ndarray) -> float:
        error = float(np.linalg.norm(result - self.expected)) / self.distance
        if name == "ours" and not error <= MAX_ERROR_OVER_ONNX_RUNTIMES:
            sys.exit(f"{name} is {error:.2f} times as far from the f32 model as ONNX Runtime on {self.model}")
        return error


def minilm() -> Cases:
    import huggingface_hub

    download = partial(
        huggingface_hub.hf_hub_download, "Xenova/all-MiniLM-L6-v2", local_dir=suite.CACHE / "all-MiniLM-L6-v2"
    )
    original, quantized = (Path(download(f"onnx/{name}.onnx")) for name in ("model", "model_quantized"))
    for batch, length in [(1, 9), (8, 22), (1, 128)]:
        ids = suite.tokens(length, batch)
        yield f"all-MiniLM-L6-v2 {batch}x{length}", original, quantized, [ids, np.ones_like(ids), np.zeros_like(ids)]


def _static(name: str, *, per_channel: bool = True, signed: bool = False) -> Cases:
    import onnx
    from onnxruntime import quantization

    model = suite.MODELS[name]
    model.export()
    label = f"{name} {'s8' if signed else 'u8'}, per {'channel' if per_channel else 'tensor'}"
    path = model.onnx.with_name(f"qdq-{int(signed)}{int(per_channel)}.onnx")
    if not path.exists():
        graph = onnx.load(model.onnx)
        del graph.graph.value_info[:]  # The exporter's disagree with those that the quantizer infers.
        samples = iter([{graph.graph.input[0].name: model.input}])
        reader = type("Reader", (), {"get_next": lambda _: next(samples, None)})()
        activations = quantization.QuantType.QInt8 if signed else quantization.QuantType.QUInt8
        quantization.quantize_static(graph, path, reader, per_channel=per_channel, activation_type=activations)
    yield label, model.onnx, path, [model.input]


def _halves(name: str) -> Cases:
    import onnx
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = suite.MODELS[name]
    model.export()
    if not (path := model.onnx.with_name("f16.onnx")).exists():
        converted = OnnxModel(onnx.load(model.onnx))
        converted.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
        converted.save_model_to_file(str(path))
    yield f"{name} f16", model.onnx, path, [model.input]


GROUPS: dict[str, Callable[[], Cases]] = {
    "minilm": minilm,
    "resnet18": partial(_static, "resnet18"),
    "resnet18-f16": partial(_halves, "resnet18"),
    "resnet50": partial(_static, "resnet50", per_channel=False, signed=True),
    "mobilenetv2": partial(_static, "mobilenetv2"),
}


def measure(name: str, original: Path, path: Path, inputs: list[np.ndarray], seconds: float) -> tuple[list[str], float]:
    exact, rounded = (contenders.onnx_runtime_result(each, inputs) for each in (original, path))
    case = RoundedCase(path, inputs, exact, distance=float(np.linalg.norm(rounded - exact)))
    ours, cells, ratio = contenders.beside_the_peers(case, seconds)
    size = (ours.module_bytes or 0) / path.stat().st_size
    return [name, *cells, f"{ours.error:.2f}", f"{size:.2f}"], ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all of {', '.join(GROUPS)}")
    parser.add_argument("--seconds", type=float, default=1.5, help="for each contender in each case")
    arguments = parser.parse_args()
    devices.use_threads(contenders.THREADS)
    results = [measure(*case, arguments.seconds) for name in arguments.names or GROUPS for case in GROUPS[name]()]
    mean = ["geometric mean", "", "", "", f"{geometric_mean(ratio for _, ratio in results):.2f}", "", "", ""]
    header = ["ms", "ours", "ONNX Runtime", "OpenVINO", "ours over the faster peer", "our spread", "error", "size"]
    print_table(header, [*(row for row, _ in results), mean])


if __name__ == "__main__":
    main()
