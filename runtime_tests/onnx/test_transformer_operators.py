"""What ONNX Runtime's transformer optimizer and model builder write, beside ONNX Runtime."""

import numpy as np
import pytest

from tests.onnx_models import assert_as_onnx_runtime, given, integers, normal, one_node


def ms(op_type, *operands, **attributes):
    return one_node(f"com.microsoft.{op_type}", *operands, **attributes)


def rows(features, length=5):
    return given(normal(2, length, features), "batch", f"length{length}")


def angles(pairs):
    turns = normal(40, pairs)
    return np.cos(turns), np.sin(turns)


def grouped(past, ends, length, *rest, packed=False, room=None, **attributes):
    qkv = (
        [rows(160, length), None, None]
        if packed
        else [rows(96, length), rows(32, length), given(-rows(32, length).array)]
    )
    cache = [given(normal(2, 2, room or past, 16) + shift, "batch", None, "past") for shift in (0, 1)]
    lengths = given(np.int32(ends) - 1, "batch"), given(np.int32(past + length))
    return ms(
        "GroupQueryAttention", *qkv, *cache, *lengths, *rest, outputs=3, num_heads=6, kv_num_heads=2, **attributes
    )


def projected(mask, *rest, **attributes):
    return ms("Attention", rows(24), normal(24, 72, scale=0.2), normal(72), mask, *rest, num_heads=3, **attributes)


FLAGS = np.int32([[1, 1, 1, 1, 1], [1, 0, 1, 1, 0]])
IDS = given(integers(0, 30, 2, 5, dtype=np.int32), "batch", "length")
CASES = {
    "skip_norm": lambda: ms("SkipLayerNormalization", rows(24), rows(24), *normal(3, 24), outputs=[0, 3]),
    "skip_norm_of_one_sequence": lambda: ms("SkipLayerNormalization", rows(24), normal(1, 5, 24), normal(24)),
    "skip_rms_norm": lambda: ms("SkipSimplifiedLayerNormalization", rows(24), rows(24), normal(24), outputs=[0, 3]),
    "rms_norm_in_opset_14": lambda: one_node(
        "SimplifiedLayerNormalization", rows(24), normal(24), version=14, epsilon=0.1
    ),
    "embed_norm": lambda: ms(
        "EmbedLayerNormalization",
        *(
            IDS,
            given(FLAGS),
            normal(30, 24),
            normal(9, 24),
            normal(2, 24),
            *normal(2, 24),
            given(np.sort(FLAGS)[:, ::-1]),
        ),
        outputs=3,
    ),
    "embed_norm_by_position": lambda: ms(
        "EmbedLayerNormalization", IDS, None, normal(30, 24), normal(31, 24), None, *normal(2, 24), None, IDS, outputs=2
    ),
    "bias_gelu": lambda: ms("BiasGelu", rows(24), normal(24)),
    "fast_gelu": lambda: ms("FastGelu", rows(24), normal(24)),
    "quick_gelu": lambda: ms("QuickGelu", rows(24)),
    "fused_matmul": lambda: ms(
        "FusedMatMul", given(normal(3, 2, 7)), given(normal(2, 5, 7)), alpha=0.5, transB=1, transBatchA=1
    ),
    "fused_gemm": lambda: ms(
        "FusedGemm", given(normal(3, 7)), normal(7, 5), activation="LeakyRelu", activation_alpha=0.3
    ),
    "fused_conv": lambda: ms(
        "FusedConv",
        given(normal(1, 3, 6, 7)),
        normal(4, 3, 3, 3),
        normal(4),
        activation="Clip",
        activation_params=[0.0, 2.0],
    ),
    "rotary": lambda: ms("RotaryEmbedding", rows(48), given(integers(0, 40, 2, 5)), *angles(8)),
    "rotary_of_a_part_from_an_offset": lambda: ms(
        "RotaryEmbedding",
        given(normal(2, 3, 5, 16)),
        given([7]),
        *angles(4),
        interleaved=1,
        rotary_embedding_dim=8,
        num_heads=3,
    ),
    "attention_with_lengths": lambda: projected(given(np.int32([5, 3]), "batch")),
    "attention_with_flags": lambda: projected(given(FLAGS, "batch", "length5"), scale=0.3, mask_filter_value=-3.0),
    "attention_with_a_bias": lambda: projected(None, None, given(normal(1, 3, 5, 5)), qkv_hidden_sizes=[18, 18, 36]),
    "attention_with_a_past": lambda: projected(None, given(normal(2, 2, 3, 4, 8)), unidirectional=1, outputs=2),
    "cross_attention": lambda: ms(
        "MultiHeadAttention", rows(24, 3), rows(24), rows(36), normal(84), given(FLAGS, "batch", "length5"), num_heads=3
    ),
    "attention_to_keys_in_heads": lambda: ms(
        "MultiHeadAttention", rows(24), given(normal(2, 3, 7, 8)), given(-normal(2, 3, 7, 8)), num_heads=3
    ),
    "causal_attention_with_a_past": lambda: ms(
        "MultiHeadAttention",
        *[rows(24)] * 3,
        None,
        None,
        None,
        *map(given, normal(2, 2, 3, 4, 8)),
        num_heads=3,
        unidirectional=1,
        outputs=3,
    ),
    "grouped_prompt": lambda: grouped(0, [5, 5], 5, *angles(8), do_rotary=1, packed=True),
    "grouped_step_of_two_lengths": lambda: grouped(6, [7, 4], 1, *angles(8), do_rotary=1, rotary_interleaved=1),
    "grouped_step_in_a_window": lambda: grouped(6, [7, 7], 1, local_window_size=3, softcap=1.5),
    "grouped_step_with_room": lambda: grouped(6, [7, 7], 1, room=11),
}


@pytest.mark.parametrize("name", CASES)
def test_matches(name, tmp_path):
    model, feed = CASES[name]()
    assert_as_onnx_runtime(model, [feed], tmp_path)


def test_grouped_attention_on_each_device(backend, tmp_path):
    model, feed = CASES["grouped_step_of_two_lengths"]()
    assert_as_onnx_runtime(model, [feed], tmp_path, backend)
