"""Attention that divides by the sum after its second product, brought into the form that `form-kernels` streams."""

from __future__ import annotations

from collections.abc import Iterator

from iree_fusion_ext.patterns.rule import pattern
from iree_fusion_ext.patterns.terms import Term, each, total
from iree_fusion_ext.rules import cost


@pattern("fuse-reductions", priced=False)
def normalize_first(scores: Term, v: Term) -> Iterator[Term]:
    """(exp(s) @ v) / sum(exp(s))  ->  (exp(s) / sum(exp(s))) @ v"""
    powers = each("math.exp", scores)
    yield (powers @ v) / total(powers)
    if cost.backend() is not None and cost.current().has_kernels:
        yield (powers / total(powers)) @ v
