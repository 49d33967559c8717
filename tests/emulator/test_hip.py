"""The emulator of AMD's GPUs runs stock IREE's kernels, and reports what a GPU would get silently wrong."""

import struct

import numpy as np
import pytest

from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.runtime import devices
from iree_fusion_ext.runtime.program import Program
from tests import emulator
from tests.samples import SAMPLES
from tests.support import Stock

ARCHITECTURES = pytest.mark.parametrize("architecture", ["gfx942", "gfx1100"])
# Each thread stores its input in shared memory, at a stride, and takes that of its mirror image.
MIRROR = """
stream.executable private @mirror {{
  stream.executable.export public @mirror workgroups() -> (index, index, index) {{
    %one = arith.constant 1 : index
    stream.return %one, %one, %one : index, index, index
  }}
  builtin.module {{
    func.func @mirror(%given: !stream.binding, %made: !stream.binding) attributes {{translation_info =
        #iree_codegen.translation_info<pipeline = #iree_codegen.no_pipeline workgroup_size = [128, 1, 1]>}} {{
      %start = arith.constant 0 : index
      %x = stream.binding.subspan %given[%start] : !stream.binding -> memref<128xf32>
      %y = stream.binding.subspan %made[%start] : !stream.binding -> memref<128xf32>
      %tile = memref.alloc() : memref<4096xf32, #gpu.address_space<workgroup>>
      %thread = gpu.thread_id x
      %from = affine.apply affine_map<(t) -> (t + {overread})>(%thread)
      %own = affine.apply affine_map<(t) -> (t * {stride})>(%thread)
      %other = affine.apply affine_map<(t) -> ((127 - t) * {stride})>(%thread)
      %value = memref.load %x[%from] : memref<128xf32>
      memref.store %value, %tile[%own] : memref<4096xf32, #gpu.address_space<workgroup>>
      {barrier}
      %found = memref.load %tile[%other] : memref<4096xf32, #gpu.address_space<workgroup>>
      memref.store %found, %y[%thread] : memref<128xf32>
      return
    }}
  }}
}}
func.func @main(%x: tensor<128xf32>) -> tensor<128xf32> {{
  %y = flow.dispatch @mirror::@mirror(%x) : (tensor<128xf32>) -> tensor<128xf32>
  return %y : tensor<128xf32>
}}"""
X = np.arange(128, dtype=np.float32)


@pytest.fixture(autouse=True)
def _emulated(monkeypatch):
    if not any("emulator" in device.name for device in devices.devices_of("hip")):
        pytest.skip("the emulator needs x86-64 Linux, g++ and LLVM 22, and gives way to a real driver")
    # A fault ends a device for good.
    monkeypatch.setattr(devices, "_gpu", devices._gpu.__wrapped__)


def mirror(architecture, stride=1, overread=0, barrier="gpu.barrier"):
    return Stock(MIRROR.format(stride=stride, overread=overread, barrier=barrier), target=f"rocm:{architecture}").module


@ARCHITECTURES
@pytest.mark.parametrize("name", ["norm_layer_norm", "three_by_three_in_halves", "convolution_broadcast_in_the_middle"])
def test_stock_irees_kernels_are_right(architecture, name):
    p = SAMPLES[name].program()
    Stock(p.text, target=f"rocm:{architecture}").check(p.inputs, p.expected, tolerance=SAMPLES[name].tolerance)


@ARCHITECTURES
@pytest.mark.parametrize("stride, conflicts", [(1, 0), (32, 8 * 31)])
def test_sectors_and_bank_conflicts_are_counted(architecture, stride, conflicts):
    program = Program(mirror(architecture, stride))
    with emulator.recording() as commands:
        np.testing.assert_array_equal(program(X)[0], X[::-1])
    [launch] = (command for command in commands if command.kind == "launch")
    assert launch.bank_conflicts == conflicts
    assert 0 < launch.sectors - 2 * X.nbytes // 32 <= 8, "beside the data, each wave loads its arguments"


@ARCHITECTURES
@pytest.mark.parametrize("change, message", [({"barrier": ""}, "a race"), ({"overread": 64}, "outside global memory")])
def test_faults_are_errors(architecture, change, message):
    with pytest.raises(FusionError, match=message):
        Program(mirror(architecture, **change))(X)


def test_an_unknown_instruction_is_an_error():
    barrier, halt = (struct.pack("<I", word) for word in (0xBF8A0000, 0xBF8D0001))
    with pytest.raises(FusionError, match="s_sethalt 1` is not emulated"):
        Program(mirror("gfx942").replace(barrier, halt))(X)
