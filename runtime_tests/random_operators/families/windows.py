"""These operators slide a window over one to three axes."""

import math
from dataclasses import dataclass

import numpy as np

from runtime_tests.random_operators.draw import drawing, int64


@dataclass
class Window:
    kernel: list
    strides: list
    dilations: list
    pads: list
    image: list

    @property
    def extents(self):
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True)]

    @property
    def positions(self):
        padded = np.add(self.image, np.reshape(self.pads, [2, -1]).sum(0))
        return ((padded - self.extents) // self.strides + 1).tolist()


def window(draw, rank=None):
    rank = rank or draw.pick(1, 2, 2, 3)
    kernel, ones = draw.distinct(rank, 1, 4 if rank < 3 else 3), [1] * rank
    strides = draw.option("strides", draw.distinct(rank, 1, 3), ones)
    padding = draw.pick("SAME_UPPER", "SAME_LOWER", "VALID") if draw.has("auto_pad") and draw.chance(0.3) else None
    # ONNX Runtime refuses or overlooks dilations when it works out the padding.
    dilations = ones if padding and "SAME" in padding else draw.option("dilations", draw.distinct(rank, 1, 3), ones)
    if padding:
        draw.set(auto_pad=padding)
    pads = None if padding else draw.option("pads", [draw.integer(0, size - 1) for size in kernel * 2])
    drawn = Window(kernel, strides, dilations, pads or [0] * 2 * rank, [])
    drawn.image = np.add(drawn.extents, draw.distinct(rank, 0, 5)).tolist()
    return drawn


def convolution_shapes(draw, rank=None):
    """Gives the window, and the shapes of the image and of the filters."""
    drawn = window(draw, rank)
    batch, inputs, outputs, groups = draw.distinct(4, 1, 4)
    groups = draw.option("group", groups, 1)
    draw.maybe(kernel_shape=drawn.kernel)
    return drawn, [batch, groups * inputs, *drawn.image], [groups * outputs, inputs, *drawn.kernel]


@drawing("Conv")
def convolution(draw):
    dtype, (_, image, filters) = draw.dtype(), convolution_shapes(draw)
    data, weights = draw.data(draw.small(image, dtype), static=[1]), draw.weight(draw.small(filters, dtype))
    return [data, weights, draw.optional(draw.weight, draw.small(filters[:1], dtype))]


@drawing("ConvTranspose")
def transposed_convolution(draw):
    dtype, (drawn, (batch, outputs, *_), filters) = draw.dtype(), convolution_shapes(draw)
    image = draw.distinct(len(drawn.kernel), 2, 5)
    if "SAME" in draw.attributes.get("auto_pad", ""):
        # With a stride beyond the kernel, ONNX Runtime's result is smaller than the specification says.
        draw.set(strides=list(map(min, drawn.strides, drawn.kernel)))
    else:
        draw.maybe(output_padding=[draw.integer(0, stride - 1) for stride in drawn.strides])
    if draw.opset >= 11 and not {"pads", "auto_pad"} & set(draw.attributes) and draw.chance():
        extra = draw.attributes.get("output_padding", 0)
        full = np.multiply(drawn.strides, np.subtract(image, 1)) + drawn.extents + extra
        draw.set(output_shape=[draw.integer(max(size - 3, 1), size) for size in full.tolist()])
    data = draw.data(draw.small([batch, filters[0], *image], dtype), static=[1])
    return [data, draw.weight(draw.small(filters, dtype)), draw.optional(draw.weight, draw.small([outputs], dtype))]


@drawing("DeformConv")
def deformable_convolution(draw):
    dtype, (drawn, image, filters) = draw.dtype(), convolution_shapes(draw, 2)
    groups = draw.option("offset_group", draw.pick(*(size for size in (1, 2, 3) if image[1] % size == 0)), 1)
    taps = groups * math.prod(drawn.kernel)
    offsets = draw.small([image[0], 2 * taps, *drawn.positions], dtype)
    mask = draw.between([image[0], taps, *drawn.positions], dtype, 0, 1)
    data, weights = draw.data(draw.small(image, dtype), [1]), draw.weight(draw.small(filters, dtype))
    bias = draw.optional(draw.weight, draw.small(filters[:1], dtype))
    return [data, weights, draw.data(offsets, [1]), bias, draw.optional(draw.data, mask, [1])]


@drawing("CausalConvWithState")
def causal_convolution(draw):
    dtype, (batch, channels, length), taps = draw.dtype(), draw.sizes(3), draw.integer(2, 4)
    draw.maybe(activation=draw.pick("none", "silu", "swish"))
    draw.outputs = [True, True]
    return [
        draw.data(draw.small([batch, channels, length], dtype), static=[1]),
        draw.weight(draw.small([channels, 1, taps], dtype)),
        draw.optional(draw.weight, draw.small([channels], dtype)),
        draw.optional(draw.data, draw.small([batch, channels, taps - 1], dtype), [1, 2]),
    ]


def pooled_shape(draw):
    drawn = window(draw)
    draw.set(kernel_shape=drawn.kernel)
    if "SAME" in draw.attributes.get("auto_pad", ""):
        # With a stride beyond the kernel, ONNX Runtime arrives at negative padding.
        draw.set(strides=list(map(min, drawn.strides, drawn.kernel)))
    if "auto_pad" not in draw.attributes:
        draw.flags("ceil_mode")
    draw.flags("count_include_pad")
    return [*draw.distinct(2, 1, 3), *drawn.image]


@drawing("MaxPool AveragePool LpPool")
def pool(draw):
    draw.maybe(p=draw.integer(1, 3))
    draw.flags("storage_order")
    draw.optional_outputs(len(draw.schema.outputs) - 1)
    return [draw.data(draw.values(pooled_shape(draw), draw.dtype()))]


@drawing("GlobalMaxPool GlobalAveragePool GlobalLpPool")
def global_pool(draw):
    draw.maybe(p=draw.integer(1, 3))
    return [draw.data(draw.small(draw.shape(3, 5), draw.dtype()))]


@drawing("MaxUnpool")
def unpool(draw):
    drawn, outer = window(draw), draw.distinct(2, 1, 3)
    draw.set(kernel_shape=drawn.kernel)
    pooled = outer + draw.distinct(len(drawn.kernel), 4, 6)
    spans = np.multiply(np.subtract(pooled[2:], 1), drawn.strides) + drawn.kernel
    full = outer + (spans - np.reshape(drawn.pads, [2, -1]).sum(0)).tolist()
    # With fewer places than values the indices repeat, so they are given equal values.
    indices = np.resize(draw.numbers.permutation(math.prod(full)), pooled)
    values = draw.small([math.prod(full)], draw.dtype())[indices]
    return [draw.data(values), draw.data(indices), draw.optional(int64, full)]


@drawing("Col2Im")
def columns_to_image(draw):
    # In three dimensions ONNX Runtime's result is wrong.
    drawn, (batch, channels) = window(draw, 2), draw.distinct(2, 1, 3)
    columns = draw.small([batch, channels * math.prod(drawn.kernel), math.prod(drawn.positions)], draw.dtype())
    return [draw.data(columns, static=[1]), int64(drawn.image), int64(drawn.kernel)]
