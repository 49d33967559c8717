"""Ops that only move elements."""

from runtime_tests.generator.elementwise import unary


def transpose(w, x):
    return w.p.transpose(x, *w.shuffled(range(x.array.ndim))) if len(x.shape) > 1 else None


def collapse(w, x):
    if len(x.shape) < 2:
        return None
    at = w.random.randrange(len(x.shape) - 1)
    return w.p.collapse(x, *([a] for a in range(at)), [at, at + 1], *([a] for a in range(at + 2, len(x.shape))))


def expand(w, x):
    if not x.shape:
        return None
    at = w.random.randrange(len(x.shape))
    inner = w.one_of(*(n for n in range(1, (x.shape[at] or 3) + 1) if x.shape[at] % n == 0))
    return w.p.expand(x, *([size // inner, inner] if axis == at else [size] for axis, size in enumerate(x.shape)))


def _static_axis(w, x):
    return w.random.choice([axis for axis in range(len(x.shape)) if axis not in x.dynamic] or [None])


def extract(w, x):
    if (at := _static_axis(w, x)) is None:
        return None
    start, step = w.random.randrange(x.shape[at]), w.random.randint(1, 2)
    window = (start, w.random.randint(1, (x.shape[at] - start - 1) // step + 1), step)
    return w.p.slice(x, *(window if axis == at else None for axis in range(len(x.shape))))


def insert(w, x):
    if x.dynamic or not x.shape:
        return None
    at = w.random.randrange(len(x.shape))
    room = [w.random.randint(1, 3) * (axis == at) for axis in range(len(x.shape))]
    whole = w.like([size + more for size, more in zip(x.shape, room, strict=True)])
    return w.p.insert(x, whole, [w.random.randint(0, more) for more in room])


def pad(w, x):
    low, high = ([w.random.randint(0, 2) * (axis not in x.dynamic) for axis in range(len(x.shape))] for _ in range(2))
    return w.p.pad(x, low, high, w.one_of(0.0, 3.0)) if x.shape else None


def concat(w, x):
    at = _static_axis(w, x)
    return None if at is None else w.p.concat(at, x, unary(w, w.like(x.shape, x.dynamic)))


STEPS = {transpose: 4, collapse: 4, expand: 4, extract: 2, insert: 1, pad: 2, concat: 2}
