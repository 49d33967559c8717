"""The rules of the GPUs' drivers that IREE's runtime does not keep by itself."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.runtime import devices, transfers, vulkan
from iree_fusion_ext.workarounds.commands import BY_ADDRESS
from tests.programs import Program
from tests.support import Compiled, assert_results, cli

on_cuda = pytest.mark.parametrize("backend", ["cuda"], indirect=True)
on_vulkan = pytest.mark.parametrize("backend", ["vulkan"], indirect=True)


def negation(*shape, dynamic=()):
    p = Program()
    p.returning(p.map("arith.negf", p.input(*shape, dynamic=dynamic)))
    return p


def is_by_address(compiled):
    return b"vulkan-spirv-bda" in compiled.module


def in_a_new_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def test_any_thread_can_load_call_and_copy(backend):
    p = negation(5, 33)
    compiled = Compiled(p.text, target=backend.target)
    for program in (compiled.load(), in_a_new_thread(compiled.load)):
        assert_results(in_a_new_thread(program, *p.inputs), p.expected)
        resident = in_a_new_thread(program.to_device, *p.inputs)
        assert_results([in_a_new_thread(resident.to_host)], p.inputs)


@pytest.mark.parametrize("backend", ["vulkan", "rocm", "cuda"], indirect=True)
def test_arrays_of_any_size_make_the_round_trip(backend, monkeypatch):
    monkeypatch.setattr(transfers, "_MAX_BYTES", 1 << 17)
    program = Compiled(negation(2).text, target=backend.target).load()
    arrays = [np.random.default_rng(size).integers(-99, 99, size, np.int8) for size in (0, 1, 7, 1 << 17, 300_001, 3)]
    arrays += [np.array(2.5, np.float32), np.array([True, False, True]), np.ones((3, 5), ml_dtypes.bfloat16).T]
    with ThreadPoolExecutor(3) as pool:
        for array, copy in zip(arrays, pool.map(lambda array: program.to_device(array).to_host(), arrays), strict=True):
            np.testing.assert_array_equal(copy, array, strict=True)


@on_cuda
def test_a_repeated_call_pins_no_new_memory(backend):
    p = Program()
    p.returning(p.rows_of(p.input(200, 300), p.input(array=np.array([7, 199, 0], np.int32))))
    program = Compiled(p.text, target="cuda").load()
    assert_results(program(*p.inputs), p.expected)
    before = program.device.allocator.statistics
    assert_results(program(-p.inputs[0], p.inputs[1]), [-p.expected[0]])
    assert program.device.allocator.statistics["host_bytes_allocated"] == before["host_bytes_allocated"] > 0


@on_cuda
def test_a_process_that_has_read_back_a_number_ends_quietly(backend, tmp_path):
    p = Program()
    p.returning(p.rows_of(p.input(5, 3), p.input(array=np.array([4], np.int32))))
    (module := tmp_path / "model.vmfb").write_bytes(Compiled(p.text, target="cuda").module)
    done = cli("run", module, "--input=5x3xf32=2", "--input=1xi32=4")
    assert (done.returncode, done.stderr) == (0, "")


@on_cuda
def test_cuda_refuses_a_thread_without_a_context(backend):
    devices.open_device("cuda")
    allocate = ctypes.CDLL("libcuda.so").cuMemAlloc
    assert in_a_new_thread(allocate, ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(64)) == 201


@on_cuda
def test_a_tensor_of_another_library_is_read_once_it_is_written(backend):
    p, driver = negation(4, 8), ctypes.CDLL("libcuda.so")
    program = Compiled(p.text, target="cuda").load()
    resident, events = program.to_device(p.inputs[0]), []
    finish = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: events.append("written"))

    class Unfinished:
        __dlpack_device__ = resident.__dlpack_device__

        def __dlpack__(self, *, stream=None):
            events.append(stream)
            driver.cuLaunchHostFunc(ctypes.c_void_p(stream), finish, None)
            return resident.__dlpack__()

    assert_results(program(Unfinished()), p.expected)
    assert events == [1, "written"]


@pytest.mark.parametrize("disable", [(), ("form-kernels",)], ids=["ours", "IREE's"])
@pytest.mark.parametrize("dynamic", [(0,), ()], ids=["dynamic", "static"])
def test_tensors_may_be_empty(backend, dynamic, disable):
    p = Program()
    nothing, rows = p.input(0, 6, dynamic=dynamic), p.input(3, 6)
    negated = p.map("arith.negf", nothing)
    sums = p.map("arith.addf", p.reduce("arith.addf", negated, "ab->b"), p.input(6))
    p.returning(negated, sums, p.concat(0, negated, rows), p.matmul(nothing, p.weight(6, 5)))
    backend.check(p.text, p.inputs, p.expected, disable=disable)


@on_vulkan
def test_no_descriptor_is_longer_than_the_device_allows(backend, monkeypatch):
    limited = replace(vulkan.capabilities(devices.find("vulkan").path), buffer_bytes=4096)
    monkeypatch.setattr(vulkan, "capabilities", lambda path: limited)
    for rows, by_address in [(32, False), (33, True)]:
        p = negation(rows, 32)
        assert is_by_address(backend.check(p.text, p.inputs, p.expected)) == by_address
    p = negation(32, 32, dynamic=(0,))
    program, longer = backend.check(p.text, p.inputs, p.expected).load(), np.ones((33, 32), np.float32)
    with pytest.raises(FusionError, match=f"over this device's 4096 bytes; compile with {BY_ADDRESS}"):
        program(longer)
    assert is_by_address(backend.check(p.text, [longer], [-longer], flags=[BY_ADDRESS]))


@pytest.mark.parametrize("max_rewrites", [None, 0])
@pytest.mark.parametrize("dtype, is_splat", [(np.int8, True), (np.int8, False), (np.int16, False)])
def test_a_product_of_negative_narrow_integers(backend, dtype, is_splat, max_rewrites):
    p = Program()
    left = p.splat(-3, 64, 64, dtype=dtype) if is_splat else p.input(64, 64, dtype=dtype)
    p.returning(p.matmul(left, p.input(64, 64, dtype=dtype), dtype=np.int32))
    backend.check(p.text, p.inputs, p.expected, max_rewrites=max_rewrites)
