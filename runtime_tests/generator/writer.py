"""Grows one random program, step by step."""

import numpy as np

from tests.programs import Program

SIZES = [1, 2, 3, 4, 5, 6, 8, 9, 12, 17]
LOOPS = "abcdefg"
_MAX_ELEMENTS = 20_000
_MAX_VALUE = 150


class Writer:
    def __init__(self, random):
        self.random = random
        self.p = Program()
        self.pool = []

    def one_of(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def size(self):
        return self.random.choice(SIZES)

    def shuffled(self, items):
        return self.random.sample(list(items), len(items))

    def sometimes_shuffled(self, items):
        return self.shuffled(items) if self.chance(0.3) else list(items)

    def data(self, shape, dtype=np.float32):
        return np.random.default_rng(self.random.getrandbits(32)).integers(-2, 3, shape).astype(dtype)

    def input(self, shape, dtype=np.float32):
        """Some of its axes may be dynamic."""
        dynamic = [axis for axis in range(len(shape)) if self.chance(0.12)]
        return self.p.input(array=self.data(shape, dtype), dynamic=dynamic)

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

    def _usable(self):
        first, *rest = self.pool
        small = (t for t in rest if t.array.size <= _MAX_ELEMENTS and len(t.shape) <= 4)
        return [first, *(t for t in small if np.abs(t.array).max() <= _MAX_VALUE)]

    def write(self, steps):
        self.pool.append(self.input([self.size() for _ in range(self.random.randint(1, 4))]))
        for step in self.random.choices(list(steps), list(steps.values()), k=self.random.randint(3, 12)):
            usable = self._usable()
            if (made := step(self, usable[-1] if self.chance(0.7) else self.random.choice(usable))) is not None:
                self.pool.append(made)
        exact = [t for t in self.pool if np.abs(t.array).max() < 2**20]
        unused = [t for t in exact if sum(f"{t.name}{end}" in line for line in self.p.lines for end in " ,)[") <= 1]
        return self.p.returning(*dict.fromkeys([exact[-1], *unused, self.random.choice(exact)]))
