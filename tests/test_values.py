from pathlib import Path

import numpy as np
import pytest

import iree_fusion_ext as fusion
from iree_fusion_ext.runtime.signature import Signature, ValueType
from iree_fusion_ext.runtime.values import parse_values, seeded_inputs
from tests.support import cli

SCALARS = """
func.func @main(%a: i8, %b: i1, %c: f32, %d: i64) -> (i8, i1, f32, i64) { return %a, %b, %c, %d : i8, i1, f32, i64 }
"""


@pytest.mark.parametrize(
    "text, values",
    [
        ("3xi8=-128,127,255", [-128, 127, -1]),
        ("2xui8=0,255", [0, 255]),
        ("2xi1=1", [True, True]),
        ("2xi32", [0, 0]),
        ("4xi8=0x10,0XfF,-0x10,010", [16, -1, -16, 10]),
        ("f32=-0x1.8p1", -3),
        ("+3", 3),
        (f"2xi64={2**64 - 2},{-(2**63) + 1}", [-2, -(2**63) + 1]),
        (f"2xui64={2**64 - 1},1", [2**64 - 1, 1]),
        ("4xf16=65504,1e-30,-inf,nan", [65504, 0, -np.inf, np.nan]),
        ("2xbf16=inf,nan", [np.inf, np.nan]),
        ("1xcomplex<f32>=1+2j", [1 + 2j]),
    ],
)
def test_the_ends_of_a_range_are_taken(text, values):
    np.testing.assert_equal(parse_values([text])[0].tolist(), values)


@pytest.mark.parametrize(
    "text",
    [
        *("2xi8=300,1", "2xi8=1,-129", "9xi8=256", "2xsi8=128", "2xui8=-1", "2xi1=0,2", f"i64={2**64}", f"{2**32}"),
        *("2xf16=1,70000", "f32=1e39", "f64=1e999", "bf16=1e39", "f8E4M3FN=500", "f8E4M3FN=inf", "complex<f32>=1e39j"),
        "i8=0x100",
    ],
)
def test_a_number_out_of_range_is_refused(text):
    with pytest.raises(fusion.FusionError, match=r"whole number from|beyond the range"):
        parse_values([text])


def test_scalars_from_python_are_checked():
    program = fusion.load(fusion.compile_str(SCALARS))
    assert program(255, True, 2, 2**64 - 1) == [-1, True, 2, -1]
    for number, value in [(0, 300), (0, 1.5), (0, np.nan), (0, "a"), (1, 2), (2, 1e39), (2, 1j), (3, 2**64)]:
        with pytest.raises(fusion.FusionError, match=f"input {number} of main must be"):
            program(*(value if each == number else 0 for each in range(4)))


@pytest.mark.parametrize("sizes", ["1000000x1000000x1000x", "9" * 30 + "x", "0x" + "9" * 30 + "x", "1x" * 70])
@pytest.mark.parametrize("contents", ["", "=1", "=@absent.bin"])
def test_an_oversized_shape_is_refused(sizes, contents):
    with pytest.raises(fusion.FusionError, match=r"too large|impossible shape"):
        parse_values([f"{sizes}f32{contents}"])


@pytest.mark.parametrize("dims", [[10**8], [10**30], [0, 10**30], [-1, 1]])
def test_oversized_dims_are_refused(dims):
    with pytest.raises(fusion.FusionError, match=r"too large|impossible shape"):
        seeded_inputs(Signature((ValueType("f32", (None, None)),), ()), sizes=dims)


@pytest.mark.parametrize("shape", [(10**15,), (10**30,), (2**32, 2**32), (10**8,)])
def test_a_header_that_promises_too_much_is_refused(shape, tmp_path):
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
    with pytest.raises(fusion.FusionError, match=r"x\.npy is"):
        parse_values([f"@{tmp_path}/x.npy"])


def test_the_arrays_of_one_file_are_taken_in_turn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Path("x.npy").open("wb") as file:
        for number in range(3):
            np.save(file, number)
    assert parse_values(["@x.npy", "7"]) == [0, 1, 2, 7]
    assert parse_values(["@x.npy", "7", "+x.npy", "*x.npy", "@x.npy"]) == [0, 7, 1, 2, 0]
    with pytest.raises(fusion.FusionError, match=r"x\.npy has no further array"):
        parse_values(["+x.npy"] * 4)


@pytest.mark.parametrize("element", ["bf16", "f8E5M2"])
def test_run_reads_back_what_it_saved(element, tmp_path):
    kind = f"tensor<2x{element}>"
    text = f"func.func @main(%x: {kind}) -> {kind} {{ return %x : {kind} }}"
    fusion.compile_str(text, output_file=tmp_path / "m.vmfb")
    cli("run", "m.vmfb", f"--input=2x{element}=1.5,-3", "--output=@Y.NPY", cwd=tmp_path)
    assert np.load(tmp_path / "Y.NPY").shape == (2,)
    assert cli("run", "m.vmfb", "--input=@Y.NPY", cwd=tmp_path).stdout.decode() == f"result[0]: 2x{element}=1.5 -3\n"


def test_a_raw_file_must_have_the_size_of_its_shape(tmp_path):
    (tmp_path / "x.bin").write_bytes(bytes(9))
    with pytest.raises(fusion.FusionError, match=r"has 9 bytes, but .* takes 8"):
        parse_values([f"2xf32=@{tmp_path}/x.bin"])
