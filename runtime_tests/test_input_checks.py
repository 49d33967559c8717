"""An input whose value or shape points outside a tensor fails the call by name, and one just inside does not."""

import numpy as np
import onnx.parser
import pytest

import iree_fusion_ext as fusion
from iree_fusion_ext import FusionError
from tests.programs import Program, Tensor
from tests.support import Compiled, cli

ENCODER = """
<ir_version: 8, opset_import: ["" : 17]>
main (float[50,8] words, int64[b,n] ids, float[b,m] mask, float[12,8] places) => (float[b,n,8] y)
<int64[1] zero = {0}, int64[1] two = {2}>
{
    length = Shape <start = 1> (ids)
    found = Gather (words, ids)
    first = Slice (places, zero, length, zero)
    placed = Add (found, first)
    wide = Unsqueeze (mask, two)
    y = Mul (placed, wide)
}
"""


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    onnx.save(onnx.parser.parse_model(ENCODER), folder / "model.onnx")
    fusion.compile_file(folder / "model.onnx", output_file=folder / "model.vmfb", fallback=False)
    return folder


def encoder_inputs(length=5, mask_length=None, last=49):
    random = np.random.default_rng(0)
    ids = random.integers(0, 50, (3, length))
    ids[-1, -1] = last
    words, mask, places = (random.integers(-3, 4, shape) for shape in [(50, 8), (3, mask_length or length), (12, 8)])
    return [np.float32(words), ids, np.float32(mask), np.float32(places)]


@pytest.mark.parametrize("length, last", [(1, 0), (12, 49), (5, -50)])
def test_an_encoder_takes_its_limits(encoder, length, last):
    words, ids, mask, places = inputs = encoder_inputs(length, last=last)
    [y] = fusion.load(encoder / "model.vmfb")(*inputs)
    np.testing.assert_array_equal(y, (words[ids] + places[:length]) * mask[..., None])


@pytest.mark.parametrize(
    "change, message",
    [
        *(({"last": last}, r"a value of input 1 \(ids\) .* 50 entries") for last in (50, -51, 10**9, 2**32, -(2**63))),
        ({"length": 13}, r"the shape of input 1 \(ids\)"),
        ({"mask_length": 4}, r"input 2 \(mask\)"),
        ({"mask_length": 6}, r"input 2 \(mask\)"),
    ],
)
def test_an_encoder_names_the_input_past_them(encoder, change, message):
    program = fusion.load(encoder / "model.vmfb")
    with pytest.raises(FusionError, match=message):
        program(*encoder_inputs(**change))
    assert program(*encoder_inputs())[0].shape == (3, 5, 8)


def test_run_names_the_input(encoder):
    inputs = ["50x8xf32=1", "1x2xi64=3,50", "1x2xf32=1", "12x8xf32=1"]
    done = cli("run", encoder / "model.vmfb", *(f"--input={each}" for each in inputs))
    assert done.returncode == 1
    assert "input 1 (ids)" in done.stderr


def look_up(p, ids, body="", expected=None):
    """`body` turns `%a0` into `%i`, and `%x`, the element, into `%r`."""
    table = p.input(array=np.arange(1, 11, dtype=np.float32))
    before, _, after = body.partition("...")
    text = (
        f"{before or '%i = arith.index_cast %a0 : i32 to index'}\n"
        f"%x = tensor.extract {table.name}[%i] : {table.type}\n{after or '%r = arith.negf %x : f32'}"
    )
    array = np.zeros(ids.shape) if expected is None else expected
    return p.generic("a->a", [ids], p.empty(ids.shape, np.float32, [p.size(ids, 0)]), text, array)


@pytest.mark.parametrize("flags", [[], ["--iree-opt-level=O2"]])
def test_a_look_up_is_checked_on_every_device(backend, flags):
    p = Program()
    p.returning(look_up(p, p.input(array=np.int32([0, 9, 4]), dynamic=[0]), expected=-np.float32([1, 10, 5])))
    compiled = backend.check(p.text, p.inputs, p.expected, flags=flags)
    for bad in (10, -1, 2**30):
        with pytest.raises(FusionError, match="a value of input 0 points outside a table of 10 entries"):
            compiled.load(backend.devices[0])(np.int32([1, bad]), p.inputs[1])


def test_without_assertions_a_look_up_stays_inside_its_table():
    p = Program()
    p.returning(look_up(p, p.input(array=np.int32([2**30, -(2**30), 3])), expected=-np.float32([10, 10, 4])))
    Compiled(p.text, flags=["--iree-opt-strip-assertions"]).check(p.inputs, p.expected)


@pytest.mark.parametrize(
    "body, expected",
    [
        (
            "%ten = arith.constant 10 : i32\n%j = arith.remui %a0, %ten : i32\n%i = arith.index_cast %j : i32 to index",
            [-4, -8, -1],
        ),
        (
            "...%ten = arith.constant 10 : i32\n%in = arith.cmpi ult, %a0, %ten : i32\n"
            "%zero = arith.constant 0.0 : f32\n%r = arith.select %in, %x, %zero : f32",
            [4, 0, 0],
        ),
    ],
    ids=["wrapped", "masked"],
)
def test_a_program_may_handle_large_ids_itself(body, expected):
    p = Program()
    p.returning(look_up(p, p.input(array=np.int32([3, 17, 10**9])), body, np.float32(expected)))
    Compiled(p.text).check(p.inputs, p.expected)


def test_a_look_up_by_position_is_checked_by_length():
    p = Program()
    p.returning(look_up(p, p.input(10, dtype=np.int32, dynamic=[0]), "%i = linalg.index 0 : index", -np.arange(1, 11)))
    program = Compiled(p.text).check(p.inputs, p.expected).load()
    assert program(np.int32([]), p.inputs[1])[0].size == 0
    with pytest.raises(FusionError, match="the shape of input 0"):
        program(np.zeros(11, np.int32), p.inputs[1])


def test_a_failed_call_leaves_the_state_as_it_was():
    p = Program()
    found = look_up(p, p.input(array=np.int32([2])))
    state = Tensor(p.emit(f"util.global.load @state : {found.type}"), np.float32([0]))
    new = p.map("arith.addf", state, found)
    p.globals.append(f"util.global private mutable @state = dense<0.0> : {new.type}")
    p.lines.append(f"util.global.store {new.name}, @state : {new.type}")
    program = Compiled(p.returning(new).text).load()
    with pytest.raises(FusionError, match="input 0"):
        program(np.int32([10]), p.inputs[1])
    assert program(*p.inputs)[0] == -3


def offset_of(p):
    start = p.input(array=np.array(0, np.int64))
    return p.emit(f"arith.index_cast {p.emit(f'tensor.extract {start.name}[] : {start.type}')} : i64 to index")


@pytest.mark.parametrize("writes", [False, True])
def test_a_run_time_offset_is_checked(backend, writes):
    p = Program()
    start, whole, part = offset_of(p), p.input(9, 5), p.input(3, 4)
    window = f"[{start}, 1] [3, 4] [1, 1]"
    op = (
        f"tensor.insert_slice {part.name} into {whole.name}{window} : {part.type} into {whole.type}"
        if writes
        else f"tensor.extract_slice {whole.name}{window} : {whole.type} to {part.type}"
    )
    expected = whole.array.copy()
    expected[6:, 1:] = part.array if writes else expected[6:, 1:]
    p.returning(Tensor(p.emit(op), expected if writes else expected[6:, 1:]))
    program = backend.check(p.text, [np.array(6), *p.inputs[1:]], p.expected).load(backend.devices[0])
    for bad in (7, -1, 2**63 - 1, -(2**63)):
        with pytest.raises(FusionError, match="the value of input 0 "):
            program(np.array(bad), *p.inputs[1:])


def test_a_scatter_is_checked(backend):
    p = Program()
    rows, where, table = p.input(2, 3), p.input(array=np.int32([[4, 2], [0, 0]])), p.input(5, 3, 3)
    name = p.emit(
        f"iree_linalg_ext.scatter dimension_map = [0, 1] unique_indices(true) "
        f"ins({rows.name}, {where.name} : {rows.type}, {where.type}) outs({table.name} : {table.type}) {{\n"
        f"^bb0(%a: f32, %b: f32):\niree_linalg_ext.yield %a : f32\n}} -> {table.type}"
    )
    expected = table.array.copy()
    expected[tuple(where.array.T)] = rows.array
    program = backend.check(p.returning(Tensor(name, expected)).text, p.inputs, [expected]).load(backend.devices[0])
    for bad in ([5, 0], [0, 3], [-1, 0]):
        with pytest.raises(FusionError, match="a value of input 1 "):
            program(rows.array, np.int32([[0, 0], bad]), table.array)


def test_the_depths_of_a_product_must_agree():
    p = Program()
    p.returning(p.matmul(p.input(4, 7, dynamic=[1]), p.input(7, 5, dynamic=[0])))
    program = Compiled(p.text).check(p.inputs, p.expected).load()
    with pytest.raises(FusionError, match="the shape of input 0 or input 1 "):
        program(p.inputs[0], p.inputs[1][:6])


def test_a_branch_that_is_not_taken_demands_nothing():
    p = Program()
    flag, x, y = p.input(array=np.array(0, np.int32)), p.input(6, dynamic=[0]), p.input(6, dynamic=[0])
    p.returning(p.branch(flag, x, lambda: p.map("arith.addf", y, x), lambda: p.map("arith.negf", x)))
    program = Compiled(p.text).check([flag.array, x.array, y.array[:2]], p.expected).load()
    with pytest.raises(FusionError, match="input 1 or input 2"):
        program(np.array(1, np.int32), x.array, y.array[:2])


@pytest.mark.parametrize("disable", [[], ["form-kernels"]])
def test_a_negative_pad_crops(disable):
    p = Program()
    low, high, x = offset_of(p), offset_of(p), p.input(3, 6)
    padded = p.emit(
        f"tensor.pad {x.name} low[0, {low}] high[0, {high}] {{\n^bb0(%i: index, %j: index):\n"
        f"tensor.yield {p.scalar(7, 'f32')} : f32\n}} : {x.type} to tensor<3x?xf32>"
    )
    program = Compiled(p.returning(Tensor(padded, x.array, frozenset([1]))).text, disable=disable).load()
    wide = np.pad(x.array, [(0, 0), (20, 20)], constant_values=7)
    for before, after in [(2, 1), (-2, 3), (1, -4), (-1, -1), (-9, 5), (5, -9)]:
        [y] = program(np.array(before), np.array(after), x.array)
        np.testing.assert_array_equal(y, wide[:, 20 - before : 26 + after])
    with pytest.raises(FusionError, match="input 0 or input 1"):
        program(np.array(-4), np.array(-4), x.array)


def test_a_function_that_is_only_asynchronous_reports_a_bad_position():
    p = Program()
    p.returning(p.rows_of(p.input(5, 8), p.input(array=np.int32([4, 0, 2]))))
    compiled = Compiled(p.text, flags=["--iree-execution-model=async-external"]).check(p.inputs, p.expected)
    with pytest.raises(FusionError, match="points outside a table of 5 entries"):
        compiled.load()(p.inputs[0], np.int32([4, 5, 2]))
