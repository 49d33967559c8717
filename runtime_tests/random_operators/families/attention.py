"""These standard operators make up attention layers."""

import numpy as np

from runtime_tests.random_operators.draw import drawing


def heads_of(draw, dtype, batch, heads, length, size, is_flat=False):
    """Gives a tensor whose heads have an axis of their own, or lie side by side in the last one."""
    if is_flat:
        return draw.data(draw.small([batch, length, heads * size], dtype), static=[2])
    return draw.data(draw.small([batch, heads, length, size], dtype), static=[1, 3])


def _mask(draw, dtype, shape):
    shape = draw.broadcastable(shape[:-2]) + shape[-2:]
    if draw.chance():
        return draw.data(draw.small(shape, dtype))
    visible = draw.small(shape, np.bool_)
    # Implementations differ over a query that sees no key.
    visible[..., 0] = True
    return draw.data(visible)


@drawing("Attention")
def attention(draw):
    dtype, (batch, queries, keys, size, value_size, past) = draw.dtype(), draw.distinct(6, 1, 7)
    shared, group = draw.distinct(2, 1, 3)
    is_flat, has_past = draw.chance(), draw.chance()
    if is_flat:
        draw.set(q_num_heads=shared * group, kv_num_heads=shared)
    # ONNX Runtime lets a single query see all the new keys.
    if draw.flag("is_causal") and has_past and queries == 1:
        keys = 1
    # The scale is given in f32, and the specification takes its root.
    draw.tolerance = 1e-6
    draw.maybe(scale=draw.real(0.2, 0.8), softcap=draw.pick(0.0, draw.real(1, 3)))
    shows_scores = draw.chance(0.3)
    if shows_scores:
        # In mode 2 masked scores show, for which ONNX Runtime has the lowest float in place of minus infinity.
        draw.maybe(qk_matmul_output_mode=draw.pick(0, 1, 3))
    draw.outputs = [True, has_past, has_past, shows_scores]
    operands = [
        heads_of(draw, dtype, batch, *sizes, is_flat)
        for sizes in [(shared * group, queries, size), (shared, keys, size), (shared, keys, value_size)]
    ]
    operands.append(draw.optional(_mask, draw, dtype, [batch, shared * group, queries, keys + past * has_past]))
    if has_past:
        return [*operands, *(heads_of(draw, dtype, batch, shared, past, width) for width in (size, value_size))]
    if draw.takes("nonpad_kv_seqlen") and queries <= keys and draw.chance():
        return [*operands, None, None, draw.data(draw.between([batch], np.int64, queries, keys))]
    return operands


def rotary_operands(draw):
    """Gives the data, its type, the sizes of the batch and the sequence, and the width of the tables."""
    dtype, (batch, heads, length, half), is_flat = draw.dtype(), draw.distinct(4, 1, 5), draw.chance()
    turned = draw.option("rotary_embedding_dim", 2 * draw.integer(1, half), 2 * half)
    draw.flags("interleaved")
    if is_flat or "rotary_embedding_dim" in draw.attributes:
        draw.set(num_heads=heads)
    return heads_of(draw, dtype, batch, heads, length, 2 * half, is_flat), dtype, [batch, length], turned // 2


@drawing("RotaryEmbedding")
def rotary_embedding(draw):
    data, dtype, tokens, width = rotary_operands(draw)
    if draw.chance():
        return [data, *(draw.data(draw.between([*tokens, width], dtype, -1, 1), [2]) for _ in range(2))]
    tables = [draw.weight(draw.between([9, width], dtype, -1, 1)) for _ in range(2)]
    return [data, *tables, draw.data(draw.between(tokens, np.int64, 0, 8))]


@drawing("LinearAttention")
def linear_attention(draw):
    dtype, (batch, length, size, value_size), (shared, group) = draw.dtype(), draw.sizes(4), draw.distinct(2, 1, 3)
    rule = draw.option("update_rule", draw.pick("linear", "gated", "delta", "gated_delta"), "gated_delta")
    draw.set(q_num_heads=shared * group, kv_num_heads=shared)
    draw.maybe(scale=draw.real(0.2, 0.8))
    draw.outputs = [True, True]

    def tokens(width, low, high):
        return draw.data(draw.between([batch, length, width], dtype, low, high), static=[2])

    return [
        tokens(shared * group * size, -1, 1),
        tokens(shared * size, -0.5, 0.5),
        tokens(shared * value_size, -1, 1),
        draw.optional(draw.data, draw.small([batch, shared, size, value_size], dtype), [1, 2, 3]),
        tokens(shared * draw.pick(1, size), -1, 0) if "gated" in rule else None,
        tokens(draw.pick(1, shared), 0, 1) if "delta" in rule else None,
    ]
