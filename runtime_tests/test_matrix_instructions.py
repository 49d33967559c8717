"""Products, convolutions and attention in matrix instructions, on each device that has them."""

import ml_dtypes
import numpy as np
import pytest

from iree_fusion_ext.runtime import devices, vulkan
from tests import emulator
from tests.programs import Program
from tests.samples.attention import in_halves
from tests.support import Compiled, Stock, assert_results

TYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16, "i8": np.int8}
HALVES_AND_BYTES = ["f16", "bf16", "i8"]
TAKEN = {"rocm:gfx942": [*TYPES], "rocm:gfx1100": HALVES_AND_BYTES, "cuda:sm_80": HALVES_AND_BYTES, "vulkan": ["f16"]}


@pytest.fixture
def target(request, backend):
    """One of `TAKEN`. Real hardware takes only its own."""
    name, driver = request.param, backend.devices[0]
    if driver == "vulkan" and not vulkan.capabilities(devices.find(driver).path).matrix_shapes:
        is_required = "vulkan-matrices" in request.config.getoption("--require-device")
        (pytest.fail if is_required else pytest.skip)("this Vulkan device has no cooperative matrices")
    return name if "emulator" in devices.find(driver).name else backend.target


def on(*targets):
    return pytest.mark.parametrize("backend, target", [(name.split(":")[0], name) for name in targets], indirect=True)


def checked(p, target, compile_=Compiled, tolerance=0):
    """The module, and the share of its multiply-adds that are in matrix instructions. Only emulators count those."""
    compiled = compile_(p.text, target=target)
    program = compiled.load()
    with emulator.recording() as commands:
        assert_results(program(*p.inputs), p.expected, tolerance)
    if not commands:
        return compiled, None
    in_matrices = sum(command.matrix_multiply_adds for command in commands)
    return compiled, in_matrices / (in_matrices + sum(command.multiply_adds for command in commands))


def for_each_type(p, target, write):
    types = TAKEN.get(target, ["f16"])
    return p.returning(*(write(TYPES[name], np.int32 if name == "i8" else np.float32) for name in types))


@on(*TAKEN)
@pytest.mark.parametrize(
    "rows, depth, columns, dynamic",
    [(200, 192, 136, ()), (37, 75, 45, ()), (53, 104, 70, (0,)), (19, 41, 23, (0, 1))],
    ids=["whole chunks", "ragged", "any rows", "any size"],
)
def test_a_product(backend, target, rows, depth, columns, dynamic):
    p = Program()

    def product(dtype, summed):
        is_open = len(dynamic) == 2
        right = (
            p.input(depth, columns, dtype=dtype, dynamic=dynamic) if is_open else p.weight(depth, columns, dtype=dtype)
        )
        return p.matmul(p.input(rows, depth, dtype=dtype, dynamic=dynamic), right, dtype=summed)

    _, share = checked(for_each_type(p, target, product), target)
    assert share is None or share > 0.99, "the rest divide positions by a size"


@on(*TAKEN)
def test_a_convolution_takes_its_padding_and_its_epilogue(backend, target):
    p, border = Program(), [0, 1, 2, 0]

    def layer(dtype, summed):
        image = p.pad(p.input(2, 11, 13, 48, dtype=dtype, dynamic=[0]), border, border, dtype(0))
        filter_, bias = p.weight(3, 3, 48, 40, dtype=dtype), p.weight(40, dtype=summed)
        return p.conv("conv_2d_nhwc_hwcf", image, filter_, strides=[2, 1], bias=bias, dtype=summed, dynamic=[0])

    compiled, share = checked(for_each_type(p, target, layer), target)
    assert (compiled.report.dispatch_count, share or 1) == (len(p.expected), 1)


@on(*TAKEN)
def test_sibling_products_are_one_dispatch(backend, target):
    p = Program()
    x = p.input(70, 64, dtype=np.float16)
    gate, up = (p.matmul(x, p.weight(64, 88, dtype=np.float16), dtype=np.float32) for _ in range(2))
    compiled, share = checked(p.returning(p.map("arith.mulf", p.relu(gate), up)), target)
    assert (compiled.report.dispatch_count, share or 1) == (1, 1)


@on(*TAKEN)
@pytest.mark.parametrize("keys", [128, 83])
def test_attention_in_halves_streams_its_keys(backend, target, keys):
    p = Program()
    mask = p.input(array=np.where(np.arange(keys) % 7 == 3, -np.inf, 0).astype(np.float32))
    p.returning(in_halves(p, 1100, keys, lambda scores: p.map("arith.addf", scores, mask)))
    compiled, share = checked(p, target, tolerance=2e-3)
    assert compiled.report.dispatch_count == 1
    assert share is None or share > 0.8, "the rest are in the exponentials"


@on("cuda:sm_80", "rocm:gfx1100")
def test_f32_is_never_rounded_to_suit_an_instruction(backend, target):
    p = Program()
    p.returning(p.matmul(p.input(array=np.full((64, 64), 1 + 2**-15, np.float32)), p.input(64, 64)))
    assert checked(p, target)[1] in (0, None)


@on("cuda:sm_70", "cuda:sm_75")
def test_a_device_without_them_gets_the_ordinary_kernel(backend, target):
    p = Program()
    p.returning(p.matmul(p.input(64, 96, dtype=np.float16), p.weight(96, 80, dtype=np.float16), dtype=np.float32))
    assert checked(p, target)[1] in (0, None)


@on("rocm:gfx942", "rocm:gfx1100")
def test_stock_irees_kernels_prove_the_emulators_layouts(backend, target):
    p = Program()

    def product(dtype, summed):
        return p.matmul(p.input(128, 256, dtype=dtype), p.input(256, 192, dtype=dtype), dtype=summed)

    assert checked(for_each_type(p, target, product), target, Stock)[1] in (1, None)
