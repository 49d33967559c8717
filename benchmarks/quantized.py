"""Times quantized models from their `.onnx` files: `python -m benchmarks.quantized [NAME ...]`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import iree_fusion_ext as fusion
from benchmarks import contenders, peers, suite
from benchmarks.contenders import Case
from benchmarks.peers import Cases

MAX_ERROR_OVER_THE_PEERS = 1.5


@dataclass(frozen=True)
class RoundedCase(Case):
    """`expected` is the f32 model's result. An error is the distance from it, over that of the peer's result."""

    distance: float = 0

    @staticmethod
    def beside(original: Path, path: Path, inputs: list[np.ndarray], **options) -> RoundedCase:
        exact, rounded = (contenders.onnx_runtime_result(each, inputs) for each in (original, path))
        return RoundedCase(path, inputs, exact, distance=float(np.linalg.norm(rounded - exact)), **options)

    def error_of(self, name: str, result: np.ndarray) -> float:
        error = float(np.linalg.norm(result - self.expected)) / self.distance
        if name == "ours" and not error <= MAX_ERROR_OVER_THE_PEERS:
            sys.exit(f"{name} is {error:.2f} times as far from the f32 model as the peer on {self.model}")
        return error


def sentences() -> Iterator[tuple[str, list[np.ndarray]]]:
    """Inputs for MiniLM, each with its size."""
    for batch, length in [(1, 9), (8, 22), (1, 128)]:
        ids = suite.tokens(length, batch)
        yield f"{batch}x{length}", [ids, np.ones_like(ids), np.zeros_like(ids)]


def minilm() -> Cases:
    original, quantized = (
        suite.from_hub("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx") for name in ("model", "model_quantized")
    )
    for size, inputs in sentences():
        yield f"all-MiniLM-L6-v2 {size}", RoundedCase.beside(original, quantized, inputs)


def in_four_bits(original: Path, accuracy_level: int | None = None) -> Path:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    if not (path := original.with_name(f"int4-{accuracy_level}.onnx")).exists():
        quantizer = MatMulNBitsQuantizer(str(original), accuracy_level=accuracy_level)
        quantizer.process()
        quantizer.model.save_model_to_file(str(path))
    return path


def minilm_in_four_bits() -> Cases:
    """The distance is from the same weights without the rounding of the data, which is the harder test."""
    original = suite.from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    exact, rounding = in_four_bits(original), in_four_bits(original, 4)
    for size, inputs in sentences():
        yield f"MiniLM int4 {size}", RoundedCase.beside(exact, rounding, inputs, rounding="bytes")


def minilm_in_halves() -> Cases:
    """The distance is that of our CPU module. ONNX Runtime keeps most of this model's values in f32."""
    original, ids = suite.from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), suite.tokens(128)
    inputs, path = [ids, np.ones_like(ids), np.zeros_like(ids)], _in_halves(original)
    exact, [rounded] = (
        contenders.onnx_runtime_result(original, inputs),
        fusion.load(contenders.our_module(path)[0])(*inputs),
    )
    yield "all-MiniLM-L6-v2 f16", RoundedCase(path, inputs, exact, distance=float(np.linalg.norm(rounded - exact)))


def calibrating_on(feed: dict[str, np.ndarray]) -> SimpleNamespace:
    return SimpleNamespace(get_next=partial(next, iter([feed]), None))


def statically_quantized(
    name: str, *, per_channel: bool = True, signed: bool = False, as_operators: bool = False
) -> Cases:
    import onnx
    from onnxruntime import quantization

    model = suite.MODELS[name]
    model.export()
    form = quantization.QuantFormat.QOperator if as_operators else quantization.QuantFormat.QDQ
    label = (
        f"{name} {'QOperator ' * as_operators}{'s8' if signed else 'u8'}, per {'channel' if per_channel else 'tensor'}"
    )
    path = model.onnx.with_name(f"{form.name}-{int(signed)}{int(per_channel)}.onnx")
    if not path.exists():
        graph = onnx.load(model.onnx)
        del graph.graph.value_info[:]  # The exporter's disagree with those that the quantizer infers.
        reader = calibrating_on({graph.graph.input[0].name: model.input})
        activations = quantization.QuantType.QInt8 if signed else quantization.QuantType.QUInt8
        quantization.quantize_static(graph, path, reader, form, per_channel=per_channel, activation_type=activations)
    yield label, RoundedCase.beside(model.onnx, path, [model.input])


def _in_halves(original: Path) -> Path:
    import onnx
    from onnxruntime.transformers.onnx_model import OnnxModel

    if not (path := original.with_name("f16.onnx")).exists():
        converted = OnnxModel(onnx.load(original))
        converted.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
        converted.save_model_to_file(str(path))
    return path


def _halves(name: str) -> Cases:
    model = suite.MODELS[name]
    model.export()
    yield f"{name} f16", RoundedCase.beside(model.onnx, _in_halves(model.onnx), [model.input])


GROUPS: dict[str, Callable[[], Cases]] = {
    "minilm": minilm,
    "minilm-int4": minilm_in_four_bits,
    "resnet18": partial(statically_quantized, "resnet18"),
    "resnet18-f16": partial(_halves, "resnet18"),
    "resnet50": partial(statically_quantized, "resnet50", per_channel=False, signed=True),
    "mobilenetv2": partial(statically_quantized, "mobilenetv2"),
}
FORMATS = {"error": ".2f", "module MB": ".0f"}

if __name__ == "__main__":
    peers.main(__doc__, GROUPS, FORMATS)
