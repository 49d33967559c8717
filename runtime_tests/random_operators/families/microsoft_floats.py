"""These are ONNX Runtime's own operators on floats."""

import numpy as np

from runtime_tests.random_operators.draw import drawing
from runtime_tests.random_operators.families.attention import heads_of, rotary_operands
from runtime_tests.random_operators.families.products import gemm
from runtime_tests.random_operators.families.windows import convolution
from tests.onnx_models import MICROSOFT


@drawing("Gelu FastGelu BiasGelu QuickGelu", MICROSOFT)
def gelu(draw):
    dtype, shape = draw.dtype(), draw.shape(1)
    if draw.op == "QuickGelu":
        draw.maybe(alpha=draw.real(0.5, 2))
    has_bias = draw.op == "BiasGelu" or (draw.op == "FastGelu" and draw.chance())
    return [draw.data(draw.small(shape, dtype, 2)), draw.weight(draw.small(shape[-1:], dtype)) if has_bias else None]


@drawing("SkipLayerNormalization SkipSimplifiedLayerNormalization", MICROSOFT)
def skip_norm(draw):
    dtype, shape = draw.dtype(), [*draw.shape(1, 2), draw.integer(8, 12)]
    draw.maybe(epsilon=draw.real(0.01, 0.5))
    draw.outputs = [True, False, False, draw.chance()]
    operands = [draw.data(draw.small(shape, dtype), static=[-1]) for _ in range(2)]
    scale, *rest = (draw.small(shape[-1:], dtype) for _ in range(2 if "Simplified" in draw.op else 3))
    return [*operands, draw.weight(scale), *(draw.optional(draw.weight, vector) for vector in rest)]


@drawing("EmbedLayerNormalization", MICROSOFT)
def embedding_norm(draw):
    dtype, tokens, width, has_segments = draw.dtype(), draw.sizes(2), draw.integer(8, 12), draw.chance()
    draw.maybe(epsilon=draw.real(0.01, 0.5))
    draw.outputs = [True, True, draw.chance()]
    mask = np.arange(tokens[1]) < draw.between([tokens[0], 1], np.int32, 1, tokens[1])
    return [
        draw.data(draw.between(tokens, np.int32, 0, 12)),
        draw.data(draw.between(tokens, np.int32, 0, 1)) if has_segments else None,
        *(draw.weight(draw.small([rows, width], dtype)) for rows in (13, 9)),
        draw.weight(draw.small([2, width], dtype)) if has_segments else None,
        *(draw.weight(draw.small([width], dtype)) for _ in range(2)),
        draw.optional(draw.data, mask.astype(np.int32)),
        draw.optional(draw.data, draw.between(tokens, np.int32, 0, 8)),
    ]


@drawing("FusedMatMul", MICROSOFT)
def fused_matmul(draw):
    dtype, (*batch, rows, inner, columns) = draw.dtype(), draw.shape(3, 5)
    draw.maybe(alpha=draw.real(-2, 2))
    operands = []
    for side, matrix in [("A", [rows, inner]), ("B", [inner, columns])]:
        first, last = matrix[::-1] if draw.flag(f"trans{side}") else matrix
        is_swapped = batch and draw.chance(0.3) and draw.flag(f"transBatch{side}")
        operands.append(draw.data(draw.small([first, *batch, last] if is_swapped else [*batch, first, last], dtype)))
    return operands


@drawing("FusedGemm", MICROSOFT)
def fused_gemm(draw):
    draw.set(activation=draw.pick("Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid"))
    if draw.attributes["activation"] in ("LeakyRelu", "HardSigmoid"):
        draw.set(activation_alpha=draw.real(0.1, 0.4))
    if draw.attributes["activation"] == "HardSigmoid":
        draw.set(activation_beta=draw.real(0.4, 0.7))
    return gemm(draw)


@drawing("FusedConv", MICROSOFT)
def fused_convolution(draw):
    parameters = {"LeakyRelu": [0.3], "Clip": [-0.7, 1.9], "HardSigmoid": [0.15, 0.4]}
    activation = draw.pick("Relu", "Tanh", "Sigmoid", *parameters)
    draw.set(activation=activation, activation_params=parameters.get(activation))
    # The sums are much larger than the activation lets through.
    draw.tolerance = 5e-5
    return convolution(draw)


@drawing("RotaryEmbedding", MICROSOFT)
def rotary_embedding(draw):
    data, dtype, tokens, width = rotary_operands(draw)
    positions = draw.pick(draw.between(tokens, np.int64, 0, 8), draw.between([1], np.int64, 0, 3))
    tables = [draw.weight(draw.between([9, width], dtype, -1, 1)) for _ in range(2)]
    return [data, draw.data(positions, [0] if positions.ndim == 1 else []), *tables]


def _key_mask(draw, batch, keys):
    lengths = draw.between([batch], np.int32, 1, keys)
    return draw.data(draw.pick(lengths, (np.arange(keys) < lengths[:, None]).astype(np.int32)))


@drawing("Attention", MICROSOFT)
def projecting_attention(draw):
    dtype, (batch, length, width, heads, size, past), has_past = draw.dtype(), draw.distinct(6, 1, 6), draw.chance(0.3)
    draw.set(num_heads=heads)
    draw.maybe(scale=draw.real(0.2, 0.8))
    draw.flags("unidirectional")
    widths = [heads * size] * 3
    if not has_past:
        widths = draw.option("qkv_hidden_sizes", [*widths[:2], heads * (size + 1)], widths)
    draw.outputs = [True, has_past]
    return [
        draw.data(draw.small([batch, length, width], dtype), static=[2]),
        draw.weight(draw.small([width, sum(widths)], dtype, 0.4)),
        draw.weight(draw.small([sum(widths)], dtype, 0.4)),
        draw.optional(_key_mask, draw, batch, length + past * has_past),
        draw.data(draw.small([2, batch, heads, past, size], dtype), static=[0, 2, 4]) if has_past else None,
        None if has_past else draw.optional(draw.data, draw.small([batch, heads, length, length], dtype), [1]),
    ]


@drawing("MultiHeadAttention", MICROSOFT)
def multi_head_attention(draw):
    dtype, (batch, queries, keys, heads, size, past), has_past = draw.dtype(), draw.distinct(6, 1, 6), draw.chance(0.4)
    draw.set(num_heads=heads)
    draw.maybe(scale=draw.real(0.2, 0.8))
    keys = queries if draw.flag("unidirectional") else keys
    total = keys + past * has_past
    draw.outputs = [True, has_past, has_past]
    return [
        *(heads_of(draw, dtype, batch, heads, length, size, is_flat=True) for length in (queries, keys, keys)),
        draw.optional(draw.weight, draw.small([3 * heads * size], dtype, 0.4)),
        draw.optional(_key_mask, draw, batch, total),
        draw.optional(draw.data, draw.small([draw.pick(1, batch), draw.pick(1, heads), queries, total], dtype), [0, 1]),
        *(heads_of(draw, dtype, batch, heads, past, size) for _ in range(2 * has_past)),
    ]


@drawing("GroupQueryAttention", MICROSOFT)
def group_query_attention(draw):
    dtype, (shared, group), size = draw.dtype(), draw.distinct(2, 1, 3), 16
    # ONNX Runtime takes a prompt, one step, or several steps of a single sequence.
    batch, length, past = draw.pick((2, 5, 0), (3, 1, 4), (1, 3, 5))
    draw.set(num_heads=shared * group, kv_num_heads=shared)
    draw.maybe(scale=draw.real(0.1, 0.4), softcap=draw.pick(0.0, 2.5), local_window_size=draw.pick(-1, 2, 3))
    draw.outputs = [True] * 3
    counts = draw.pick([shared * group, shared, shared], [shared * (group + 2), 0, 0])
    operands = [heads_of(draw, dtype, batch, heads, length, size, is_flat=True) if heads else None for heads in counts]
    operands += [heads_of(draw, dtype, batch, shared, past, size) if past else None for _ in range(2)]
    operands += [draw.data(np.full([batch], past + length - 1, np.int32)), draw.data(np.int32(past + length))]
    if draw.flag("do_rotary"):
        draw.flags("rotary_interleaved")
        operands += [draw.weight(draw.between([11, size // 2], dtype, -1, 1)) for _ in range(2)]
    return operands
