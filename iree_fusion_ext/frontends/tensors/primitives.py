"""The operations on single numbers: how NumPy computes each, and which op does at run time."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Primitive:
    evaluate: Callable[..., Any]
    float: str = ""
    signed: str = ""
    unsigned: str = ""
    """The op for each kind of type, or the predicate of a comparison. It is empty where there is none."""


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a / b if a.dtype.kind not in "iu" else (a - np.fmod(a, b)) // b


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "sqrt", "floor", "ceil")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "tanh", "asin", "acos", "atan")},
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "roundeven": np.rint,
    "erf": np.vectorize(math.erf, otypes=[float]),
    "powf": np.power,
    "copysign": np.copysign,
}
COMPARISONS = {
    "eq": Primitive(np.equal, "oeq", "eq", "eq"),
    "lt": Primitive(np.less, "olt", "slt", "ult"),
    "le": Primitive(np.less_equal, "ole", "sle", "ule"),
}
PRIMITIVES = {
    "add": Primitive(np.add, "arith.addf", "arith.addi", "arith.addi"),
    "sub": Primitive(np.subtract, "arith.subf", "arith.subi", "arith.subi"),
    "mul": Primitive(np.multiply, "arith.mulf", "arith.muli", "arith.muli"),
    "div": Primitive(_divide, "arith.divf", "arith.divsi", "arith.divui"),
    "rem": Primitive(np.fmod, "arith.remf", "arith.remsi", "arith.remui"),
    "floordiv": Primitive(np.floor_divide),
    "mod": Primitive(np.mod),
    "min": Primitive(np.minimum, "arith.minimumf", "arith.minsi", "arith.minui"),
    "max": Primitive(np.maximum, "arith.maximumf", "arith.maxsi", "arith.maxui"),
    "neg": Primitive(np.negative, "arith.negf"),
    "abs": Primitive(np.abs, "math.absf"),
    "isnan": Primitive(np.isnan),
    "and": Primitive(np.bitwise_and, "", "arith.andi", "arith.andi"),
    "or": Primitive(np.bitwise_or, "", "arith.ori", "arith.ori"),
    "xor": Primitive(np.bitwise_xor, "", "arith.xori", "arith.xori"),
    "shl": Primitive(np.left_shift, "", "arith.shli", "arith.shli"),
    "shr": Primitive(np.right_shift, "", "arith.shrsi", "arith.shrui"),
    **COMPARISONS,
    **{name: Primitive(evaluate, f"math.{name}") for name, evaluate in _FUNCTIONS.items()},
}
