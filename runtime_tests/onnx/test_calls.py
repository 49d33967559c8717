"""Calling a model as ONNX Runtime's users do: by name, and without copies."""

import gc

import numpy as np
import pytest

import iree_fusion_ext as fusion
from tests.onnx_models import compiled, normal, parsed
from tests.support import cli

MODEL = """(float[rows, 5] a, float[rows, 5] "b/c.0", float[n] k) => (float[rows, 5] less, float[n] twice) {
    less = Sub(a, "b/c.0")
    twice = Add(k, k)
}"""
A, B, K = normal(3, 5), normal(3, 5) + 1, normal(4)


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    folder = tmp_path_factory.mktemp("named")
    compiled(parsed(MODEL), folder, output_file=folder / "model.vmfb")
    return folder / "model.vmfb"


def aligned(array):
    room = np.empty(array.nbytes + 64, np.uint8)
    copy = room[-room.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def test_inputs_go_by_position_by_keyword_or_in_a_dict(module):
    program = fusion.load(module)
    for results in [program(A, B, K), program({"k": K, "b/c.0": B, "a": A}), program(A, k=K, **{"b/c.0": B})]:
        less, twice = results
        assert (less == A - B).all()
        assert (twice == 2 * K).all()
        assert results["twice"] is twice
        assert list(dict(results)) == ["less", "twice"]


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({"a": A, "k": K}, "no value is given for the input 'b/c.0'"),
        ({"a": A, "b/c.1": B, "k": K}, "there is no input 'b/c.1'; did you mean 'b/c.0'?"),
        ({"a": A, "b/c.0": B[:2], "k": K}, "the axis 'rows' is 3 in 'a', but 2 in 'b/c.0'"),
        ({"a": A, "b/c.0": B, "k": K.astype(np.int32)}, r"input 2 \(k\) of main must be"),
    ],
)
def test_a_wrong_call_names_the_input(module, feed, message):
    with pytest.raises(fusion.FusionError, match=message):
        fusion.load(module)(feed)


def test_run_takes_names(module, tmp_path):
    np.save(tmp_path / "a=1.npy", A)
    inputs = ["--input=k=2xf32=1,2", "--input=b/c.0=3x5xf32=1", f"--input=a=@{tmp_path}/a=1.npy"]
    assert cli("run", module, *inputs, f"--output=less=@{tmp_path}/less.npy").returncode == 0
    assert (np.load(tmp_path / "less.npy") == A - 1).all()
    assert cli("run", module, *inputs, "--output=twice=-").stdout == b"result[1]: 2xf32=2 4\n"
    assert "the axis 'rows' is 2 in 'a'" in cli("run", module, *inputs[:2], "--input=a=2x5xf32=0").stderr
    assert "did you mean 'less'" in cli("run", module, *inputs, "--output=les=-").stderr
    assert "is also an input" in cli("run", module, *inputs, f"--report={tmp_path}/a=1.npy").stderr


def test_an_aligned_array_is_lent_and_any_other_copied(module):
    program, a = fusion.load(module), aligned(np.tile(A, (2, 1)))
    assert np.shares_memory(np.from_dlpack(program.lend(a)), a)
    for other in (a[1:4], a[::2]):
        assert not np.shares_memory(np.from_dlpack(program.lend(other)), a)
        assert (program(other, B, K)["less"] == other - B).all()


def test_our_kernels_read_an_array_wherever_it_starts(module):
    function, a = fusion.load(module).function(), aligned(np.tile(A, (400, 1)))[1:]
    assert function._placed([a, a, K], lends=True)[0].owner is a
    assert (function(a, a[::-1], K)["less"] == a - a[::-1]).all()


def test_irees_kernels_get_an_aligned_copy(tmp_path):
    function = fusion.load(compiled(parsed(MODEL), tmp_path, disable=["form-kernels"])).function()
    a = aligned(np.tile(A, (400, 1)))[1:]
    assert function._placed([a, a, K], lends=True)[0].owner is None


def test_results_outlive_their_program_and_later_calls(module):
    program = fusion.load(module)
    a, b = np.tile(A, (400, 1)), np.tile(B, (400, 1))
    first, small = program(a, b, K)["less"], program(A, B, K)["less"]
    assert not first.flags.owndata
    program(b, a, K), program(B, A, K)
    del program
    gc.collect()
    assert (first == a - b).all()
    assert (small == A - B).all()


def test_no_result_shares_memory_with_an_input_or_another_result(tmp_path):
    model = parsed("""(float[n, 16] x) => (float[n, 16] same, float[m] flat, float[n, 16] y, float[n, 16] again)
        <int64[1] all = {-1}> {
        same = Identity(x)
        flat = Reshape(x, all)
        y = Neg(x)
        again = Identity(y)
    }""")
    x = aligned(normal(3, 16))
    arrays = [x, *fusion.load(compiled(model, tmp_path))(x)]
    assert not any(np.shares_memory(a, b) for number, a in enumerate(arrays) for b in arrays[:number])


def test_tensors_of_another_library_go_in_and_out(module):
    torch = pytest.importorskip("torch")
    results = fusion.load(module).function().on_device(*map(torch.tensor, (A, B, K)))
    less = torch.from_dlpack(results["less"])
    assert less.data_ptr() == np.from_dlpack(results["less"]).ctypes.data
    assert torch.equal(less, torch.tensor(A - B))
