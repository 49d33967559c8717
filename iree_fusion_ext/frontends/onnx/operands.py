"""Inputs and attributes as the plain values that operators need. Each function refuses what is not one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from iree_fusion_ext.frontends.tensors import sizes
from iree_fusion_ext.frontends.tensors.errors import Unsupported, expect
from iree_fusion_ext.frontends.tensors.tensor import Constant, Tensor, Widened
from iree_fusion_ext.ir.expr import Expr

NO_STRINGS = "strings are out of scope"
T = TypeVar("T")


def dtype_of(code: int) -> np.dtype:
    """The type that a `TensorProto.DataType` stands for."""
    expect(code != ir.DataType.STRING, NO_STRINGS)
    return ir.DataType(code).numpy()


def array_of(x: Tensor | None) -> np.ndarray | None:
    """The contents of a constant."""
    if isinstance(x, Widened):
        return x.narrow.array.astype(x.dtype) if isinstance(x.narrow, Constant) else None
    return x.array if isinstance(x, Constant) else None


def weights(x: Tensor, what: str) -> np.ndarray:
    if (array := array_of(x)) is None:
        raise Unsupported(f"its {what} must be constant")
    return array


def integers(x: Tensor | None, what: str, default: Sequence[int] = ()) -> list[int]:
    if x is None or x.shape == (0,):
        return list(default) if x is None else []
    return weights(x, what).astype(np.int64).ravel().tolist()


def sizes_in(x: Tensor, what: str) -> list[Expr]:
    """The host's copy of the integers in a tensor."""
    return [element.size for element in x.elements(what)]


def shape_in(x: Tensor, what: str = "shape") -> list[Expr]:
    return list(map(sizes.require_natural, sizes_in(x, what)))


def static(size: Expr, what: str) -> int:
    if not isinstance(size, int):
        raise Unsupported(f"its {what} must be known")
    return size


def given(x: Tensor | None) -> Tensor | None:
    """Older operator sets leave an input out by passing an empty tensor."""
    return None if x is None or 0 in x.shape else x


def chosen(options: Mapping[Any, T], name: object, what: str) -> T:
    expect(name in options, f"its {what} is {name!r}")
    return options[name]


def one_of(name: T, what: str, *options: T) -> T:
    return chosen({option: option for option in options}, name, what)


def added(x: Tensor, *others: Tensor | None) -> Tensor:
    """`x` plus those that are given."""
    for other in others:
        x = x if other is None else x + other
    return x
