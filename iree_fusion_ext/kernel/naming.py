"""A kernel's name, as profiles show it: what it computes, in order, and the sizes of its main loops."""

from __future__ import annotations

from iree_fusion_ext.ir import scalars
from iree_fusion_ext.ir.labels import word_for
from iree_fusion_ext.ir.scalars import Apply
from iree_fusion_ext.kernel.kernel import Compute, Kernel
from iree_fusion_ext.kernel.nodes import InBounds, Reduce

_FUNCTIONS = {"math.erf": "gelu", "math.tanh": "tanh", "math.exp": "exp", "math.log": "log"}
_MAX_WORDS = 4


def name_of(kernel: Kernel) -> str:
    main = max(kernel.computes, key=lambda compute: (compute.is_product, len(compute.reductions)))
    inner = [kernel.keys] if kernel.keys else [*main.loops, *(main.reductions[0].loops if main.reductions else ())]
    sizes = (str(loop.size) if isinstance(loop.size, int) else "D" for loop in [*kernel.shared, *inner])
    return "_".join([*(["attention"] if kernel.keys else _words(kernel)), "x".join(sizes) or "1"])


def _words(kernel: Kernel) -> list[str]:
    applied = [node for compute in kernel.computes for node in compute.nodes if isinstance(node, Apply)]
    words = ["loop"] * bool(kernel.scan) + ["rare"] * kernel.computes[-1].is_conditional
    words += [word for compute in kernel.computes for word in _structure(compute)]
    words = [*_with_functions(words, {node.name for node in applied}), *_ending(applied)]
    unguarded = (node for node in applied if not any(isinstance(operand, InBounds) for operand in node.operands))
    words = words or [word_for(node.name) for node in unguarded] or ["pad" if kernel.computes[-1].guards else "copy"]
    return list(dict.fromkeys(words))[:_MAX_WORDS]


def _with_functions(words: list[str], names: set[str]) -> list[str]:
    if "sum" in words and "max" in words and "math.exp" in names:
        words, names = ["softmax" if word in ("sum", "max") else word for word in words], names - {"math.exp"}
    elif "sum" in words and names & {"math.rsqrt", "math.sqrt"}:
        words = ["norm" if word == "sum" else word for word in words]
    return words + [word for name, word in _FUNCTIONS.items() if name in names]


def _ending(applied: list[Apply]) -> list[str]:
    names = {node.name for node in applied}
    if "math.roundeven" in names and any("fpto" in name for name in names):
        return ["quantize"]
    return ["relu"] * any(word_for(node.name) == "max" and any(map(scalars.is_zero, node.operands)) for node in applied)


def _structure(compute: Compute) -> list[str]:
    gathers = any(load.gathered for load in compute.loads)
    return ["gather"] * gathers + ["winograd"] * bool(compute.choosing_loops) + list(map(_kind, compute.reductions))


def _kind(reduction: Reduce) -> str:
    if reduction.factors:
        return "conv" if reduction.slides else "matmul"
    word = word_for(reduction.combiner) if reduction.combiner else "reduce"
    return "pool" if reduction.slides else "sum" if word == "add" else word
