import pytest

import iree_fusion_ext as fusion
from iree_fusion_ext.compiler import targets
from iree_fusion_ext.runtime import architectures
from iree_fusion_ext.target import costs
from tests.programs import Program
from tests.samples import SAMPLES, text_of
from tests.samples.reductions import norm
from tests.support import EXAMPLE, Compiled, case

FAMILIES = [
    "transposed_and_broadcast_chain_static",
    "residual_block_static",
    "convolution_with_row_bias_static",
    "norm_layer_norm",
    "unequal_projections_many_rows",
    "consecutive_integer_matmuls_static",
]


@pytest.mark.parametrize("target", ["rocm:gfx942", "rocm:gfx1100", "cuda:sm_80", "vulkan:rdna3"])
@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_cross_compiles(name, target):
    rules = SAMPLES[name].rules
    if "hoist-encodings" in rules and target.startswith("vulkan"):
        name = "epilogue_of_an_encoded_matmul_static"  # With signs that are extended by hand, IREE encodes nothing.
    assert {each.rule for each in Compiled(text_of(name), *rules, target=target).report.applied} == set(rules)


@pytest.mark.parametrize("target", ["rocm:gfx942", "cuda:sm_80"])
@pytest.mark.parametrize("name", ["norm_with_unit_axes_many_rows", "norm_with_unit_axes_one_row"])
def test_a_norm_with_unit_axes_is_one_dispatch(name, target):
    assert Compiled(text_of(name), target=target).report.dispatch_count == 1


@pytest.mark.parametrize("target", ["rocm:gfx942", "cuda:sm_80"])
def test_a_sum_scaled_by_another_sum_is_one_dispatch(target):
    p = Program()
    p.returning(norm(p, "sum_of_normalized", 512, 768))
    assert Compiled(p.text, target=target).report.dispatch_count == 1


@pytest.mark.parametrize(("padding", "dispatches"), [(0, 1), (1, 2)])
def test_rocm_takes_a_stride_that_leaves_pixels_unread(padding, dispatches):
    p, border = Program(), [0, padding, padding, 0]
    image = p.pad(p.input(1, 28, 28, 128), border, border)
    p.returning(p.relu(p.conv("conv_2d_nhwc_hwcf", image, p.input(3, 3, 128, 256), (2, 2), bias=p.input(256))))
    assert Compiled(p.text, target="rocm:gfx942").report.dispatch_count <= dispatches


def test_rocm_takes_a_dynamic_sum_of_a_scalar():
    assert Compiled(case("bc_dynamic_sum_of_a_scalar"), target="rocm:gfx942").report.dispatch_count == 1


@pytest.mark.parametrize("family", architectures.KNOWN)
def test_iree_knows_every_listed_architecture(family):
    for each in architectures.choices(family):
        assert (
            b"iree_gpu.target"
            in Compiled("module {}", target=f"{family}:{each}", flags=["--compile-to=preprocessing"]).module
        )


def test_an_unknown_nvidia_gpu_gets_the_nearest_older_one():
    nearest = {"sm_72": "sm_70", "sm_88": "sm_87", "sm_90": "sm_80", "sm_100a": "sm_80", "sm_130": "sm_120"}
    assert {each: targets.resolve(f"cuda:{each}").name[5:] for each in nearest} == nearest
    assert architectures.parse_dump("cuda", "- gpu-compute-capability: 9.0") == ["sm_90"]
    assert architectures.parse_dump("rocm", "- gpu-arch-name: gfx90a:sramecc+:xnack-") == ["gfx90a"]


def test_irees_own_flags_choose_the_target():
    target = targets.resolve(None, ["--iree-hal-target-device=hip", "--iree-rocm-target=gfx942"])
    assert (target.family, target.flags, target.script.name) == ("rocm", (), "gpu.mlir")


def test_data_tiling_is_chosen_from_the_ir():
    p = SAMPLES["consecutive_integer_matmuls_static"].program()
    assert Compiled(p.text, disable=["narrow-products", "form-kernels"]).check(p.inputs, p.expected).report.data_tiling
    assert Compiled(p.text, target="cpu:x86-64").report.data_tiling
    assert not Compiled(p.text, target="cpu:haswell").report.data_tiling
    assert not Compiled(text_of("dense_layer_streamed")).report.data_tiling


@pytest.mark.parametrize(
    "name, flags",
    [
        ("cpu:neoverse-n1", []),
        ("cpu:neoverse-n1", ["--iree-llvmcpu-target-triple=aarch64-linux-gnu"]),
        (None, ["--iree-llvmcpu-target-triple=aarch64-linux-android", "--iree-llvmcpu-target-cpu=cortex-a76"]),
    ],
)
def test_aarch64_has_costs_of_its_own(name, flags):
    target = targets.resolve(name, flags)
    assert target.costs is costs.AARCH64
    assert sum("triple" in each for each in [*target.flags, *flags]) == 1


def test_rocm_resources_are_reported_without_a_device():
    ours, stock = fusion.bench(EXAMPLE, target="rocm:gfx942").results
    assert ours.resources["kernels"] > 0
    assert ours.resources["registers"] > 0
    assert ours.resources["spills"] <= stock.resources["spills"]


@pytest.mark.parametrize("stays_plain", [False, True])
@pytest.mark.parametrize("dynamic", [[], [0]])
def test_tiled_matmuls_with_an_epilogue_between_compile_for_avx512(dynamic, stays_plain):
    p = Program()
    product = p.matmul(p.input(128, 64, dynamic=dynamic), p.input(64, 1536))
    hidden = p.map("math.tanh", p.map("arith.addf", product, p.input(1536), spec="mn,n->mn"))
    p.returning(p.matmul(p.add_index(hidden, 0) if stays_plain else hidden, p.input(1536, 64)))
    avx512 = ["--iree-llvmcpu-target-triple=x86_64-linux-gnu", "--iree-llvmcpu-target-cpu=skylake-avx512"]
    assert Compiled(p.text, disable=["form-kernels"], flags=avx512).report.data_tiling
    Compiled(p.text, disable=["form-kernels"]).check(p.inputs, p.expected, tolerance=1e-5)
