"""With many rows, quantized weights are widened once for all of them."""

import pytest

from runtime_tests.processors import runner_for
from tests.programs import Program
from tests.samples.quantized import quantized_matmul
from tests.support import Compiled, assert_results

# Rows, depth, columns, bits, block, zero points, transposed, dynamic axes.
PRODUCTS = [
    (131, 320, 70, 4, 32, True, False, (0,)),
    (700, 300, 48, 8),
    (100, 301, 40, 8),
    (37, 640, 100, 4, 64, False, True),
    (5, 128, 64, 4, 32, False, False, (0,)),
    (400, 96, 150, 8, 32, True, True, (0,)),
]


@pytest.mark.parametrize("processor", ["haswell", "skylake-avx512", "neoverse-n1"])
def test_products_are_exact(request, processor, tmp_path):
    run, p, kernels = runner_for(processor, request, tmp_path), Program(), []
    p.returning(*(quantized_matmul(p, *sizes) for sizes in PRODUCTS))
    compiled = Compiled(p.text, target=f"cpu:{processor}", on_plan=lambda _, plan: kernels.extend(plan.details()))
    assert sum("each pass widens" in text for text in kernels) >= len(PRODUCTS) - 1
    assert_results(run(compiled.module, p.inputs, p.expected), p.expected)
