"""The GPU back end's kernels: their results, their number, and the schedules that a script can ask for."""

import numpy as np
import pytest

from tests.programs import Program
from tests.samples import reductions
from tests.samples.attention import attention
from tests.samples.quantized import quantized_matmul
from tests.support import Compiled, assert_results, gpu_script_with, small

GPUS = pytest.mark.parametrize("backend", ["vulkan", "rocm", "cuda"], indirect=True)
TAKES_EMPTY_TENSORS = pytest.mark.parametrize("backend", ["rocm", "cuda"], indirect=True)


def dispatches(backend, p, tolerance=0, **options):
    return backend.check(p.text, p.inputs, p.expected, tolerance=tolerance, **options).report.dispatch_count


@GPUS
@pytest.mark.parametrize("length, dynamic", [(7, ()), (385, (0,)), (20_000, ())])
@pytest.mark.parametrize("name", ["softmax", "layer_norm", "group_norm"])
def test_a_norm_is_one_dispatch_at_any_row_length(backend, name, length, dynamic):
    p = Program()
    assert dispatches(backend, p.returning(reductions.norm(p, name, 9, length, dynamic)), 1e-4) == 1


@GPUS
def test_a_convolution_takes_its_padding_bias_and_residual(backend):
    p = Program()
    x = p.input(2, 11, 13, 19)
    y = p.conv("conv_2d_nhwc_hwcf", p.pad(x, [0, 1, 1, 0], [0, 1, 1, 0]), p.weight(3, 3, 19, 19), bias=p.weight(19))
    assert dispatches(backend, p.returning(p.relu(p.map("arith.addf", y, x)))) == 1


@GPUS
def test_joined_products_are_read_in_place(backend):
    p = Program()
    x = p.input(40, 48)
    q, k, v = (p.transpose(p.expand(p.matmul(x, p.weight(48, 24)), [1, 40], [3, 8]), 0, 2, 1, 3) for _ in range(3))
    assert dispatches(backend, p.returning(attention(p, q, k, v)), 1e-4) == 2


@GPUS
def test_a_long_product_with_few_results_is_split(backend):
    p = Program()
    assert dispatches(backend, p.returning(p.relu(p.matmul(p.input(9, 12_000), p.input(12_000, 10))))) == 2


@pytest.mark.parametrize("backend", ["cuda", "vulkan"], indirect=True)
def test_a_deep_convolution_is_split_and_its_shortcut_is_not(backend):
    p = Program()
    deep = p.conv(
        "conv_2d_nhwc_hwcf", p.pad(p.input(1, 5, 7, 384), [0, 1, 1, 0], [0, 1, 1, 0]), p.weight(3, 3, 384, 40)
    )
    shortcut = p.conv("conv_2d_nhwc_hwcf", p.input(1, 9, 13, 24), p.weight(1, 1, 24, 40), strides=[2, 2])
    assert dispatches(backend, p.returning(p.relu(p.map("arith.addf", deep, shortcut)))) == 2


@GPUS
def test_a_decoding_step_is_one_dispatch(backend):
    p = Program()
    x = reductions.norm(p, "rms_norm", 1, 300)
    gated = p.map("arith.mulf", p.relu(p.matmul(x, p.weight(300, 520))), p.matmul(x, p.weight(300, 520)))
    assert dispatches(backend, p.returning(gated), 1e-5) == 1


@GPUS
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("bits", [8, 4])
def test_narrow_weights_are_widened_in_registers(backend, bits, transposed):
    p = Program()
    p.returning(quantized_matmul(p, 1, 512, 256, bits, group=128, zero_point=True, transposed=transposed))
    report = backend.check(p.text, p.inputs, p.expected).report
    assert report.dispatch_count == 1
    assert report.peak_bytes < 1.25 * 512 * 256 * bits / 8


@GPUS
def test_one_attention_module_takes_every_length(backend):
    def program(queries, keys):
        p = Program()
        q, k, v = (p.input(2, 3, *shape, dynamic=[2]) for shape in [(queries, 8), (keys, 8), (keys, 20)])
        hidden = np.where(np.arange(keys) > np.arange(queries)[:, None] - 1, np.finfo(np.float32).min, 0)
        mask = p.input(array=hidden.astype(np.float32), dynamic=[0, 1])
        return p.returning(attention(p, q, k, v, mask=lambda scores: p.map("arith.addf", scores, mask)))

    compiled = Compiled(program(5, 7).text, target=backend.target)
    assert compiled.report.dispatch_count == 1
    loaded = compiled.load(*backend.devices)
    for p in (program(*sizes) for sizes in [(1, 1), (1, 300), (31, 65), (33, 64), (70, 129)]):
        assert_results(loaded(*p.inputs), p.expected, 1e-5)


@GPUS
def test_one_product_module_takes_every_size(backend):
    def program(m, n, k):
        p = Program()
        return p.returning(p.relu(p.matmul(p.input(m, k, dynamic=[0, 1]), p.input(k, n, dynamic=[0, 1]))))

    loaded = Compiled(program(3, 4, 5).text, target=backend.target).load(*backend.devices)
    for p in (program(*sizes) for sizes in [(1, 1, 1), (31, 65, 3), (64, 64, 64), (13, 15, 1025)]):
        assert_results(loaded(*p.inputs), p.expected)


@TAKES_EMPTY_TENSORS
@pytest.mark.parametrize("rows, depth", [(0, 4), (4, 0)])
def test_a_product_may_be_empty(backend, rows, depth):
    p = Program()
    dispatches(backend, p.returning(p.matmul(p.input(rows, depth, dynamic=[0, 1]), p.input(depth, 5, dynamic=[0]))))


@TAKES_EMPTY_TENSORS
@pytest.mark.parametrize("width", [5, 0])
def test_a_slice_that_is_copied_may_be_empty(backend, width):
    p = Program()
    whole = p.relu(p.input(4, 9, width, dynamic=[2]))
    dispatches(
        backend, p.returning(p.insert(p.map("arith.negf", p.slice(whole, None, (0, 6, 1), None)), whole, [0, 1, 0]))
    )


@GPUS
@pytest.mark.parametrize("rules", [("form-kernels",), ("hoist-encodings", "form-kernels")])
def test_a_kernel_of_constants_runs_on_the_device(backend, rules):
    p = Program()
    p.returning(p.map("arith.addf", p.input(5, 7), p.matmul(p.weight(5, 6), p.weight(6, 7))))
    assert "compute-constants-on-the-device" in {
        each.code for each in backend.check(p.text, p.inputs, p.expected, *rules).report.decisions
    }


@GPUS
def test_a_function_that_only_copies_uses_the_buffers_of_each_call(backend):
    p = Program()
    p.returning(p.concat(0, p.input(4, 8), p.input(3, 8)))
    program = Compiled(p.text, target=backend.target).load(backend.devices[0])
    calls = [[small(4, 8), small(3, 8)] for _ in range(3)]
    resident = [list(map(program.to_device, parts)) for parts in calls]
    assert_results([program(*parts)[0] for parts in resident], list(map(np.concatenate, calls)))


@GPUS
@pytest.mark.parametrize(
    "options, count", [("{threads = 64, tile = [8, 32]}", 1), ("{team = 4}", 1), ("{split = 3}", 2)]
)
def test_a_script_sets_the_schedule(backend, options, count, tmp_path):
    p = Program()
    p.returning(p.relu(p.matmul(p.input(37, 150), p.input(150, 45))))
    assert dispatches(backend, p, script=gpu_script_with(options, tmp_path)) == count


@GPUS
@pytest.mark.parametrize("stored", ["nothing", "itself", "its first value"])
def test_a_kernel_may_read_only_a_mutable_global_that_never_changes(backend, stored):
    p, first = Program(), small(31, 20)
    state = p.load("state", first, first)
    if stored != "nothing":
        p.store("state", state if stored == "itself" else p.weight(array=first))
    p.returning(p.matmul(state, p.weight(20, 12)))
    backend.check(p.text, p.inputs, p.expected)
