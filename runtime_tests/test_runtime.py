import json

import numpy as np
import pytest

import iree_fusion_ext as fusion
from iree_fusion_ext.runtime.signature import DTYPES
from tests.programs import Program
from tests.support import MLP, Compiled, cli

ELEMENTS = ["f32", "f16", "bf16", "f8E4M3FN", "i1", "i8", "i16", "i32", "i64", "complex<f32>"]
ASYNC = "--iree-execution-model=async-external"
TWO_FUNCTIONS = """
func.func @twice(%x: tensor<?x3xi32>) -> tensor<?x3xi32> {
  %y = arith.addi %x, %x : tensor<?x3xi32>
  return %y : tensor<?x3xi32>
}
func.func @next(%n: i32) -> i32 {
  %one = arith.constant 1 : i32
  %m = arith.addi %n, %one : i32
  return %m : i32
}
"""


def test_every_element_type_makes_the_round_trip(backend):
    types = [f"tensor<2x4x{each}>" for each in ELEMENTS]
    names = [f"%x{number}" for number in range(len(types))]
    arguments = ", ".join(map(": ".join, zip(names, types, strict=True)))
    text = f"func.func @main({arguments}) -> ({', '.join(types)}) {{ return {', '.join(names)} : {', '.join(types)} }}"
    arrays = [np.arange(8).reshape(4, 2).T.astype(DTYPES[each]) for each in ELEMENTS]
    results = Compiled(text, target=backend.target).load()(*arrays)
    assert [(each.dtype, each.tolist()) for each in results] == [(each.dtype, each.tolist()) for each in arrays]


def test_buffers_stay_on_the_device_and_mistakes_are_named(backend):
    program = Compiled(TWO_FUNCTIONS, target=backend.target).load()
    twice, x = program.function("twice"), np.arange(6, dtype=np.int32).reshape(2, 3)
    np.testing.assert_array_equal(twice(*twice.on_device(program.to_device(x)))[0], 4 * x)
    assert program.function("next")(4) == [5]
    for call, message in [
        (lambda: twice(x.T), r"input 0 of twice must be \?x3xi32, but is 3x2xi32"),
        (lambda: twice(x.astype(np.float32)), "but is 2x3xf32"),
        (lambda: twice(x, x), "takes 1 inputs"),
        (lambda: program.function("thrice"), "no function 'thrice'; the module has twice, next"),
        (program.function, "choose a function"),
    ]:
        with pytest.raises(fusion.FusionError, match=message):
            call()


def test_a_module_that_takes_fences_is_called_like_any_other(backend):
    program = Compiled(TWO_FUNCTIONS, target=backend.target, flags=[ASYNC]).load()
    twice, x = program.function("twice"), np.arange(6, dtype=np.int32).reshape(2, 3)
    np.testing.assert_array_equal(twice(*twice.on_device(x))[0], 4 * x)
    assert program.function("next")(4) == [5]
    assert cli("bench", MLP, ASYNC, f"--device={backend.devices[0]}", "--seconds=0.01").returncode == 0


@pytest.mark.parametrize("suffix", [".irpa", ".safetensors"])
def test_parameters_are_bound(backend, archive, suffix):
    p = Program()
    p.returning(p.matmul(p.input(3, 8), p.parameter("weights", p.weight(8, 16).array)))
    compiled = Compiled(p.text, target=backend.target)
    compiled.check(p.inputs, p.expected, parameters=[f"model={archive(p.parameters, suffix)}"])
    with pytest.raises(fusion.FusionError, match="--parameters"):
        compiled.load()


def test_a_module_for_another_device_is_named():
    with pytest.raises(fusion.FusionError, match=r"cannot be loaded on local-task.*compiled for cuda"):
        Compiled(TWO_FUNCTIONS, target="cuda:sm_80").load("local-task")


def test_bench_checks_times_and_profiles(backend):
    done = cli(
        "bench",
        MLP,
        f"--device={backend.devices[0]}",
        "--seconds=0.01",
        "--profile",
        "--json",
        "--against=--iree-opt-strip-assertions",
    )
    [benchmark] = json.loads(done.stdout)["benchmarks"]
    assert benchmark["checked"]
    assert [each["name"] for each in benchmark["results"]] == ["ours", "stock", "stock --iree-opt-strip-assertions"]
    ours = benchmark["results"][0]
    assert min(ours["median_ms"], ours["dispatches"], ours["peak_bytes"]) > 0
    if backend.target in ("cuda", "rocm"):
        assert "there are no times by dispatch" in done.stderr
    else:
        assert ours["profile"][0]["location"].startswith(f"{MLP}:")


def test_bench_times_nothing_that_is_wrong():
    done = cli("bench", MLP, "--expected_output=32x128xf32=0.5")
    assert (done.returncode, done.stdout) == (1, b"")
    assert "nothing was timed" in done.stderr


def test_devices_lists_each_driver(backend):
    assert f"\n{backend.devices[0]} " in cli("devices").stdout.decode()
