"""A Hypothesis strategy for linalg programs. Their values stay small integers, so that any order of sums is exact."""

import numpy as np
from hypothesis import strategies as st

from tests.programs import Program, Tensor

SIZES = [1, 2, 3, 4, 5, 6, 8, 9, 12, 17]
LOOPS = "abcdefg"
_MAX_ELEMENTS = 20_000
_MAX_VALUE = 20_000


class Writer:
    """Each public step makes an op of `x`, or returns None if it cannot."""

    def __init__(self, random):
        self.random = random
        self.p = Program()
        self.pool = []

    def size(self):
        return self.random.choice(SIZES)

    def data(self, shape):
        return np.random.default_rng(self.random.getrandbits(32)).integers(-2, 3, shape).astype(np.float32)

    def fresh(self, shape, dynamic=()):
        kind = "input" if dynamic else self.random.choice(["input", "weight", "weight"])
        return (
            self.p.input(array=self.data(shape), dynamic=dynamic)
            if kind == "input"
            else self.p.weight(array=self.data(shape))
        )

    def like(self, shape, dynamic=()):
        """Often a value that exists, which makes diamonds."""
        same = [t for t in self.pool if t.shape == tuple(shape) and t.dynamic == frozenset(dynamic)]
        return self.random.choice(same) if same and self.random.random() < 0.7 else self.fresh(shape, dynamic)

    def shuffled(self, items):
        return self.random.sample(list(items), len(items))

    def sometimes_shuffled(self, items):
        return self.shuffled(items) if self.random.random() < 0.3 else list(items)

    def binary(self, x):
        axes = range(x.array.ndim)
        used = self.sometimes_shuffled(
            axes if self.random.random() < 0.6 else [a for a in axes if self.random.random() < 0.5]
        )
        other = self.like([x.shape[a] for a in used], [n for n, a in enumerate(used) if a in x.dynamic])
        spec = "{},{}->{}".format(
            *("".join(LOOPS[a] for a in each) for each in (axes, used, self.sometimes_shuffled(axes)))
        )
        return self.p.map(
            self.random.choice(["arith.addf", "arith.subf", "arith.mulf", "arith.maximumf"]), x, other, spec=spec
        )

    def unary(self, x):
        return self.p.map(self.random.choice(["arith.negf", "math.absf"]), x)

    def live_init(self, x):
        return self.p.map("arith.subf", x, into=self.like(x.shape, x.dynamic))

    def index(self, x):
        return self.p.add_index(x, self.random.randrange(x.array.ndim)) if x.shape else None

    def transpose(self, x):
        return self.p.transpose(x, *self.shuffled(range(x.array.ndim))) if len(x.shape) > 1 else None

    def broadcast(self, x):
        axis = self.random.randint(0, len(x.shape))
        wide = self.p.broadcast(x, (*x.shape[:axis], self.size(), *x.shape[axis:]), [axis])
        return self.random.choice([self.binary, self.unary, lambda t: t])(wide)

    def _reduced(self, x):
        loops = LOOPS[: len(x.shape)]
        gone = (
            self.random.sample(loops, self.random.randint(1, min(2, len(loops))))
            if self.random.random() < 0.5
            else [loops[-1]]
        )
        placeholder = self.random.choice(["", "0"])
        kept = "".join(placeholder if loop in gone else loop for loop in loops)
        op, start = self.random.choice([("arith.addf", 0.0), ("arith.addf", 2.0), ("arith.maximumf", -np.inf)])
        return self.p.reduce(op, x, f"{loops}->{kept}", start), f"{loops},{kept}->{loops}"

    def reduce(self, x):
        return self._reduced(x)[0] if x.shape else None

    def normalize(self, x):
        if not x.shape:
            return None
        statistic, spec = self._reduced(x)
        return self.p.map("arith.subf", x, self.unary(statistic), spec=spec)

    def contract(self, x, siblings=1):
        if not x.shape:
            return None
        loops = LOOPS[: len(x.shape)]
        summed = self.random.choice(loops + loops[-1] * 3)
        batch = [loop for loop in loops[:1] if loop != summed and self.random.random() < 0.3]
        epilogue = self.random.choice([self.unary, self.binary, self.p.relu, lambda t: t])
        results = []
        for _ in range(siblings):
            sizes = dict(zip(loops, x.shape, strict=True), n=self.random.choice([*SIZES, 24, 35]))
            weights = self.sometimes_shuffled([*batch, summed, "n"])
            w = self.like(
                [sizes[loop] for loop in weights],
                [n for n, loop in enumerate(weights) if loop != "n" and loops.index(loop) in x.dynamic],
            )
            result = "".join(self.sometimes_shuffled([*loops.replace(summed, ""), "n"]))
            init = self.like([sizes[loop] for loop in result]) if not x.dynamic and self.random.random() < 0.3 else None
            results.append(epilogue(self.p.contract(f"{loops},{''.join(weights)}->{result}", x, w, init)))
        self.pool += results[:-1]
        return results[-1]

    def siblings(self, x):
        return self.contract(x, self.random.randint(2, 3))

    def convolve(self, x):
        if len(x.shape) not in (3, 4) or x.dynamic - {0}:
            x = self.fresh(
                [self.random.randint(1, 2), self.size(), self.size(), self.size()], self.random.choice([(), (), (0,)])
            )
        spatial = "hw"[4 - len(x.shape) :]
        first = self.random.random() < 0.6
        image = f"nc{spatial}" if first else f"n{spatial}c"
        regular = self.random.random() < 0.4
        taps, strides, dilations = (
            [3 if regular and n == 0 else 1 if regular else self.random.randint(1, top) for _ in spatial]
            for n, top in enumerate((3, 2, 2))
        )
        sizes = dict(zip(image, x.shape, strict=True))
        low = {
            axis: max(self.random.randint(0, 1), (t - 1) * d + 1 - sizes[axis])
            for axis, t, d in zip(spatial, taps, dilations, strict=True)
        }
        x = self.p.pad(
            x,
            [low.get(axis, 0) for axis in image],
            [self.random.randint(0, 1) * (axis in spatial) for axis in image],
            self.random.choice([0.0, 0.0, 1.0]),
        )
        kind = self.random.choice(["conv", "conv", "depthwise", "pool"])
        if kind == "pool" and first:
            return self.p.pool(self.random.choice(["max", "sum"]), x, taps, strides)
        sizes |= dict(zip(spatial, taps, strict=True), f=self.size())
        if kind == "depthwise":
            name, axes = "depthwise_conv", f"c{spatial}" if first else f"{spatial}c"
        else:
            name, axes = "conv", f"fc{spatial}" if first else f"{spatial}cf"
        bias = self.fresh([sizes["f" if "f" in axes else "c"]]) if self.random.random() < 0.5 else None
        return self.p.conv(
            f"{name}_{len(spatial)}d_{image}_{axes}", x, self.fresh([sizes[a] for a in axes]), strides, dilations, bias
        )

    def collapse(self, x):
        if len(x.shape) < 2:
            return None
        at = self.random.randrange(len(x.shape) - 1)
        return self.p.collapse(x, *([a] for a in range(at)), [at, at + 1], *([a] for a in range(at + 2, len(x.shape))))

    def expand(self, x):
        if not x.shape:
            return None
        at = self.random.randrange(len(x.shape))
        inner = self.random.choice([n for n in range(1, x.shape[at] + 1) if x.shape[at] % n == 0])
        return self.p.expand(
            x, *([size // inner, inner] if axis == at else [size] for axis, size in enumerate(x.shape))
        )

    def _static_axis(self, x):
        return self.random.choice([axis for axis in range(len(x.shape)) if axis not in x.dynamic] or [None])

    def slice(self, x):
        if (at := self._static_axis(x)) is None:
            return None
        start, step = self.random.randrange(x.shape[at]), self.random.randint(1, 2)
        window = (start, self.random.randint(1, (x.shape[at] - start - 1) // step + 1), step)
        return self.p.slice(x, *(window if axis == at else None for axis in range(len(x.shape))))

    def pad(self, x):
        low, high = (
            [self.random.randint(0, 2) * (axis not in x.dynamic) for axis in range(len(x.shape))] for _ in range(2)
        )
        return self.p.pad(x, low, high, self.random.choice([0.0, 3.0])) if x.shape else None

    def concat(self, x):
        at = self._static_axis(x)
        return None if at is None else self.p.concat(at, x, self.unary(self.like(x.shape, x.dynamic)))

    def side_effect(self, x):
        if x.dynamic:
            return None
        return Tensor(self.p.emit(f"util.optimization_barrier {x.name} : {x.type}"), x.array, x.dynamic)

    def loop(self, x):
        """Adds a captured tensor twice."""
        if x.dynamic:
            return None
        p, step = self.p, self.like(x.shape)
        zero, one, two = (p.scalar(n, "index") for n in range(3))
        held = Tensor(f"%held{len(p.lines)}", x.array)
        name = p.emit(
            f"scf.for %i{len(p.lines)}_ = {zero} to {two} step {one} iter_args({held.name} = {x.name}) -> ({x.type}) {{"
        )
        p.lines.append(f"scf.yield {p.map('arith.addf', held, step).name} : {x.type}\n}}")
        return Tensor(name, x.array + 2 * step.array)

    def write(self):
        steps = [self.binary] * 5 + [
            self.contract,
            self.convolve,
            self.collapse,
            self.expand,
            self.transpose,
            self.broadcast,
            self.normalize,
        ] * 2
        steps += [
            self.unary,
            self.live_init,
            self.index,
            self.reduce,
            self.siblings,
            self.slice,
            self.pad,
            self.concat,
            self.side_effect,
            self.loop,
        ]
        shape = [self.size() for _ in range(self.random.randint(1, 4))]
        self.pool.append(
            self.p.input(
                array=self.data(shape), dynamic=[axis for axis in range(len(shape)) if self.random.random() < 0.12]
            )
        )
        for _ in range(self.random.randint(3, 12)):
            usable = [
                t
                for t in self.pool
                if t is self.pool[0]
                or (t.array.size <= _MAX_ELEMENTS and len(t.shape) <= 4 and np.abs(t.array).max() ** 2 <= _MAX_VALUE)
            ]
            if (
                made := self.random.choice(steps)(
                    usable[-1] if self.random.random() < 0.7 else self.random.choice(usable)
                )
            ) is not None:
                self.pool.append(made)
        exact = [t for t in self.pool if np.abs(t.array).max() < 2**20]
        unused = [t for t in exact if sum(f"{t.name}{end}" in line for line in self.p.lines for end in " ,)[") <= 1]
        return self.p.returning(*dict.fromkeys([exact[-1], *unused, self.random.choice(exact)]))


def programs():
    return st.randoms(use_true_random=True).map(lambda random: Writer(random).write())
