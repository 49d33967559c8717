"""Products that round their operands, to bf16 or to bytes in blocks, and the CPUs' matrix instructions."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from onnx import numpy_helper

import iree_fusion_ext as fusion
from runtime_tests.processors import options_for, runner_for
from tests.onnx_models import given, integers, normal, one_node, session_of
from tests.programs import Program
from tests.samples.integers import any_bytes, widened
from tests.support import Compiled, assert_results, small

BF16 = ml_dtypes.bfloat16
# For each, its instructions for bf16, for unsigned bytes and for signed ones.
INSTRUCTIONS = {
    "cooperlake": ("vdpbf16ps", "vpdpbusd", "vpdpbusd"),
    "amx": ("tdpbf16ps", "tdpbusd", "tdpbusd"),
    "neoverse-v1": ("bfmmla", "usmmla", "smmla"),
}
# Rows, depth, columns, and whether the rows are dynamic. Those have every kind of tail.
SIZES = [(64, 128, 288, False), (37, 78, 550, False), (13, 55, 1300, False), (55, 96, 400, True), (1, 64, 700, True)]


@pytest.fixture
def check(request, processor, tmp_path):
    """Runs a program on the processor, and gives the module's report and its assembly."""
    run, (target, flags) = runner_for(processor, request, tmp_path), options_for(processor)

    def check(p, wanted, *rules, **options):
        dump = f"--iree-hal-dump-executable-intermediates-to={tmp_path}"
        compiled = Compiled(p.text, *rules, target=target, flags=[*flags, dump], **options)
        assert_results(run(compiled.module, p.inputs, wanted), wanted)
        return compiled, "".join(path.read_text() for path in tmp_path.glob("*.s")).split()

    return check


def inexact(*shape):
    """Each is a little off a small integer other than zero, to which bf16 rounds it."""
    whole = small(*shape)
    return np.where(whole == 0, 1, whole) * np.float32(1 + 2**-10)


def as_rounded(write):
    """A program on such values, and its results on their roundings."""
    drawn = []

    def draw(*shape):
        drawn.append(inexact(*shape))
        return drawn[-1]

    p = write(Program(), draw)
    rounded = (array.astype(BF16).astype(np.float32) for array in drawn)
    return p, write(Program(), lambda *_: next(rounded)).expected


@pytest.mark.parametrize("processor", INSTRUCTIONS)
def test_products_round_to_bf16_on_request(check, processor):
    def write(p, draw):
        return p.returning(
            *(
                p.matmul(p.input(array=draw(rows, depth), dynamic=[0] * is_open), p.weight(array=draw(depth, columns)))
                for rows, depth, columns, is_open in SIZES
            )
        )

    compiled, assembly = check(*as_rounded(write), precision="bf16")
    assert compiled.report.rewrites_by_kind["round-products", "pair-the-operands"] == len(SIZES)
    assert INSTRUCTIONS[processor][0] in assembly


@pytest.mark.parametrize("processor", INSTRUCTIONS)
def test_convolutions_round_to_bf16_on_request(check, processor):
    def write(p, draw):
        image = p.pad(p.input(array=draw(1, 29, 27, 32)), (0, 1, 1, 0), (0, 1, 1, 0))
        strided = p.conv("conv_2d_nhwc_hwcf", image, p.weight(array=draw(3, 3, 32, 72)), (2, 2))
        planes = p.pad(p.input(array=draw(2, 3, 40, 45)), (0, 0, 2, 2), (0, 0, 2, 2))
        return p.returning(strided, p.conv("conv_2d_nchw_fchw", planes, p.weight(array=draw(64, 3, 5, 5))))

    compiled, assembly = check(*as_rounded(write), precision="bf16")
    assert compiled.report.rewrites_by_kind["round-products", "pair-the-operands"] == 2
    assert INSTRUCTIONS[processor][0] in assembly


@pytest.mark.parametrize("processor", ["cooperlake"])
def test_a_result_that_others_need_exact_is_rounded_once_where_it_is_stored(check):
    p = Program()
    x = p.map("arith.negf", p.input(array=inexact(96, 256), dynamic=[0]))
    weights = [small(256, 192), small(256, 320)]
    p.returning(x, *(p.matmul(x, p.weight(array=array)) for array in weights))
    rounded = x.array.astype(BF16).astype(np.float32)
    compiled, _ = check(p, [x.array, *(rounded @ array for array in weights)], precision="bf16")
    assert compiled.report.dispatch_count == 3


@pytest.mark.parametrize("processor", INSTRUCTIONS)
def test_a_program_in_bf16_takes_those_instructions_unasked(check, processor):
    p = Program()
    p.returning(p.matmul(p.input(48, 256, dtype=BF16), p.weight(256, 320, dtype=BF16), dtype=np.float32))
    assert INSTRUCTIONS[processor][0] in check(p, p.expected)[1]


@pytest.mark.parametrize("rules", [(), ("round-products", "form-kernels")])
def test_nothing_is_rounded_unasked_and_explain_mentions_the_option(rules):
    p = Program()
    p.returning(p.matmul(p.input(64, 256), p.weight(256, 320)))
    compiled = Compiled(p.text, *rules, target="cpu:cooperlake")
    assert "pair-the-operands" not in compiled.applied
    assert "needs-precision" in compiled.refused
    assert "needs-precision" not in Compiled(p.text, *rules, target="cpu:haswell").refused


@pytest.mark.parametrize("processor", ["cooperlake"])
def test_verify_allows_for_the_rounding_and_no_more(check):
    p = Program()
    text = p.returning(p.matmul(p.input(64, 256), p.weight(array=normal(256, 320)))).text
    outcome = fusion.verify(text, precision="bf16", target="cpu:cooperlake")
    assert outcome.ok
    assert outcome.against_stock[0].error > 1e-4
    assert fusion.verify(text, target="cpu:cooperlake").against_stock[0].tolerance == 1e-4


def test_another_precision_is_refused():
    with pytest.raises(fusion.FusionError, match="must be f32 or bf16"):
        fusion.compile_str("module {}", precision="f8")


@pytest.mark.parametrize("is_signed", [False, True])
@pytest.mark.parametrize("processor", ["amx", "neoverse-v1"])
def test_bytes_are_exact_in_matrix_instructions(check, processor, is_signed):
    p = Program()

    def product(rows, depth, columns, is_open):
        data = widened(p, p.input(array=any_bytes(rows, depth), dynamic=[0] * is_open), "i32", unsigned=not is_signed)
        return p.matmul(data, widened(p, p.weight(array=any_bytes(depth, columns)), "i32"))

    p.returning(*(product(*sizes) for sizes in SIZES))
    assert INSTRUCTIONS[processor][1 + is_signed] in check(p, p.expected)[1]


def in_blocks(bits, block, x, *, zeros=False, columns=53, **attributes):
    blocks = -(-x.array.shape[-1] // block)
    packed = integers(0, 256, columns, blocks, block * bits // 8, dtype=np.uint8)
    scales = (2.0 ** integers(-2, 2, columns * blocks)).astype(np.float32)
    points = integers(0, 256, columns * -(-blocks * bits // 8), dtype=np.uint8) if zeros else None
    sizes = {"K": x.array.shape[-1], "N": columns, "block_size": block, "bits": bits}
    return one_node("com.microsoft.MatMulNBits", x, packed, scales, points, **sizes, **attributes)


def rounded_in_blocks(x, block):
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % block)])
    blocks = padded.reshape(*x.shape[:-1], -1, block)
    peaks = np.abs(blocks).max(-1, keepdims=True)
    steps = np.rint(blocks / np.where(peaks, peaks, 1) * np.float32(127))
    return (steps * peaks / np.float32(127)).reshape(padded.shape)[..., : x.shape[-1]]


@pytest.mark.parametrize("bits, block, depth, zeros", [(4, 32, 96, False), (4, 128, 300, True), (8, 64, 192, False)])
@pytest.mark.parametrize("processor", ["x86-64-v2", "haswell", "cascadelake", "neoverse-n1"])
def test_accuracy_level_4_rounds_the_data_in_blocks(request, processor, bits, block, depth, zeros, tmp_path):
    run, x = runner_for(processor, request, tmp_path), normal(2, 7, depth) * np.float32(np.logspace(-3, 3, 7))[:, None]
    x[0, 1, :block] = 0
    exact, model = (in_blocks(bits, block, given(x, "b", "s"), zeros=zeros, accuracy_level=n)[0] for n in (0, 4))
    module = fusion.compile_str(model, target=f"cpu:{processor}", fallback=False)
    for data in (x, x[:1, :1]):
        [want] = session_of(exact).run(None, {"x0": rounded_in_blocks(data, block)})
        [result] = run(module, [data], [want])
        assert (np.abs(result - want) <= 1e-5 * np.abs(want).max(-1, keepdims=True)).all()


def test_a_block_that_is_not_finite_spoils_only_its_row():
    x = normal(4, 64)
    x[1, 5], x[2, 40] = np.nan, np.inf
    [result] = fusion.load(fusion.compile_str(in_blocks(4, 32, given(x), accuracy_level=4)[0], fallback=False))(x)
    assert np.isfinite(result).tolist() == [[is_clean] * 53 for is_clean in (True, False, False, True)]


def test_blocks_are_rounded_in_one_dispatch_and_verify_allows_for_it():
    outcome = fusion.verify(in_blocks(4, 32, given(normal(9, 128), "rows"), accuracy_level=4)[0])
    assert outcome.ok
    assert outcome.report.dispatch_count == 2


@pytest.mark.parametrize("backend", ["vulkan", "rocm", "cuda"], indirect=True)
def test_a_gpu_keeps_the_data_as_it_is(backend):
    exact, model = (in_blocks(4, 32, given(normal(5, 96)), accuracy_level=level)[0] for level in (0, 4))
    program = fusion.load(fusion.compile_str(model, target=backend.target, fallback=False))
    assert_results(program(normal(5, 96)), session_of(exact).run(None, {"x0": normal(5, 96)}), 1e-5)


def test_g_idx_gives_each_row_of_the_weights_its_scale_and_zero_point():
    """By the specification. ONNX Runtime 1.32 takes 8 for every packed zero point if there is a `g_idx`."""
    model, feed = in_blocks(4, 16, given(normal(5, 48)), zeros=True)
    packed, scales, zeros = (numpy_helper.to_array(tensor).reshape(53, -1) for tensor in model.graph.initializer)
    groups = np.random.default_rng(0).permutation(np.arange(48, dtype=np.int32) // 16)
    model.graph.initializer.append(numpy_helper.from_array(groups, "groups"))
    model.graph.node[0].input.append("groups")
    steps, zeros = (np.float32(np.stack([pairs & 15, pairs >> 4], -1)).reshape(53, -1) for pairs in (packed, zeros))
    want = feed["x0"] @ ((steps - zeros[:, groups]) * scales[:, groups]).T
    assert_results(fusion.load(fusion.compile_str(model, fallback=False))(feed), [want], 1e-5)


def test_bytes_and_their_peaks_may_also_be_read_before_their_sums():
    p = Program()
    x = p.input(array=np.where(np.arange(32) == 5, 4, small(6, 32)).astype(np.float32) * 4)
    peaks = p.reduce("arith.maximumf", x, "ab->a", -np.inf)
    steps = p.convert("arith.fptosi", p.map("arith.subf", x, peaks, spec="ab,a->ab"), "i8")
    wide = p.convert("arith.extsi", p.collapse(steps, [0, 1]), "i32")
    sums = p.reduce("arith.addi", p.convert("arith.extsi", steps, "i32"), "ab->a")
    Compiled(p.returning(wide, sums, steps, peaks).text).check(p.inputs, p.expected)


@pytest.mark.parametrize("rows, columns", [(3, 32), (6, 20)])
def test_bytes_of_which_only_some_are_summed_are_all_stored(rows, columns):
    p = Program()
    x = p.input(array=small(6, 32) * 4)
    peaks = p.reduce("arith.maximumf", x, "ab->a", -np.inf)
    steps = p.convert("arith.fptosi", p.map("arith.subf", x, peaks, spec="ab,a->ab"), "i8")
    some = p.slice(steps, (0, rows, 1), (0, columns, 1))
    sums = p.reduce("arith.addi", p.convert("arith.extsi", some, "i32"), "ab->a")
    Compiled(p.returning(sums, steps, peaks).text).check(p.inputs, p.expected)


def test_peaks_of_which_only_some_are_used_are_all_stored():
    p = Program()
    x = p.input(array=small(6, 32) * 4)
    peaks = p.reduce("arith.maximumf", x, "ab->a", -np.inf)
    shifted = p.map("arith.subf", p.input(3, 32), p.slice(peaks, (0, 3, 1)), spec="ab,a->ab")
    Compiled(p.returning(p.convert("arith.fptosi", shifted, "i8"), peaks).text).check(p.inputs, p.expected)


def test_the_command_explain_names_the_option(tmp_path):
    p = Program()
    (tmp_path / "model.mlir").write_text(p.returning(p.matmul(p.input(64, 256), p.weight(256, 320))).text)
    command = [sys.executable, "-m", "iree_fusion_ext", "explain", tmp_path / "model.mlir", "--target=cpu:cooperlake"]
    assert "--precision=bf16 would make 1 of the products faster" in subprocess.check_output(command, text=True)


def test_a_filter_of_halves_is_not_stored_transformed():
    p = Program()
    filter_ = p.weight(3, 3, 192, 192, dtype=np.float16)
    p.returning(p.conv("conv_2d_nhwc_hwcf", p.input(1, 30, 30, 192, dtype=np.float16), filter_))
    compiled = Compiled(p.text).check(p.inputs, p.expected, tolerance=2e-3)
    assert "winograd" in compiled.applied
    assert len(compiled.module) < 3 * filter_.array.nbytes
