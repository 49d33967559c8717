import os
import re
import shutil
import subprocess

import pytest

import iree_fusion_ext as fusion
from tests.programs import Program
from tests.support import EXAMPLE, ROOT, Compiled, Stock, cli

STRIP = "--iree-vm-bytecode-module-strip-source-map"
HOSTILE = "<script>document.title='run'</script>&amp;\\N"


def layers(count):
    p = Program()
    x = p.input(1, 300)
    for _ in range(count):
        x = p.relu(p.matmul(x, p.input(300, 300)))
    return p.returning(x).text


def test_repeated_layers_are_one_row_with_a_reason():
    [boundary] = fusion.explain(layers(6)).boundaries
    assert (boundary.count, boundary.bytes, boundary.outcome) == (5, 5 * 300 * 4, "not worth it")
    assert boundary.code != "no-rule"


def test_the_kernels_of_one_convolution_each_get_their_own_reason():
    explanation = fusion.explain(EXAMPLE)
    winograd = [node for node in explanation.after.nodes if node.location.endswith("cnn.mlir:24:12")]
    assert len({node.site for node in winograd}) == len(winograd) >= 5
    assert not {"constant-result", "no-rule"} & {each.code for each in explanation.boundaries}


def script_with(line, folder):
    """The default script, with the line in place of the call to its rule."""
    call = line.partition(" {")[0]
    common, cpu = ((ROOT / "transforms" / f"{name}.mlir").read_text() for name in ("common", "cpu"))
    text = cpu if call in cpu else common
    (folder / "script.mlir").write_text(text.replace(f"{call} : () -> ()", line))
    return folder / "script.mlir"


def test_the_line_that_a_row_gives_removes_its_boundary(tmp_path):
    p = Program()
    text = p.returning(p.matmul(p.matmul(p.input(60, 500), p.input(500, 400)), p.input(400, 16))).text
    boundary = next(each for each in fusion.explain(text).boundaries if each.type == "tensor<60x400xf32>")
    assert boundary.microseconds > 0
    changed = fusion.explain(text, script=script_with(boundary.remedy, tmp_path))
    assert boundary.type not in [each.type for each in changed.boundaries]


def test_an_illegal_fusion_has_no_remedy():
    p = Program()
    p.returning(p.pad(p.matmul(p.input(3, 4), p.input(4, 5)), [1, 0], [0, 1]))
    [boundary] = fusion.explain(p.text).boundaries
    assert (boundary.outcome, boundary.remedy) == ("illegal", "")


def test_a_copy_is_blamed_on_the_rewrite_that_left_it_and_the_users_own_is_not(tmp_path):
    def copies(text, **options):
        return [each for each in fusion.explain(text, **options).boundaries if each.outcome == "a copy"]

    p = Program()
    text = p.returning(p.conv("conv_2d_nchw_fchw", p.input(1, 96, 20, 20), p.weight(128, 96, 2, 2))).text
    [copy] = copies(text)
    assert copy.reason.startswith("hoist-layouts left it here")
    assert copies(text, script=script_with(copy.remedy, tmp_path), disable=["conv-to-gemm"]) == []
    p = Program()
    image = p.transpose(p.input(1, 96, 20, 20), 0, 2, 3, 1)
    assert copies(p.returning(p.conv("conv_2d_nhwc_hwcf", image, p.weight(2, 2, 96, 128))).text) == []


def test_a_row_names_the_models_own_nodes():
    names = iter(["first", "second"])
    text = re.sub(r"linalg.matmul .*", lambda found: f'{found[0]} loc("{next(names)}")', layers(2))
    [boundary] = fusion.explain(text).boundaries
    assert (boundary.producer_nodes[0], boundary.consumer_nodes[0]) == ("first", "second")


def test_a_compiled_module_explains_itself_as_its_model_does(tmp_path):
    cli("compile", EXAMPLE, "-o", tmp_path / "cnn.vmfb")
    compiled, model = fusion.explain(tmp_path / "cnn.vmfb"), fusion.explain(EXAMPLE)
    assert (compiled.boundaries, compiled.rewrites) == (model.boundaries, model.rewrites)
    shown = cli("explain", tmp_path / "cnn.vmfb", "--profile", "--html").stdout.decode()
    assert re.search(r"measured us.*\n[1-9][\d,]* +\d+% +1 +[a-z]+_\w+ +\S*cnn.mlir:\d+", shown)
    assert "measured time" in (tmp_path / "cnn.html").read_text()
    assert b"cnn.mlir:24:12" in cli("bench", tmp_path / "cnn.vmfb", "--profile", "--seconds=0.05").stdout


def test_a_module_without_an_explanation_can_still_be_profiled(tmp_path):
    (tmp_path / "stock.vmfb").write_bytes(Stock(layers(2)).module)
    refused = cli("explain", tmp_path / "stock.vmfb")
    assert (refused.returncode, "carries no explanation" in refused.stderr) == (1, True)
    assert b"main_dispatch_0" in cli("explain", tmp_path / "stock.vmfb", "--profile").stdout
    assert b"iree_fusion.explanation" not in Compiled(layers(2), flags=[STRIP]).module


def test_the_page_shows_both_graphs_and_keeps_names_as_text(tmp_path):
    if (browser := shutil.which("chromium")) is None:
        pytest.skip("Chromium is not installed")
    location = 'loc("' + HOSTILE.replace("\\", "\\\\") + '")'
    (tmp_path / "model.mlir").write_text(
        re.sub(r"(linalg.matmul .*)", lambda found: f"{found[1]} {location}", layers(3))
    )
    assert b"dispatches 3" in cli("explain", "--html", tmp_path / "model.mlir").stdout
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-background-networking",
        "--no-first-run",
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    page = subprocess.run(
        [browser, *flags, "--dump-dom", (tmp_path / "model.html").as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    before, after = (page.partition(f'id="{name}"')[2].partition("</svg>")[0] for name in ("before", "after"))
    assert (before.count(">matmul<"), before.count("3 times"), "linalg.generic" in before + after) == (1, 1, False)
    assert (after.count("matmul_relu_"), after.count("3 times"), after.count("100%")) == (1, 1, 1)
    assert "not worth it" in page
    assert "<script" not in page.replace('="<script', "")
    assert "&lt;/script&gt;&amp;amp;\\N</text>" in page
