"""Activation functions. Each passes NaN on."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from math import pi, sqrt

from iree_fusion_ext.frontends.onnx.operands import added, chosen, one_of
from iree_fusion_ext.frontends.onnx.registry import MICROSOFT, computes
from iree_fusion_ext.frontends.tensors import views
from iree_fusion_ext.frontends.tensors.dtypes import FLOAT32, is_float
from iree_fusion_ext.frontends.tensors.tensor import Tensor


@computes("Relu")
def relu(x: Tensor) -> Tensor:
    return (x < 0).where(0, x)


@computes("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return (x < 0).where(x * alpha, x)


@computes("PRelu")
def parametric_relu(x: Tensor, slope: Tensor) -> Tensor:
    return (x < 0).where(x * views.broadcast_to(slope, x.shape), x)


@computes("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return (x > alpha).where(x, 0)


@computes("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return (x < 0).where(x.math("expm1") * alpha, x)


@computes("Selu")
def selu(x: Tensor, *, alpha: float = 1.67326319217681884765625, gamma: float = 1.05070102214813232421875) -> Tensor:
    return elu(x, alpha=alpha) * gamma


@computes("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return (x < 0).where((x / alpha).math("expm1") * alpha, x)


@computes("Clip")
def clip(x: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Tensor:
    low, high = (limit and views.reshape(limit, []).cast(x.dtype) for limit in (min, max))
    return clipped(x, low, high)


def clipped(x: Tensor, low: Tensor | float | None, high: Tensor | float | None) -> Tensor:
    if not is_float(x.dtype):  # Sizes keep their bounds that way.
        x = x if low is None else x.maximum(low)
        return x if high is None else x.minimum(high)
    x = x if low is None else (x < low).where(low, x)
    return x if high is None else (x > high).where(high, x)


@computes("Shrink")
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    real = x if is_float(x.dtype) else x.cast(FLOAT32)
    return (real < -lambd).where(real + bias, (real > lambd).where(real - bias, 0)).cast(x.dtype)


@computes("Sigmoid")
def sigmoid(x: Tensor) -> Tensor:
    return 1 / ((-x).math("exp") + 1)


@computes("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return clipped(x * alpha + beta, 0, 1)


@computes("HardSwish")
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6)


@computes("Softplus")
def softplus(x: Tensor) -> Tensor:
    return relu(x) + (-abs(x)).math("exp").math("log1p")


@computes("Softsign")
def softsign(x: Tensor) -> Tensor:
    return x / (abs(x) + 1)


@computes("Mish")
def mish(x: Tensor) -> Tensor:
    return x * softplus(x).math("tanh")


@computes("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x * sigmoid(x if alpha == 1 else x * alpha)


@computes("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    if one_of(approximate, "approximation", "none", "tanh") == "none":
        return x * ((x * sqrt(0.5)).math("erf") + 1) * 0.5
    # (1 + tanh(u)) / 2 is sigmoid(2 u), in which nothing cancels.
    return x * sigmoid(x * (x * x * (0.044715 * sqrt(8 / pi)) + sqrt(8 / pi)))


@computes("Gelu", "BiasGelu", domain=MICROSOFT)
def biased_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(added(x, bias))


@computes("FastGelu", domain=MICROSOFT)
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(added(x, bias), approximate="tanh")


@computes("QuickGelu", domain=MICROSOFT)
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return swish(x, alpha=alpha)


_BY_NAME: dict[str, Callable[..., Tensor]] = {
    "affine": lambda x, *, alpha=1.0, beta=0.0: x * alpha + beta,
    "clip": lambda x, *, low, high: clipped(x, low, high),
    "elu": elu,
    "hardsigmoid": hard_sigmoid,
    "hardswish": hard_swish,
    "leakyrelu": leaky_relu,
    "relu": relu,
    "scaledtanh": lambda x, *, alpha=1.0, beta=1.0: (x * beta).math("tanh") * alpha,
    "selu": selu,
    "sigmoid": sigmoid,
    "softplus": softplus,
    "softsign": softsign,
    "tanh": lambda x: x.math("tanh"),
    "thresholdedrelu": thresholded_relu,
}


def parameters_of(name: str) -> list[str]:
    """Those of an activation that another operator names in an attribute."""
    return list(inspect.signature(chosen(_BY_NAME, name.lower(), "activation")).parameters)[1:]


def activated(x: Tensor, name: str, parameters: Sequence[float] = ()) -> Tensor:
    keywords = dict(zip(parameters_of(name), parameters, strict=False))
    return _BY_NAME[name.lower()](x, **keywords)
