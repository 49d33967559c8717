"""A negative i8 or i16 that the host reads from a tensor keeps its sign."""

import numpy as np
import pytest

from tests.support import Compiled, Stock

PROGRAM = """
func.func @main(%x: tensor<{kind}>) -> (index, i1, i32, i32) {{
  %two = arith.constant 2 : {kind}
  %element = tensor.extract %x[] : tensor<{kind}>
  %position = arith.index_cast %element : {kind} to index
  %is_less = arith.cmpi slt, %element, %two : {kind}
  %half = arith.divsi %element, %two : {kind}
  %larger = arith.maxsi %element, %two : {kind}
  %wide_half = arith.extsi %half : {kind} to i32
  %wide_larger = arith.extsi %larger : {kind} to i32
  return %position, %is_less, %wide_half, %wide_larger : index, i1, i32, i32
}}
"""
WANTED = [-5, True, -2, 2]


@pytest.mark.parametrize(("kind", "dtype"), [("i8", np.int8), ("i16", np.int16)])
def test_signed_ops(kind, dtype):
    assert list(Compiled(PROGRAM.format(kind=kind)).load()(dtype(-5))) == WANTED


def test_stock_iree_still_has_the_fault():
    assert list(Stock(PROGRAM.format(kind="i8")).load()(np.int8(-5))) != WANTED
