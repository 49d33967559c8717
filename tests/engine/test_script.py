import pytest

from iree_fusion_ext.compiler.versions import TRANSFORMS
from iree_fusion_ext.errors import FusionError
from tests import support
from tests.samples import text_of
from tests.support import ROOT, case, optimize

MLP = support.MLP.read_text()
FAMILIES = {
    "elementwise": (case("ew_stacked_diamonds"), "fuse-producers"),
    "layouts": (text_of("residual_block_static"), "make-channels-last"),
    "conv_as_gemm": (case("rs_conv_row_and_column_bias"), "sink-reshape"),
    "reductions": (text_of("norm_layer_norm"), "share-a-dispatch"),
    "horizontal": (text_of("unequal_projections_one_row"), "merge-epilogues"),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_has_a_script(name):
    text, code = FAMILIES[name]
    assert code in optimize(text, script=TRANSFORMS / f"{name}.mlir").applied


def test_the_default_pipeline_is_the_script(tmp_path):
    """Also the canary for calling rules through `func.call`, which leans on the bindings' `attach`."""
    lines = (TRANSFORMS / "common.mlir").read_text().splitlines()
    (tmp_path / "less.mlir").write_text("\n".join(line for line in lines if "hoist_layouts" not in line))
    assert optimize(text_of("channels_first_plain")).count("linalg.conv_2d_nhwc_hwcf") == 1
    assert (
        optimize(text_of("channels_first_plain"), script=tmp_path / "less.mlir").count("linalg.conv_2d_nchw_fchw") == 1
    )


def test_rules_mix_with_upstream_tiling():
    result = optimize(MLP, script=ROOT / "examples" / "scripts" / "tile_and_fuse.mlir")
    assert (result.count("scf.for"), result.count("linalg.matmul"), result.count("linalg.map")) == (1, 1, 1)


def _edited(tmp_path, old, new):
    (tmp_path / "edited.mlir").write_text((TRANSFORMS / "elementwise.mlir").read_text().replace(old, new))
    return tmp_path / "edited.mlir"


def test_only_confines_a_rule(tmp_path):
    assert not optimize(MLP, script=_edited(tmp_path, "() : ()", '() {only = "absent"} : ()')).applied


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("() : ()", "() {colour = 1} : ()", "has no option 'colour'"),
        ("fuse_elementwise", "fuse_nothing", r"edited.mlir:\d+:\d+: there is no rule @fusion.fuse_nothing"),
        ("@__transform_main", "@other", "needs a transform.named_sequence"),
        ("transform.yield", "transform.yield oops", r"edited.mlir:\d+"),
        ("with_named_sequence", "with_named_sequence, fusion.version = 2", "version 2"),
        ("  func.func", "transform.named_sequence private @absent.graph()\nfunc.func", "has no body"),
    ],
)
def test_a_bad_script_is_named(tmp_path, old, new, message):
    with pytest.raises(FusionError, match=message):
        optimize(MLP, script=_edited(tmp_path, old, new))
