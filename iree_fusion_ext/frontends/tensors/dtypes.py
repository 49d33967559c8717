"""Element types are NumPy's, since those have a sign and MLIR's arithmetic types do not."""

from __future__ import annotations

from functools import cache
from math import inf
from typing import Literal

import ml_dtypes
import numpy as np

from iree_fusion_ext.frontends.tensors.errors import expect
from iree_fusion_ext.ir import memo
from iree_fusion_ext.ir.bindings import Type, mlir
from iree_fusion_ext.runtime.signature import DTYPES, element_name

BOOL, UINT8, INT32, INT64 = np.dtype(bool), np.dtype(np.uint8), np.dtype(np.int32), np.dtype(np.int64)
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
HALVES = (np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16))
NIBBLES = (np.dtype(ml_dtypes.int4), np.dtype(ml_dtypes.uint4))


@cache
def kind_of(dtype: np.dtype) -> Literal["float", "signed", "unsigned"]:
    """A boolean counts as an unsigned integer of one bit."""
    return "float" if "float" in dtype.name else "signed" if dtype.name.startswith("int") else "unsigned"


def is_float(dtype: np.dtype) -> bool:
    return kind_of(dtype) == "float"


def is_signed(dtype: np.dtype) -> bool:
    return kind_of(dtype) == "signed"


def can_be_stored(dtype: np.dtype) -> bool:
    return dtype in NIBBLES or (element_name(dtype) in DTYPES and dtype.kind != "c")


@memo.of_context
def type_of(dtype: np.dtype) -> Type:
    expect(can_be_stored(dtype), f"it works on {dtype} at run time")
    return mlir.Type.parse("i4" if dtype in NIBBLES else element_name(dtype).removeprefix("u"))


def limits_of(dtype: np.dtype) -> tuple[float, float]:
    """The least and the greatest value, which are infinite for floats."""
    if is_float(dtype):
        return -inf, inf
    return (0, 1) if dtype == BOOL else (int(ml_dtypes.iinfo(dtype).min), int(ml_dtypes.iinfo(dtype).max))
