"""Counts of n-grams in sequences of token ids."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from itertools import pairwise

import numpy as np

from iree_fusion_ext.frontends.onnx.operands import NO_STRINGS, added, one_of
from iree_fusion_ext.frontends.onnx.operators.scatters import scattered
from iree_fusion_ext.frontends.onnx.registry import keeps_types
from iree_fusion_ext.frontends.tensors import sizes, views
from iree_fusion_ext.frontends.tensors.dtypes import FLOAT32, INT64
from iree_fusion_ext.frontends.tensors.errors import expect
from iree_fusion_ext.frontends.tensors.reductions import reduced
from iree_fusion_ext.frontends.tensors.tensor import Constant, Tensor, full


def _occurrences(tokens: Tensor, grams: np.ndarray, step: int) -> Tensor:
    """How often each row of `grams` is found along the first axis, at every `step`-th token."""
    starts = sizes.maximum(tokens.shape[0] - (grams.shape[1] - 1) * step, 0)
    matches = (
        views.narrow(tokens, 0, sizes.minimum(number * step, tokens.shape[0]), starts).equals(
            views.along(Constant(column), 0, 1 + tokens.rank)
        )
        for number, column in enumerate(grams.T)
    )
    return reduced("add", reduce(Tensor.__and__, matches).cast(FLOAT32), [1], keepdims=False)


@keeps_types("TfIdfVectorizer")
def count_n_grams(
    x: Tensor,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Tensor:
    expect(not pool_strings, NO_STRINGS)
    tokens, parts = views.move_axis(x.cast(INT64), -1, 0), []
    for length, (start, end) in enumerate(pairwise([*ngram_counts, len(pool_int64s)]), 1):
        grams = np.array(pool_int64s[start:end], INT64).reshape(-1, length)
        steps = range(1, 2 + max_skip_count * (length > 1)) if min_gram_length <= length <= max_gram_length else ()
        parts.append(
            added(full([len(grams), *x.shape[:-1]], 0, FLOAT32), *map(partial(_occurrences, tokens, grams), steps))
        )
    zeros = full([max(ngram_indexes) + 1, *x.shape[:-1]], 0, FLOAT32)
    counts = views.move_axis(
        scattered(zeros, [Constant(np.array(ngram_indexes))], views.concat(parts, 0), "add"), 0, -1
    )
    counts = counts.minimum(1) if one_of(mode, "mode", "TF", "IDF", "TFIDF") == "IDF" else counts
    return counts * Constant(np.array(weights, FLOAT32)) if weights and mode != "TF" else counts
