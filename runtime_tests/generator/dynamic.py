"""Sizes that are known in one place and not in another."""

from runtime_tests.generator.elementwise import binary


def _some_axes(w, x):
    """Empty axes stay dynamic."""
    return [axis for axis, size in enumerate(x.shape) if size == 0 or w.chance(0.5)]


def new_shape(w, x):
    return binary(w, w.input(w.random.randint(1, 3), dynamic_share=0.6))


def cast(w, x):
    return w.p.cast(x, _some_axes(w, x))


def mixed_operands(w, x):
    return w.p.map(w.one_of("arith.addf", "arith.maximumf"), *w.shuffled([x, w.fresh(x.shape, _some_axes(w, x))]))


def many_inputs(w, x):
    """Each dynamic size of each input is an argument of the dispatch."""
    x = w.input(w.random.randint(2, 4), dynamic_share=0.9)
    for _ in range(w.random.randint(4, 14)):
        x = w.p.map(w.one_of("arith.addf", "arith.subf"), x, w.fresh(x.shape, x.dynamic))
    return x


STEPS = {new_shape: 2, cast: 1.5, mixed_operands: 1.5, many_inputs: 0.4}
