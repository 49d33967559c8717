"""Arithmetic on scalars outside an op, of which IREE's host code can do only a part."""

import ml_dtypes
import numpy as np
import pytest

from tests.support import Compiled

PROGRAM = """
!matrix = tensor<8x8xf32>
func.func @main(%x: !matrix, %pair: tensor<2x{element}>, %where: tensor<i32>) -> (!matrix, !matrix) {{
  %first = arith.constant 0 : index
  %number = tensor.extract %where[] : tensor<i32>
  %second = arith.index_cast %number : i32 to index
  %a = tensor.extract %pair[%first] : tensor<2x{element}>
  %b = tensor.extract %pair[%second] : tensor<2x{element}>
  %t = {combine} %a, %b : {element}
  %s = {finish}
  %empty = tensor.empty() : !matrix
  %scaled = linalg.map ins(%x : !matrix) outs(%empty : !matrix) (%in: f32, %out: f32) {{
    %product = arith.mulf %in, %s : f32
    linalg.yield %product : f32
  }}
  %product = linalg.matmul ins(%x, %x : !matrix, !matrix) outs(%x : !matrix) -> !matrix
  %shifted = linalg.map ins(%product : !matrix) outs(%empty : !matrix) (%in: f32, %out: f32) {{
    %sum = arith.addf %in, %s : f32
    linalg.yield %sum : f32
  }}
  return %scaled, %shifted : !matrix, !matrix
}}
"""

CASES = {
    "f16": (np.float16([2048, 3]), "arith.addf", "arith.extf %t : f16 to f32", 2052),
    "bf16": (np.array([1.5, 3], ml_dtypes.bfloat16), "arith.subf", "arith.extf %t : bf16 to f32", -1.5),
    "i8": (np.int8([100, 100]), "arith.addi", "arith.sitofp %t : i8 to f32", -56),
}
X = np.arange(64, dtype=np.float32).reshape(8, 8)


def example(element, pair, combine, finish, scalar):
    text = PROGRAM.format(element=element, combine=combine, finish=finish)
    return text, [X, pair, np.int32(1)], [X * scalar, X @ X + X + scalar]


@pytest.mark.parametrize("element", CASES)
def test_arithmetic_on_extracted_scalars(backend, element):
    backend.check(*example(element, *CASES[element]))


def test_a_kernel_computes_what_the_host_lacks():
    text, inputs, expected = example("f32", np.float32([2.5, -1]), "math.copysign", "math.trunc %t : f32", -2)
    Compiled(text).check(inputs, expected)


def test_a_cast_on_the_host_drops_the_fraction():
    function = Compiled("""func.func @main(%x: f32) -> tensor<i32> {
      %whole = arith.fptosi %x : f32 to i32
      %result = tensor.from_elements %whole : tensor<i32>
      return %result : tensor<i32>
    }""").load()
    assert [function(np.float32(each))[0] for each in (2.5, 2.9, -2.9, -0.6, 3)] == [2, 2, -2, 0, 3]
