import os
import re
import shutil
import subprocess

import pytest

import iree_fusion_ext as fusion
from tests.programs import Program
from tests.support import EXAMPLE, cli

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
    assert len({node.site for node in winograd}) == 3
    assert not {"constant-result", "no-rule"} & {each.code for each in explanation.boundaries}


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
    assert (page.count("<svg"), page.count('class="cluster"')) == (2, 3)
    assert "not worth it" in page.partition('id="after"')[2].partition("</svg>")[0]
    assert "<script" not in page.replace('="<script', "")
    assert "&lt;/script&gt;&amp;amp;\\N</text>" in page
