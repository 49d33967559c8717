"""A Hypothesis strategy for linalg programs. Their values stay small integers, so that any order of sums is exact."""

from hypothesis import strategies as st

from runtime_tests.generator import contractions, control, convolutions, elementwise, reductions, shapes
from runtime_tests.generator.writer import Writer

STEPS = elementwise.STEPS | reductions.STEPS | contractions.STEPS | convolutions.STEPS | shapes.STEPS | control.STEPS
"""Each makes an op of a tensor, or returns None if it cannot. The numbers say how often it is drawn."""


def programs():
    return st.randoms(use_true_random=True).map(lambda random: Writer(random).write(STEPS))
