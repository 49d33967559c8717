import pytest

from tests.encoded import BUBBLING, dequantized, encoded_matmul
from tests.support import Stock, optimize

WEIGHTS = {**BUBBLING, "zero_point": dequantized([7], "n", "subf")}


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("name", WEIGHTS)
def test_hoisted_encodings_give_numpys_result(name, dynamic):
    program = encoded_matmul(WEIGHTS[name], dynamic=dynamic)
    Stock(optimize(program.text, "hoist-encodings").text).check(program.inputs, program.expected)
