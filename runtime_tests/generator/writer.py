"""Grows one random program, step by step."""

from contextlib import contextmanager
from math import prod

import numpy as np

from runtime_tests.trial import Call
from tests.programs import Program
from tests.support import largest_finite

SIZES = [1, 2, 3, 4, 5, 6, 8, 9, 12, 17]
# Around the widths of vectors and tiles, and around the 64 that the compiler takes a dynamic size to be.
EDGE_SIZES = [1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 70, 129]
LOOPS = "abcdefg"
_MAX_ELEMENTS = 20_000
_MAX_VALUE = 150


class Writer:
    def __init__(self, random, state, extreme):
        self.random = random
        self.state = dict(state)
        """What each mutable global holds, where an earlier store has changed it."""
        self.extreme = extreme
        """Whether values may be huge, tiny or not finite."""
        self.p = Program()
        self.pool = []
        self.errors = {}
        """Results that no step builds on, each with the error that its elements may have."""

    def one_of(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def size(self):
        return self.random.choice(SIZES)

    def dynamic_size(self):
        return 0 if self.chance(0.08) else self.random.choice(EDGE_SIZES)

    def shuffled(self, items):
        return self.random.sample(list(items), len(items))

    def sometimes_shuffled(self, items):
        return self.shuffled(items) if self.chance(0.3) else list(items)

    def numbers(self):
        return np.random.default_rng(self.random.getrandbits(32))

    def data(self, shape, dtype=np.float32):
        return self.numbers().integers(-2, 3, shape).astype(dtype)

    def input(self, rank, dynamic_share=0.15, static_sizes=SIZES):
        """Of a new shape, some of whose axes may be dynamic."""
        dynamic = [axis for axis in range(rank) if self.chance(dynamic_share)]
        while True:
            shape = [self.dynamic_size() if axis in dynamic else self.one_of(*static_sizes) for axis in range(rank)]
            if _has_room(shape):
                return self.p.input(array=self.data(shape), dynamic=dynamic)

    def fresh(self, shape, dynamic=(), dtype=np.float32):
        if dynamic or self.chance(1 / 3):
            return self.p.input(array=self.data(shape, dtype), dynamic=dynamic)
        if dtype == np.float32 and self.chance(0.12):
            return self.uniform(shape)
        return self.p.weight(array=self.data(shape, dtype))

    def uniform(self, shape):
        value = self.one_of(-2.0, 0.0, 1.0, 1.0, 2.0)
        return self.p.splat(value, *shape) if self.chance(0.5) else self.p.fill(value, shape)

    def like(self, shape, dynamic=()):
        """Often a value that exists, which makes diamonds."""
        same = [t for t in self._usable() if t.shape == tuple(shape) and t.dynamic == frozenset(dynamic)]
        return self.random.choice(same) if same and self.chance(0.7) else self.fresh(shape, dynamic)

    def is_usable(self, x):
        """Whether a step on `x` is still small and exact."""
        allowed = self.extreme or np.isfinite(x.array).all()
        return allowed and _has_room(x.shape) and len(x.shape) <= 4 and largest_finite(x.array) <= _MAX_VALUE

    def _usable(self):
        return list(filter(self.is_usable, self.pool))

    @contextmanager
    def rehearsal(self):
        """What is built inside leaves no trace, and the same choices are drawn again afterwards."""
        choices, program, self.p = self.random.getstate(), self.p, Program()
        yield
        self.random.setstate(choices)
        self.p = program

    def write(self, steps):
        self.pool.append(self.input(self.random.randint(1, 4)))
        for step in self.random.choices(list(steps), list(steps.values()), k=self.random.randint(2, 8)):
            usable = self._usable()
            if (made := step(self, usable[-1] if self.chance(0.7) else self.random.choice(usable))) is not None:
                self.pool.append(made)
        exact = [t for t in self.pool if largest_finite(t.array) < 2**20]
        unused = [t for t in exact if sum(f"{t.name}{end}" in line for line in self.p.lines for end in " ,)[") <= 1]
        results = [exact[-1], *unused, self.random.choice(exact), *self.errors, *self.p.storage.values()]
        self.p.returning(*dict.fromkeys(results))

    @property
    def call(self):
        p = self.p
        stored = {p.arguments.index(argument): p.results.index(result) for argument, result in p.storage.items()}
        return Call(p.inputs, p.expected, [self.errors.get(result, 0) for result in p.results], stored)


def _has_room(shape):
    """An empty axis counts as one, since a reduction can take it away."""
    return prod(size or 1 for size in shape) <= _MAX_ELEMENTS
