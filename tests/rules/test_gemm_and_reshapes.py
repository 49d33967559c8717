import re

import numpy as np
import pytest

from iree_fusion_ext.compiler.versions import TRANSFORMS
from tests.programs import Program
from tests.samples import text_of
from tests.samples.gemm import GEMM_RULES
from tests.support import Compiled, case, case_data, optimize


def test_the_epilogue_ends_on_the_merged_shape():
    result = optimize(case("rs_conv_row_and_column_bias"), *GEMM_RULES)
    after = re.findall(
        r"= (linalg\.generic|tensor\.expand_shape).*?(tensor<[^>]*>)(?:\) \{)?$",
        result.text.partition("linalg.matmul")[2],
        re.MULTILINE,
    )
    assert result.count("linalg.matmul") == 1
    assert after == [("linalg.generic", "tensor<35x9xf32>"), ("tensor.expand_shape", "tensor<1x5x7x9xf32>")]
    Compiled(case("rs_conv_row_and_column_bias"), *GEMM_RULES).check(*case_data("rs_conv_row_and_column_bias"))


def test_the_implicit_gemm_stores_no_patches(tmp_path):
    name = "rs_conv_row_and_column_bias"
    (tmp_path / "implicit.mlir").write_text(
        (TRANSFORMS / "conv_as_gemm.mlir").read_text().replace("explicit", "implicit")
    )
    result = optimize(case(name), script=tmp_path / "implicit.mlir")
    assert result.count("tensor.extract") == 3  # The image, and the two biases.
    assert "35x45" not in result.text
    Compiled(case(name), script=tmp_path / "implicit.mlir").check(*case_data(name))


def test_the_cost_model_takes_the_convolutions_that_no_kernel_will():
    def text(dtype, result):
        p = Program()
        image, filter = p.input(1, 30, 30, 32, dtype=dtype), p.input(3, 3, 32, 64, dtype=dtype)
        return p.returning(p.conv("conv_2d_nhwc_hwcf", image, filter, dtype=result)).text

    until_rules = {"flags": ["--compile-to=preprocessing"]}
    assert "convolution-to-gemm" in Compiled(text(np.int16, np.int32), **until_rules).applied
    assert "not-worth-it" in Compiled(text(np.float32, None), **until_rules).refused
    assert "convolution-to-gemm" in optimize(text(np.float32, None)).applied


def test_decomposing_leaves_identity_maps_and_fusing_folds_them_back():
    text = text_of("implicit_broadcast_and_transpose")
    assert re.findall(r"affine_map<(.*)>", optimize(text, "decompose-broadcasts").text) == [
        "(d0, d1, d2) -> (d0, d1, d2)"
    ]
    back = optimize(text, "decompose-broadcasts", "propagate-reshapes", "fuse-elementwise")
    assert [back.count(op) for op in ("linalg.generic", "linalg.broadcast", "linalg.transpose")] == [1, 0, 0]


@pytest.mark.parametrize("name", ["imported_linear_layers_static", "imported_linear_layers_dynamic"])
def test_reshapes_between_linear_layers_cancel(name):
    result = optimize(text_of(name))
    assert [result.count(op) for op in ("linalg.matmul", "tensor.collapse_shape", "tensor.expand_shape")] == [2, 1, 1]


def test_arithmetic_on_broadcasts_runs_on_the_small_shape():
    result = optimize(text_of("arithmetic_on_broadcasts_dynamic"), "rewrite-broadcasts")
    assert all(
        "outs(" in line and "tensor<5x3xf32>) {" in line
        for line in result.text.splitlines()
        if "linalg.generic" in line
    )


def test_a_dynamic_broadcast_moves_onto_the_operands():
    assert optimize(case("bc_dynamic_broadcast"), "rewrite-broadcasts").count("linalg.broadcast") == 2
