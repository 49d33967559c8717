"""What an op computes and how much, for people to read."""

from __future__ import annotations

from iree_fusion_ext.ir import constants, graph, scalars
from iree_fusion_ext.ir.bindings import Operation
from iree_fusion_ext.ir.contraction import Convolution, factors_of, is_fusible
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.scalars import Apply
from iree_fusion_ext.ir.structured import Structured, Transpose

COPIES = ("transpose", "broadcast", "copy", "extract_slice", "concat", "pad")
_MAX_WORDS = 4
_ARITHMETIC = ("add", "sub", "mul", "div", "rem", "neg", "abs", "cmp", "max", "min", "and", "xor")
_CASTS = ("ext", "trunc", "index_cast", "bitcast", "sitofp", "uitofp", "fpto")


def label_of(op: Operation) -> str:
    """Such as "matmul", "sum of sub, mul" or "add, erf, mul". It is one of COPIES for an op that computes nothing."""
    if (view := Structured.match(op)) is None:
        return op.name.partition(".")[2]
    nest = view.nest
    if nest.only_moves_data:
        spreads = any(nest.repeats(read) > 1 for read in nest.reads)
        return "transpose" if Transpose.accepts(nest) else "broadcast" if spreads else "copy" if nest.reads else "fill"
    if not is_fusible(nest):
        return _product_or_window(nest)
    names = [node.name for node in scalars.find(Apply, nest.values)]
    if nest.is_elementwise:
        return _listed(names)
    combiner = {"add": "sum", "mul": "product"}.get(word_for(names[-1]), word_for(names[-1])) if names else "last"
    return f"{combiner} of {_listed(names[:-1])}" if names[:-1] else combiner


def _product_or_window(nest: Nest) -> str:
    if not Convolution.accepts(nest):
        return "matmul" if len(nest.outputs) == 1 else f"{len(nest.outputs)} matmuls"
    return "conv" if factors_of(nest) else "pool"


def word_for(name: str) -> str:
    """A scalar op's name without its dialect and type: `arith.maximumf` is "max"."""
    word = name.partition(".")[2]
    if name == "tensor.extract":
        return "gather"
    return "cast" if word.startswith(_CASTS) else word[:3] if word.startswith(_ARITHMETIC) else word


def _listed(names: list[str]) -> str:
    words = list(dict.fromkeys(map(word_for, names)))
    words = [word for word in words if word != "cast"] or words
    return ", ".join(words[:_MAX_WORDS]) + ", …" * (len(words) > _MAX_WORDS)


def is_copy(op: Operation) -> bool:
    """Whether the op only moves data, on each call. It is quick, since it is asked of every op that a rule builds."""
    has_empty_body = op.name in Structured.ROOTS and len(op.regions[0].blocks[0].operations) == 1
    moves = op.name in ("tensor.extract_slice", "tensor.concat", "tensor.pad") or has_empty_body
    return moves and op.name != "linalg.fill" and bool(op.results) and not constants.is_constant(op.results[0])


def work_of(op: Operation) -> int:
    """In additions, of which a product and its sum are one."""
    if (view := Structured.match(op)) is None:
        return 0
    nest, users = view.nest, map(Structured.match, graph.users(*op.results))
    if nest.undefined or any(user and user.nest.undefined for user in users):
        return 0  # It is skipped wherever it is not needed.
    return nest.iterations * (scalars.operation_count(nest.values) if is_fusible(nest) else len(nest.outputs))
