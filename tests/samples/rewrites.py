"""The blocks in `examples/rewrites`, each with its rule, its script and its results in NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from iree_fusion_ext.compiler.versions import TRANSFORMS

FOLDER = Path(__file__).parents[2] / "examples" / "rewrites"


@dataclass(frozen=True)
class Block:
    name: str
    script_name: str
    shapes: list[tuple[int, ...]]
    compute: Callable[..., list[np.ndarray]]
    bytes_at: int | None = None

    @property
    def path(self) -> Path:
        return FOLDER / f"{self.name}.mlir"

    @property
    def script(self) -> Path:
        return TRANSFORMS / f"{self.script_name}.mlir"

    @property
    def inputs(self) -> list[np.ndarray]:
        random = np.random.default_rng(0)
        return [
            random.integers(-128, 128, shape, np.int8)
            if number == self.bytes_at
            else random.standard_normal(shape, np.float32)
            for number, shape in enumerate(self.shapes)
        ]

    @property
    def expected(self) -> list[np.ndarray]:
        return [np.float32(result) for result in self.compute(*map(np.float64, self.inputs))]


def _convolution(x, w, bias):
    patches = sliding_window_view(x, (3, 3), axis=(1, 2))
    return [np.maximum(np.einsum("nhwcij,ijcf->nhwf", patches, w, optimize=True) + bias[:, None, None], 0)]


def _gated(a, b, h):
    gate = 1 / (1 + np.exp(-a))
    return [(1 - gate) * np.tanh(b) + gate * h]


BLOCKS = {
    "decompose-broadcasts": Block(
        "conv_bias_relu", "conv_as_gemm", [(4, 34, 34, 16), (3, 3, 16, 128), (4, 128)], _convolution
    ),
    "rewrite-broadcasts": Block(
        "norm_of_broadcast",
        "reductions",
        [(256, 512), (512,)],
        lambda x, scale: [np.linalg.norm(x * np.tanh(scale), axis=1)],
    ),
    "fuse-elementwise": Block("named_chain", "elementwise", [(256, 512)] * 3, _gated),
    "hoist-encodings": Block(
        "quantized_product",
        "encodings",
        [(128, 512), (512, 512), (512,), (512,)],
        lambda x, q, zero, scale: [np.maximum(x @ ((q - zero) * scale), 0)],
        bytes_at=1,
    ),
    "fuse-horizontal": Block(
        "query_key_value", "horizontal", [(128, 256), *[(256, 256)] * 3], lambda x, *weights: [x @ w for w in weights]
    ),
}
