"""What is left to IREE where it has matrix instructions. These modules are compiled and inspected, not run."""

import pytest

from iree_fusion_ext.compiler import dumps
from tests.programs import Program
from tests.samples.attention import attention, in_halves
from tests.support import Compiled, gpu_script_with

MI300 = "rocm:gfx942"


def dense(p):
    return p.returning(p.relu(p.map("arith.addf", p.matmul(p.input(128, 256), p.weight(256, 384)), p.weight(384))))


def assembly_of(p, target, folder):
    compiled = Compiled(p.text, target=target, flags=dumps.flags_for_resources(folder, "rocm"))
    return compiled, "".join(path.read_text() for path in folder.glob("*.rocmasm"))


def test_a_product_keeps_irees_kernel_with_its_epilogue(tmp_path):
    compiled, assembly = assembly_of(dense(Program()), MI300, tmp_path)
    assert (compiled.report.dispatch_count, "v_mfma" in assembly) == (1, True)
    assert "faster-in-iree" in compiled.refused


def test_a_convolution_stores_straight_into_the_padding_of_the_next():
    p, border = Program(), [0, 1, 1, 0]
    first = p.relu(p.conv("conv_2d_nhwc_hwcf", p.input(1, 30, 30, 64), p.weight(3, 3, 64, 64), bias=p.weight(64)))
    p.returning(p.conv("conv_2d_nhwc_hwcf", p.pad(first, border, border), p.weight(3, 3, 64, 64)))
    assert Compiled(p.text, target=MI300).report.dispatch_count == 2


def test_a_script_overrules_that_at_one_site(tmp_path):
    p = dense(Program())
    sites = [each.site for each in Compiled(p.text, target=MI300).report.decisions if each.code == "faster-in-iree"]
    script = gpu_script_with(f'{{always = ["{sites[0]}"]}}', tmp_path)
    assert "form-kernel" in Compiled(p.text, target=MI300, script=script).applied


@pytest.mark.parametrize("target", [MI300, "rocm:gfx1100"])
def test_attention_in_f32_is_our_kernel_and_spills_nothing(target, tmp_path):
    p = Program()
    p.returning(attention(p, *(p.input(1, 12, 128, 64) for _ in range(3))))
    assert assembly_of(p, target, tmp_path)[0].report.dispatch_count == 1
    assert dumps.rocm_resources(tmp_path)["spills"] == 0


def test_attention_in_f16_is_raised_to_irees_op(tmp_path):
    p = Program()
    compiled, assembly = assembly_of(p.returning(in_halves(p, 128, 128)), MI300, tmp_path)
    assert "raise-attention" in compiled.applied
    assert "v_mfma" in assembly


@pytest.mark.parametrize("keys, masks, rounds_scores", [(80, False, True), (64, True, True), (64, False, False)])
def test_attention_that_irees_op_would_change_or_slow_stays_in_parts(keys, masks, rounds_scores):
    p = Program()

    def mask(scores):
        return p.map("arith.addf", scores, p.input(keys)) if masks else scores

    compiled = Compiled(p.returning(in_halves(p, 64, keys, mask, rounds_scores)).text, target=MI300)
    assert "not-irees-attention" in compiled.refused
    assert "raise-attention" not in compiled.applied
