"""The Gelu family, and products with something fused into them."""

from __future__ import annotations

from collections.abc import Sequence
from math import pi, sqrt
from typing import Any

from iree_fusion_ext.importers.expanding import expands
from iree_fusion_ext.importers.ops import MICROSOFT, Ops, Value, expect, rank

_PARAMETERS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
}


def activated(op: Ops, x: Value, name: str, parameters: Sequence[float] = ()) -> Value:
    if name == "Clip":
        return op.Clip(x, *parameters)
    expect(name in _PARAMETERS, f"its activation is {name}")
    return op.make(name, [x], dict(zip(_PARAMETERS[name], parameters, strict=False)))[0]


def parameter_count(name: str) -> int:
    return len(_PARAMETERS.get(name, ()))


@expands("Gelu", "BiasGelu", domain=MICROSOFT)
def gelu(op: Ops, x: Value, bias: Value | None = None) -> Value:
    x = op.added(x, bias)
    return op.Mul(op.Mul(x, op.Add(op.Erf(op.Mul(x, sqrt(0.5))), 1.0)), 0.5)


@expands("FastGelu", domain=MICROSOFT)
def fast_gelu(op: Ops, x: Value, bias: Value | None = None) -> Value:
    x = op.added(x, bias)
    inner = op.Mul(x, op.Add(op.Mul(op.Mul(x, x), 0.044715 * sqrt(2 / pi)), sqrt(2 / pi)))
    return op.Mul(op.Mul(x, op.Add(op.Tanh(inner), 1.0)), 0.5)


@expands("Swish")
def swish(op: Ops, x: Value, *, alpha: float = 1.0) -> Value:
    return op.Mul(x, op.Sigmoid(x if alpha == 1 else op.Mul(x, alpha)))


@expands("QuickGelu", domain=MICROSOFT)
def quick_gelu(op: Ops, x: Value, *, alpha: float = 1.702) -> Value:
    return swish(op, x, alpha=alpha)


@expands("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul(
    op: Ops,
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(x: Value, swaps: int, rows_come_first: int) -> Value:
        order = list(range(rank(x)))
        order = [*order[1:-1], 0, order[-1]] if rows_come_first else order
        order = [*order[:-2], *reversed(order[-2:])] if swaps else order
        return x if order == sorted(order) else op.transpose(x, *order)

    product = op.MatMul(arranged(a, transA, transBatchA), arranged(b, transB, transBatchB))
    return product if alpha == 1 else op.Mul(product, alpha)


@expands("FusedGemm", domain=MICROSOFT)
def fused_gemm(op: Ops, *inputs: Value, activation: str, **attributes: Any) -> Value:
    given = (attributes.pop(f"activation_{each}", None) for each in ("alpha", "beta", "gamma"))
    parameters = [each for each in given if each is not None]
    return activated(op, op.Gemm(*inputs, **attributes), activation, parameters)


@expands("FusedConv", domain=MICROSOFT)
def fused_conv(
    op: Ops,
    x: Value,
    w: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Value:
    total = op.added(op.Conv(x, w, bias, **attributes), residual)
    return activated(op, total, activation, activation_params) if activation else total
