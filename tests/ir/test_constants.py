import pytest

from iree_fusion_ext.ir import constants, module
from tests.programs import Program


@pytest.mark.parametrize("starts_constant", [True, False])
def test_a_chain_of_any_length_is_followed(starts_constant):
    p = Program()
    value = p.weight(3) if starts_constant else p.input(3)
    for _ in range(1500):
        value = p.map("arith.negf", value)
    parsed = module.parse(p.returning(value).text, module.new_context())
    [end] = module.ops_named(parsed, "func.return")
    assert constants.is_constant(end.operands[0]) == starts_constant
