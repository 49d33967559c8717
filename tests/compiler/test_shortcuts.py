"""What saves time in a compilation changes nothing in its result."""

import tempfile
from unittest import mock

import numpy as np
import pytest

from iree_fusion_ext.backends import cpu
from iree_fusion_ext.compiler import kernel_files
from iree_fusion_ext.kernel import detach
from tests.programs import Program
from tests.support import Compiled


def layers():
    """Some are alike but for their tensors, and others but for a constant or for which operands are the same."""
    p = Program()
    x, y = p.input(9, 20, dynamic=[0]), p.input(9, 20, dynamic=[0])
    alike = [p.relu(p.matmul(each, p.weight(20, 33))) for each in (x, y, x)]
    return p.returning(*alike, *(p.map("arith.subf", a, b) for a, b in [(x, y), (y, x), (x, x)]))


def test_a_repeated_kernel_is_written_as_it_would_be_anew(monkeypatch):
    text, flags = layers().text, ["--compile-to=preprocessing"]

    def kernels_and_calls():
        return [line for line in Compiled(text, flags=flags).module.splitlines() if b"cf.assert" not in line]

    with mock.patch.object(cpu, "choose", wraps=cpu.choose) as search:
        remembered, searches = kernels_and_calls(), search.call_count
        monkeypatch.setattr(detach, "_interned", detach._interned.__wrapped__)
        assert kernels_and_calls() == remembered
        assert (searches, search.call_count - searches) == (3, 6)


@pytest.mark.parametrize("name, is_moved", [("plain", True), ("a, b={c}'\"", False)])
def test_kernels_wait_in_a_folder_that_a_pipeline_can_name(name, is_moved, tmp_path, monkeypatch):
    (tmp_path / name).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / name))
    assert kernel_files.can_move_out(tmp_path / name, []) == is_moved
    p = layers()
    Compiled(p.text).check(p.inputs, p.expected)


TABLE_OF_CONSTANTS = """
func.func @main(%at: tensor<9xi8>) -> tensor<9xf32> {
  %twos = arith.constant dense<2.0> : tensor<4xf32>
  %steps = arith.constant dense<[0.0, 1.0, 2.0, 3.0]> : tensor<4xf32>
  %table = linalg.map {arith.subf} ins(%twos, %steps : tensor<4xf32>, tensor<4xf32>) outs(%twos : tensor<4xf32>)
  %empty = tensor.empty() : tensor<9xf32>
  %found = linalg.map ins(%at : tensor<9xi8>) outs(%empty : tensor<9xf32>) (%byte: i8, %out: f32) {
    %index = arith.index_cast %byte : i8 to index
    %entry = tensor.extract %table[%index] : tensor<4xf32>
    linalg.yield %entry : f32
  }
  return %found : tensor<9xf32>
}
"""


@pytest.mark.parametrize("rules", [(), ("form-kernels",), ("hoist-encodings", "form-kernels")])
def test_iree_can_run_a_kernel_while_it_compiles(rules):
    at = np.int8(np.arange(9) % 4)
    Compiled(TABLE_OF_CONSTANTS, *rules).check([at], [np.float32(2 - at)])


def test_a_dump_has_the_kernels_whole(tmp_path):
    Compiled(layers().text, flags=[f"--iree-hal-dump-executable-sources-to={tmp_path}"])
    assert all("vector.store" in each.read_text() for each in [*tmp_path.glob("*matmul*")] or [tmp_path / "none"])
