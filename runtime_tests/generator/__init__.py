"""Random linalg programs, with NumPy's results.

Most values stay small integers, so that any order of sums is exact. The others carry a bound on their error.
"""

import random

import numpy as np

from runtime_tests.generator import (
    contractions,
    control,
    convolutions,
    dynamic,
    elementwise,
    extremes,
    masks,
    reductions,
    shapes,
    updates,
)
from runtime_tests.generator.writer import Writer
from runtime_tests.trial import Trial

_KINDS = (elementwise, reductions, contractions, convolutions, shapes, control, updates, dynamic, masks)
STEPS = {step: weight for kind in _KINDS for step, weight in kind.STEPS.items()}
"""Each makes an op of a tensor, or returns None if it has none to go on with. The numbers say how often it is drawn."""

_EXTREME_SHARE = 0.3
_CALLS_WITH_STATE = 3


def _written(seed, state):
    choices = random.Random(seed)
    writer = Writer(choices, state, extreme=choices.random() < _EXTREME_SHARE)
    with np.errstate(all="ignore"):
        writer.write(STEPS | extremes.STEPS if writer.extreme else STEPS)
    return writer


def generate(seed):
    """A program with state is written again for each call, from the state that the call before it left."""
    writer = _written(seed, {})
    text, calls = writer.p.text, [writer.call]
    while writer.state and len(calls) < _CALLS_WITH_STATE:
        writer = _written(seed, writer.state)
        # The steps avoid values that have grown too large, so another text means that this call may be inexact.
        if writer.p.text != text:
            break
        calls.append(writer.call)
    return Trial(text, calls)
