"""The QOperator format and weights in blocks, beside ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnx
import pytest

from examples import generate
from tests.onnx_models import assert_as_onnx_runtime, compiled, given, integers, normal, one_node, parsed


def ms(op_type, *operands, **attributes):
    return one_node(f"com.microsoft.{op_type}", *operands, **attributes)


def data(*shape, scale=0.05, zero=120):
    return given(integers(0, 256, *shape, dtype=np.uint8)), np.float32(scale), np.uint8(zero)


def weights(*shape, channels=()):
    """Of seven bits, on which ONNX Runtime does not saturate."""
    return integers(-63, 64, *shape, dtype=np.int8), scales(*channels), np.zeros(channels, np.int8)


def scales(*shape):
    return np.asarray(np.abs(normal(*shape, scale=0.01)) + 0.002, np.float32)


def n_bits(bits, depth, block, *, zeros=None, length=5, columns=37):
    blocks = -(-depth // block)
    packed = integers(0, 256, columns, blocks, block * bits // 8, dtype=np.uint8)
    if zeros == "packed":
        zeros = integers(0, 256, columns * -(-blocks * bits // 8), dtype=np.uint8)
    elif zeros == "floats":
        zeros = normal(columns * blocks) + 8
    x, sizes = given(normal(2, length, depth), "batch", "length"), {"K": depth, "N": columns, "block_size": block}
    return ms("MatMulNBits", x, packed, scales(columns * blocks), zeros, None, normal(columns), bits=bits, **sizes)


def look_up(table, *zeros, blocks, **attributes):
    ids = given(integers(-20, 20, 2, 5), "batch", "length")
    return ms("GatherBlockQuantized", table, ids, scales(20, blocks), *zeros, block_size=16, **attributes)


RESULT = np.float32(0.11), np.uint8(99)
SUMS = integers(-999, 999, 10, dtype=np.int32)
CASES = {
    "add": lambda: ms("QLinearAdd", *data(2, 3, 7), *data(3, 1, scale=0.03), *RESULT),
    "mul": lambda: ms("QLinearMul", *data(2, 3, 7), *data(7, scale=0.01), *RESULT),
    "sigmoid": lambda: ms("QLinearSigmoid", *data(3, 7), np.float32(1 / 256), np.uint8(0)),
    "leaky_relu": lambda: ms("QLinearLeakyRelu", *data(3, 7), *RESULT, alpha=0.2),
    "softmax": lambda: ms("QLinearSoftmax", *data(3, 7), np.float32(1 / 256), np.uint8(0), axis=-1, opset=13),
    "concat": lambda: ms("QLinearConcat", *RESULT, *data(3, 7), *data(3, 2, scale=0.1), axis=1),
    "where": lambda: ms("QLinearWhere", given(normal(3, 7) > 0), *data(3, 7), *data(1, 7, scale=0.1), *RESULT),
    "pool": lambda: ms("QLinearAveragePool", *data(1, 3, 7, 8), *RESULT, kernel_shape=[2, 3], strides=[2, 1]),
    "global_pool": lambda: ms("QLinearGlobalAveragePool", *data(2, 5, 6, 3), *RESULT, channels_last=1),
    "conv": lambda: one_node(
        "QLinearConv", *data(1, 8, 6, 7), *weights(10, 8, 3, 3, channels=(10,)), *RESULT, SUMS, pads=[1] * 4
    ),
    "matmul": lambda: one_node("QLinearMatMul", *data(2, 3, 16), *weights(16, 10, channels=(10,)), *RESULT),
    "gemm": lambda: ms("QGemm", *data(3, 16), *weights(10, 16, channels=(10,)), SUMS, *RESULT, transB=1),
    "gemm_to_floats": lambda: ms("QGemm", *data(3, 16), *weights(16, 10), SUMS, alpha=0.5),
    "dynamic_matmul": lambda: ms(
        "DynamicQuantizeMatMul", given(normal(2, 3, 16)), *weights(16, 10, channels=(10,)), normal(10)
    ),
    "attention": lambda: ms(
        "QAttention",
        data(2, 5, 16)[0],
        weights(16, 48)[0],
        normal(48),
        *scales(2),
        None,
        np.uint8(120),
        np.int8(0),
        num_heads=2,
    ),
    "4_bits": lambda: n_bits(4, 96, 32),
    "4_bits_of_one_row": lambda: n_bits(4, 128, 16, length=1, columns=64),
    "4_bits_with_zeros_and_a_short_block": lambda: n_bits(4, 70, 32, zeros="packed"),
    "4_bits_with_float_zeros": lambda: n_bits(4, 64, 32, zeros="floats"),
    "8_bits": lambda: n_bits(8, 96, 32, zeros="packed"),
    "2_bits": lambda: n_bits(2, 96, 32),
    "look_up_in_bytes": lambda: look_up(integers(0, 256, 20, 24, dtype=np.uint8), blocks=3),
    "look_up_with_zeros": lambda: look_up(
        integers(0, 256, 20, 24, dtype=np.uint8), integers(0, 255, 20, 2, dtype=np.uint8), blocks=3
    ),
    "look_up_in_nibbles": lambda: look_up(integers(-8, 8, 20, 40, dtype=ml_dtypes.int4), blocks=3),
    "dequantize_blocks": lambda: one_node(
        "DequantizeLinear",
        given(integers(0, 256, 40, 6, dtype=np.uint8)),
        scales(3, 6),
        integers(0, 99, 3, 6, dtype=np.uint8),
        version=21,
        axis=0,
        block_size=16,
    ),
    "dequantize_nibbles": lambda: one_node(
        "DequantizeLinear", integers(-8, 8, 7, 48, dtype=ml_dtypes.int4), given(scales(7, 3)), version=21, block_size=16
    ),
    "quantize_to_16_bits": lambda: one_node(
        "QuantizeLinear", given(normal(3, 7, scale=300)), scales(7), np.full(7, 9, np.int16), version=21
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_matches(name, tmp_path):
    model, feed = CASES[name]()
    assert_as_onnx_runtime(model, [feed], tmp_path, steps=1)


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_each_height_of_a_tile_of_symmetric_weights(bits, tmp_path):
    model, _ = n_bits(bits, 96, 32, columns=53)
    assert_as_onnx_runtime(model, [{"x0": normal(1, length, 96)} for length in (1, 2, 3, 7, 27)], tmp_path)


def test_the_example_quantizes_an_output_layer_that_shares_the_embeddings(tmp_path):
    model = parsed("""(int64[n] ids) => (float[n, 70] logits) {
        x = Gather(table, ids)
        weights = Transpose(table)
        logits = MatMul(x, weights)
    }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(70, 128), "table"))
    onnx.save(model, tmp_path / "f32.onnx")
    quantized = onnx.load(generate.onnx_file("", "int4", tmp_path))
    assert [node.op_type for node in quantized.graph.node] == ["Gather", "MatMulNBits"]
    assert_as_onnx_runtime(quantized, [{"ids": np.int64([3, 69])}], tmp_path)


def test_four_bits_on_each_device(backend, tmp_path):
    model, feed = CASES["4_bits_with_zeros_and_a_short_block"]()
    assert_as_onnx_runtime(model, [feed], tmp_path, backend)


def test_four_bit_weights_stay_four_bits(tmp_path):
    model, _ = n_bits(4, 2048, 128, columns=1024)
    assert len(compiled(model, tmp_path)) < 1.1 * model.ByteSize()
