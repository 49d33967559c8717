"""Layers and short chains of them, drawn at random as ONNX models, with the sizes that real networks have."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from random import Random

import numpy as np
import onnx
from onnx import helper, numpy_helper

_CHANNELS = (1, 3, 8, 16, 24, 32, 48, 64, 96, 128, 160, 256, 384, 512)
_MOST_ELEMENTS = 4_000_000


class Chain:
    """A model that grows by one node at a time, each on the result of the one before."""

    def __init__(self, random: Random, shape: Sequence[int], may_vary: Sequence[int]) -> None:
        self.random, self.last = random, "x"
        self._numbers = np.random.default_rng(random.getrandbits(32))
        dynamic = random.choice([(), (), may_vary[:1], may_vary])
        declared = [f"n{axis}" if axis in dynamic else size for axis, size in enumerate(shape)]
        self.feed = {"x": self.normal(*shape)}
        self._inputs = [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, declared)]
        self._nodes, self._weights = [], []
        self.words = ["x".join(f"{size}{'?' * (axis in dynamic)}" for axis, size in enumerate(shape))]

    def normal(self, *shape: int) -> np.ndarray:
        return self._numbers.standard_normal(shape, np.float32)

    def given(self, array: np.ndarray) -> str:
        """One more input, of a static shape."""
        name = f"x{len(self.feed)}"
        self.feed[name] = array
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        self._inputs.append(helper.make_tensor_value_info(name, kind, array.shape))
        return name

    def then(self, op_type: str, *operands: np.ndarray | str, **attributes: object) -> Chain:
        """Arrays are weights."""
        names = [each if isinstance(each, str) else self._weight(each) for each in operands]
        self._nodes.append(helper.make_node(op_type, [self.last, *names], [f"v{len(self._nodes)}"], **attributes))
        self.last = self._nodes[-1].output[0]
        shown = [self.feed.get(each) if isinstance(each, str) else each for each in operands]
        details = [_spelled(each) for each in shown if each is not None][:1]
        self.words.append(f"{op_type}({' '.join([*details, *(f'{k}={v}' for k, v in attributes.items())])})")
        return self

    def _weight(self, array: np.ndarray) -> str:
        self._weights.append(numpy_helper.from_array(array, f"w{len(self._weights)}"))
        return self._weights[-1].name

    def perhaps_activated(self) -> Chain:
        op_type = self.random.choice([None, None, "Relu", "Sigmoid", "HardSwish", "Gelu"])
        return self.then(op_type) if op_type else self

    @property
    def model(self) -> onnx.ModelProto:
        result = helper.make_empty_tensor_value_info(self.last)
        graph = helper.make_graph(self._nodes, "main", self._inputs, [result], self._weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


def _spelled(array: np.ndarray) -> str:
    return str(array.tolist()) if array.size <= 5 else "x".join(map(str, array.shape))


def _logarithmic(random: Random, low: float, high: float) -> int:
    return round(low * (high / low) ** random.random())


def _image(random: Random, rank: int, channels: int, pixels: float, least: int = 4) -> Chain:
    """Channels first, with about that many pixels in all."""
    batch = random.choice([1, 1, 1, 2, 8])
    side = (min(pixels, _MOST_ELEMENTS / channels) / batch) ** (1 / rank)
    sides = [max(least, _logarithmic(random, side / 1.5, side * 1.5)) for _ in range(rank)]
    return Chain(random, [batch, channels, *sides], [0, *range(2, 2 + rank)])


def _filter(chain: Chain, *shape: int) -> np.ndarray:
    return chain.normal(*shape) / np.float32(prod(shape[1:]) ** 0.5)


def _unless_default(rank: int, **values: int) -> dict[str, object]:
    lengths = {"strides": rank, "dilations": rank, "pads": 2 * rank}
    chosen = {name: value for name, value in values.items() if value != (name != "pads")}
    return {name: [value] * lengths[name] if name in lengths else value for name, value in chosen.items()}


def convolution(random: Random) -> Chain:
    rank, channels, features = random.choice([1, 2, 2, 2, 3]), random.choice(_CHANNELS), random.choice(_CHANNELS)
    groups = random.choice([1, 1, 1, channels, 4 if channels % 4 == features % 4 == 0 else 1])
    features = channels if groups == channels > 1 else features
    taps = random.choice([[1, 3, 5, 7, 10, 31], [1, 3, 3, 3, 5, 7], [1, 3, 3]][rank - 1])
    stride = random.choice([1, 1, 1, 2, 2 if rank > 1 else taps])
    dilation = random.choice([1, 1, 1, 2, 3]) if stride == 1 < taps else 1
    span, products = (taps - 1) * dilation + 1, features * channels // groups * taps**rank
    pixels = min(_logarithmic(random, 2e7, 4e8) / products, _MOST_ELEMENTS / features) * stride**rank
    chain = _image(random, rank, channels, pixels, span)
    pad = random.choice([span // 2, span // 2, 0])
    attributes = _unless_default(rank, strides=stride, dilations=dilation, pads=pad, group=groups)
    weights = _filter(chain, features, channels // groups, *[taps] * rank)
    return chain.then("Conv", weights, chain.normal(features), **attributes).perhaps_activated()


def transposed_convolution(random: Random) -> Chain:
    rank, channels, features = random.choice([1, 2, 2]), random.choice(_CHANNELS[2:]), random.choice(_CHANNELS)
    taps, stride = random.choice([(2, 2), (4, 2), (3, 2), (16, 8) if rank == 1 else (3, 1)])
    most = _MOST_ELEMENTS / features / stride**rank
    chain = _image(
        random, rank, channels, min(_logarithmic(random, 2e7, 4e8) / (channels * features * taps**rank), most)
    )
    attributes = _unless_default(rank, strides=stride, pads=(taps - stride) // 2)
    weights = _filter(chain, channels, features, *[taps] * rank)
    return chain.then("ConvTranspose", weights, chain.normal(features), **attributes).perhaps_activated()


def _feature_map(random: Random, rank: int) -> Chain:
    channels = random.choice(_CHANNELS)
    return _image(random, rank, channels, _logarithmic(random, 3e5, 3e6) / channels)


def separable_block(random: Random) -> Chain:
    channels, taps = random.choice(_CHANNELS[3:9]), random.choice([3, 5])
    wide = channels * random.choice([2, 4, 6])
    chain = _image(random, 2, channels, _logarithmic(random, 1e7, 1e8) / (channels * wide))
    chain.then("Conv", _filter(chain, wide, channels, 1, 1)).then("Relu")
    attributes = _unless_default(2, strides=random.choice([1, 1, 2]), pads=taps // 2, group=wide)
    chain.then("Conv", _filter(chain, wide, 1, taps, taps), **attributes).then("Relu")
    return chain.then("Conv", _filter(chain, channels, wide, 1, 1))


def pool(random: Random) -> Chain:
    rank, (taps, stride) = random.choice([1, 2, 2, 3]), random.choice([(2, 2), (3, 2), (3, 1), (4, 4)])
    chain, op_type = _feature_map(random, rank), random.choice(["MaxPool", "AveragePool", "GlobalAveragePool"])
    if op_type == "GlobalAveragePool":
        return chain.then(op_type)
    return chain.then(op_type, kernel_shape=[taps] * rank, **_unless_default(rank, strides=stride, pads=taps % 2))


def resize(random: Random) -> Chain:
    channels, scale = random.choice(_CHANNELS), random.choice([2, 2, 4, 1.5, 0.5])
    chain = _image(random, 2, channels, _logarithmic(random, 3e5, 3e6) / channels / scale**2)
    mode = random.choice(["nearest", "linear"])
    return chain.then("Resize", "", np.float32([1, 1, scale, scale]), mode=mode)


def _rows(random: Random, width: int, count: float) -> Chain:
    batch = random.choice([1, 1, 4])
    return Chain(random, [batch, max(1, round(count / batch)), width], [0, 1])


def norm(random: Random) -> Chain:
    op_type = random.choice(["LayerNormalization", "InstanceNormalization", "Softmax", "LogSoftmax"])
    if op_type == "LayerNormalization":
        width = _logarithmic(random, 16, 4096)
        chain = _rows(random, width, _logarithmic(random, 3e5, 3e6) / width)
        return chain.then(op_type, chain.normal(width), chain.normal(width))
    chain = _feature_map(random, random.choice([1, 2]))
    if op_type != "InstanceNormalization":
        return chain.then(op_type, axis=random.choice([1, -1]))
    channels = chain.feed["x"].shape[1]
    return chain.then(op_type, chain.normal(channels), chain.normal(channels)).perhaps_activated()


def product(random: Random) -> Chain:
    depth, width = _logarithmic(random, 8, 4096), _logarithmic(random, 2, 4096)
    rows = min(_logarithmic(random, 1e7, 4e8) / (depth * width), _MOST_ELEMENTS / max(depth, width))
    chain = _rows(random, depth, rows)
    weights = _filter(chain, width, depth).T.copy()
    return chain.then("MatMul", _either(chain, weights)).perhaps_activated()


def gather(random: Random) -> Chain:
    chain = _feature_map(random, random.choice([1, 2]))
    shape = chain.feed["x"].shape
    axis = random.randrange(1, len(shape))
    places = np.array(random.choices(range(shape[axis]), k=shape[axis]))
    return chain.then("Gather", _either(chain, places), axis=axis)


def _either(chain: Chain, array: np.ndarray) -> np.ndarray | str:
    """As a weight, or as an input."""
    return chain.given(array) if chain.random.random() < 0.3 else array


def reduction(random: Random) -> Chain:
    rank = random.choice([1, 2])
    axes = sorted(random.sample(range(1, rank + 2), random.randint(1, rank + 1)))
    op_type = random.choice(["ReduceMean", "ReduceMax", "ReduceL2", "ArgMax"])
    chain = _feature_map(random, rank)
    return chain.then(op_type, axis=axes[0]) if op_type == "ArgMax" else chain.then(op_type, np.array(axes))


def transpose(random: Random) -> Chain:
    return _feature_map(random, 2).then("Transpose", perm=[0, *random.choice([(2, 3, 1), (3, 1, 2), (1, 3, 2)])])


KINDS: dict[Callable[[Random], Chain], int] = {
    convolution: 8,
    product: 3,
    transposed_convolution: 2,
    separable_block: 1,
    pool: 2,
    resize: 1,
    norm: 2,
    reduction: 2,
    gather: 1,
    transpose: 1,
}
"""How often each is drawn."""


def drawn(seed: int) -> Chain:
    random = Random(seed)
    return random.choices(list(KINDS), list(KINDS.values()))[0](random)
