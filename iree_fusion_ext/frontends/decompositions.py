"""PyTorch's operators that its ONNX exporter gets wrong or lacks. Each is written in terms of others, or refused."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils import _pytree as pytree

from iree_fusion_ext.errors import FusionError

aten: Any = torch.ops.aten
Decomposition = Callable[..., Any]
DECOMPOSITIONS: dict[Any, Decomposition] = {}
"""One that gives `NotImplemented` leaves the call as it is."""


def _decomposes(*operators: Any) -> Callable[[Decomposition], Decomposition]:
    def register(function: Decomposition) -> Decomposition:
        DECOMPOSITIONS.update(dict.fromkeys(operators, function))
        return function

    return register


def _as_pytorch_defines(operator: Any, when: Callable[..., object]) -> None:
    definition = decomposition_table.get(operator) or operator.decompose
    DECOMPOSITIONS[operator] = lambda *given, **named: (
        definition(*given, **named) if when(*given, **named) else NotImplemented
    )


def _has_scales(x: Tensor, size: object, align_corners: bool, *scales: float | None) -> bool:
    """The exporter takes the ratio of the sizes in their place."""
    return not align_corners and any(scale is not None and scale % 1 for scale in scales)


for _resizing in (aten.upsample_linear1d, aten.upsample_bilinear2d, aten.upsample_bicubic2d, aten.upsample_trilinear3d):
    _as_pytorch_defines(_resizing.default, _has_scales)
# In training mode, the exporter does not normalize by the batch's own statistics.
_as_pytorch_defines(aten._native_batch_norm_legit_functional.default, lambda *given: given[5])
_as_pytorch_defines(aten.native_batch_norm.default, lambda *given: given[5])
_as_pytorch_defines(aten._native_batch_norm_legit.no_stats, lambda *given: True)


def _with_its_divisor(operator: Any, axes: int) -> Decomposition:
    """The exporter ignores `divisor_override`."""

    def pool(
        x: Tensor,
        window: Sequence[int],
        stride: Sequence[int] = (),
        padding: Sequence[int] = (0,),
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Any:
        if divisor_override is None:
            return NotImplemented
        means = operator(x, window, stride, padding, False, True)
        if ceil_mode and operator(x, window, stride, padding, True, True).shape != means.shape:
            raise FusionError("an average with both `ceil_mode` and `divisor_override` is not supported")
        return means * (prod(window) ** (axes // len(window)) / divisor_override)

    return pool


DECOMPOSITIONS[aten.avg_pool2d.default] = _with_its_divisor(aten.avg_pool2d.default, 2)
DECOMPOSITIONS[aten.avg_pool3d.default] = _with_its_divisor(aten.avg_pool3d.default, 3)


@_decomposes(aten.scatter_reduce.two)
def scatter_mean(x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True) -> Any:
    if reduce != "mean":
        return NotImplemented
    counts = torch.full_like(x, include_self).scatter_add(dim, index, torch.ones_like(source))
    sums = x.scatter_reduce(dim, index, source, "sum", include_self=include_self)
    return sums.div(counts.clamp(min=1), rounding_mode=None if x.is_floating_point() else "floor")


@_decomposes(aten.linalg_vector_norm.default)
def norm_of_all(x: Tensor, order: float = 2, dim: Any = None, keepdim: bool = False, **named: Any) -> Any:
    if dim is not None and x.ndim:
        return NotImplemented
    return torch.linalg.vector_norm(x.flatten(), order, [0], **named).reshape([1] * x.ndim * keepdim)


def _over_all_axes(operator: Any) -> Decomposition:
    def extreme(x: Tensor, dim: Sequence[int] = (), keepdim: bool = False) -> Any:
        return NotImplemented if dim and x.ndim else operator(x.flatten(), [0]).reshape([1] * x.ndim * keepdim)

    return extreme


DECOMPOSITIONS |= {operator: _over_all_axes(operator) for operator in (aten.amax.default, aten.amin.default)}


@_decomposes(aten.squeeze.dim, aten.squeeze.dims)
def squeeze(x: Tensor, axes: int | Sequence[int]) -> Tensor:
    """PyTorch leaves an axis that is longer than one, where ONNX fails."""
    chosen = {axis % max(x.ndim, 1) for axis in ([axes] if isinstance(axes, int) else axes)}
    return x.reshape([size for axis, size in enumerate(x.shape) if axis not in chosen or size != 1])


@_decomposes(aten.scaled_dot_product_attention.default)
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """The exporter only takes four axes, and does not give zeros for a row that is masked throughout."""
    dtype = torch.promote_types(query.dtype, torch.float32)
    q, k, v = (x.to(dtype) for x in (query, key, value))
    if enable_gqa:
        k, v = (
            x.unsqueeze(-3).expand(*x.shape[:-2], q.shape[-3] // x.shape[-3], -1, -1).flatten(-4, -3) for x in (k, v)
        )
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        scores = scores.where(torch.arange(q.shape[-2])[:, None] >= torch.arange(k.shape[-2]), -torch.inf)
    if attn_mask is not None:
        scores = scores.where(attn_mask, -torch.inf) if attn_mask.dtype == torch.bool else scores + attn_mask
    weights = scores.softmax(-1)
    result = (torch.dropout(weights, dropout_p, True) if dropout_p else weights) @ v
    if attn_mask is not None:
        is_seen = attn_mask if attn_mask.dtype == torch.bool else attn_mask != -torch.inf
        result = result.where(is_seen.any(-1, keepdim=True), 0)
    return result.to(query.dtype)


@_decomposes(aten.sort.stable)
def stable_sort(x: Tensor, *, stable: bool | None, dim: int = -1, descending: bool = False) -> Any:
    """It becomes ONNX's `TopK`, which is always stable."""
    return x.topk(x.shape[dim], dim, descending) if x.ndim else (x.clone(), torch.zeros((), dtype=torch.int64))


@_decomposes(aten.rsub.Scalar)
def subtract_from(x: Tensor, number: Any, alpha: Any = 1) -> Tensor:
    """The exporter fails on a float less integers."""
    dtype = torch.result_type(x, number)
    return torch.scalar_tensor(number, dtype=dtype).sub(x.to(dtype), alpha=alpha)


@_decomposes(aten.fmax.default)
def fmax(a: Tensor, b: Tensor) -> Tensor:
    return torch.where((a > b) | (b != b), a, b)


@_decomposes(aten.fmin.default)
def fmin(a: Tensor, b: Tensor) -> Tensor:
    return torch.where((a < b) | (b != b), a, b)


def _inexact_antialiasing(x: Tensor, size: Sequence[int] | None, align_corners: bool, *scales: Any) -> bool:
    pairs = zip(x.shape[2:], pytree.tree_leaves(scales), strict=False)
    return align_corners or any(scale and not statically_known_true(old * scale % 1 == 0) for old, scale in pairs)


def _is_a_scalar(x: Tensor, *given: object, **named: object) -> bool:
    return x.ndim == 0


_MISTRANSLATED: dict[str, tuple[Callable[..., object], str]] = {
    "_upsample_bilinear2d_aa": (_inexact_antialiasing, "with aligned corners, or a scale that gives no whole size"),
    "_upsample_bicubic2d_aa": (_inexact_antialiasing, "with aligned corners, or a scale that gives no whole size"),
    "allclose": (lambda a, b, rtol=0, atol=0, equal_nan=False: equal_nan, "with `equal_nan`"),
    "argwhere": (_is_a_scalar, "of a scalar"),
    "nonzero": (_is_a_scalar, "of a scalar"),
    "cross_entropy_loss": (lambda *given: len(given) > 5 and given[5], "with `label_smoothing`"),
    "embedding_bag": (lambda *given: len(given) > 8 and given[8] is not None, "with `padding_idx`"),
    "linspace": (lambda start, end, steps, **named: steps == 1, "of one step"),
    "logspace": (lambda start, end, steps, *given, **named: steps == 1, "of one step"),
    "multinomial": (lambda x, count, replacement=False, **named: count > 1 and not replacement, "without replacement"),
    "sym_storage_offset": (lambda x: True, "of any tensor"),
}


def refuse_mistranslated(module: torch.fx.GraphModule) -> None:
    graphs = [inner.graph for inner in module.modules() if isinstance(inner, torch.fx.GraphModule)]
    for node in (node for graph in graphs for node in graph.nodes if node.op == "call_function"):
        name = node.target.__name__.partition(".")[0]
        if name in _MISTRANSLATED:
            is_wrong, when = _MISTRANSLATED[name]
            given, named = torch.fx.map_arg((node.args, node.kwargs), lambda operand: operand.meta["val"])
            if is_wrong(*given, **named):
                raise FusionError(f"{name} {when} is not supported, since PyTorch's exporter gets it wrong")
    ends = [*module.graph.find_nodes(op="placeholder"), *module.graph.output_node().all_input_nodes]
    if any(isinstance(value := node.meta.get("val"), Tensor) and value.is_complex() for node in ends):
        raise FusionError("a program cannot take or give complex tensors; use torch.view_as_real")
