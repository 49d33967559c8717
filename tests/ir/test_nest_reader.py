"""A nest is kept across rewrites for exactly as long as all that it was made of stays the same."""

import pytest

from iree_fusion_ext.ir import memo
from iree_fusion_ext.ir import module as modules
from iree_fusion_ext.ir.bindings import mlir
from iree_fusion_ext.ir.nest_reader import read_nest

SCALED = """
func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>, %n: index, %m: index) -> tensor<?xf32> {
  %two = arith.constant 2.0 : f32
  %part = tensor.extract_slice %x[0] [%n] [1] : tensor<?xf32> to tensor<?xf32>
  %r = linalg.map ins(%part : tensor<?xf32>) outs(%y : tensor<?xf32>) (%a: f32, %out: f32) {
    %b = arith.subf %a, %two : f32
    linalg.yield %b : f32
  }
  return %r : tensor<?xf32>
}
"""


def _another_operand(op, two, part, arguments):
    op.operands[0] = arguments[0]


def _another_body(op, two, part, arguments):
    inner = op.regions[0].blocks[0].operations[0]
    inner.operands[0], inner.operands[1] = inner.operands[1], inner.operands[0]


def _another_constant_at_the_same_address(op, two, part, arguments):
    two.attributes["value"] = mlir.FloatAttr.get(two.result.type, 3.0)


def _another_source_of_its_size(op, two, part, arguments):
    part.operands[1] = arguments[3]


@pytest.mark.parametrize(
    "change", [_another_operand, _another_body, _another_constant_at_the_same_address, _another_source_of_its_size]
)
def test_it_is_read_again_after(change):
    module = modules.parse(SCALED, modules.new_context())
    block = module.body.operations[0].regions[0].blocks[0]
    two, part, op, _ = (each.operation for each in block.operations)
    with module.context, op.location, memo.of_context.scope():
        before = read_nest(op)
        assert read_nest(op) is before
        change(op, two, part, block.arguments)
        assert read_nest(op) is not before
