"""The table of matrix instructions agrees with IREE's, and each row compiles. None of this needs a device."""

import re
from itertools import product

import numpy as np
import pytest
from iree.compiler.dialects import iree_gpu

from iree_fusion_ext.compiler import dumps
from iree_fusion_ext.ir import module as modules
from iree_fusion_ext.target.matrices import MATRICES
from tests.programs import Program
from tests.support import Compiled

OF_AMD = {matrix.feature: matrix for matrix in MATRICES if "amdgcn" in matrix.registers.intrinsic}


def ours(fragment, lane):
    line, group = (lane // spacing % size for spacing, size in (fragment.line, fragment.group))
    return [
        (line + down, group * fragment.run + start + n) for down, start in fragment.places for n in range(fragment.run)
    ]


def irees(feature, operand, lane):
    layout = iree_gpu.get_single_subgroup_layout(
        iree_gpu.MMAIntrinsicAttr.get(getattr(iree_gpu.MMAIntrinsic, feature)), operand
    )
    threads = [lane // max(stride, 1) % size for stride, size in zip(layout.tstrides, layout.thread, strict=True)]
    return [
        tuple(
            (outer[axis] * layout.thread[axis] + threads[axis]) * layout.element[axis] + element[axis]
            for axis in (0, 1)
        )
        for outer, element in product(np.ndindex(*layout.outer), np.ndindex(*layout.element))
    ]


@pytest.mark.parametrize("feature", OF_AMD)
def test_each_lane_holds_what_iree_says(feature):
    """Our rows are the instruction's second factor, so they and the sums are transposed."""
    matrix = OF_AMD[feature]
    with modules.new_context():
        for lane in range(matrix.threads):
            assert ours(matrix.registers.columns, lane) == irees(feature, 0, lane)
            assert ours(matrix.registers.rows, lane) == [place[::-1] for place in irees(feature, 1, lane)]
            assert ours(matrix.registers.sums, lane) == [place[::-1] for place in irees(feature, 2, lane)]


@pytest.mark.parametrize(
    "architecture, instructions",
    [
        ("gfx90a", {"v_mfma_f32_16x16x16f16", "v_mfma_i32_16x16x16i8"}),
        ("gfx1201", {"v_wmma_f32_16x16x16_f16", "v_wmma_i32_16x16x16_iu8"}),
    ],
)
def test_the_rows_that_no_emulator_runs_compile_without_spills(architecture, instructions, tmp_path):
    p = Program()
    pairs = [(np.float16, np.float32), (np.int8, np.int32)]
    p.returning(*(p.matmul(p.input(500, 256, dtype=a), p.weight(256, 384, dtype=a), dtype=b) for a, b in pairs))
    Compiled(p.text, target=f"rocm:{architecture}", flags=dumps.flags_for_resources(tmp_path, "rocm"))
    assembly = "".join(path.read_text() for path in tmp_path.glob("*.rocmasm"))
    assert set(re.findall(r"v_(?:mfma|wmma)\w+", assembly)) == instructions
    assert dumps.rocm_resources(tmp_path)["spills"] == 0
