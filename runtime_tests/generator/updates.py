"""New values that may share memory with the old: in a slice, a mutable global or the caller's buffer."""

import numpy as np

from runtime_tests.generator.elementwise import live_init, unary
from runtime_tests.generator.reductions import normalize
from runtime_tests.generator.writer import EDGE_SIZES, LOOPS


def roomy(w, x):
    """`x`, or often a new intermediate that takes several vectors and tiles."""
    return x if w.chance(0.5) else unary(w, w.input(w.one_of(1, 2, 2, 2, 3), static_sizes=EDGE_SIZES))


def _combined(w, x):
    return w.p.map(w.one_of("arith.addf", "arith.subf", "arith.mulf"), x, w.like(x.shape, x.dynamic))


def _overwritten(w, x):
    return w.p.map("arith.subf", w.like(x.shape, x.dynamic), into=x)


def _product_added(w, x):
    *rows, columns = x.shape
    depth, last, loops = w.one_of(3, 17, 64), len(rows), LOOPS[: len(x.shape)]
    a = w.fresh([*rows, depth], x.dynamic - {last})
    b = w.fresh([depth, columns], [1] * (last in x.dynamic))
    return w.p.matmul(a, b, x) if last == 1 else w.p.contract(f"{loops[:-1]}k,k{loops[-1]}->{loops}", a, b, x)


def _sum_added(w, x):
    loops, terms = LOOPS[: len(x.shape)], w.fresh([*x.shape, w.size()], x.dynamic)
    return w.p.generic(
        f"{loops}k->{loops}", [terms], x, "%r = arith.addf %a0, %out : f32", x.array + terms.array.sum(-1)
    )


def _mixed(w, x):
    """Each element comes from its whole row."""
    loops = LOOPS[: len(x.shape)]
    if x.shape[-1] > max(EDGE_SIZES):
        return _shifted(w, x)
    square = w.fresh([x.shape[-1]] * 2, [0, 1] * (len(loops) - 1 in x.dynamic))
    return w.p.contract(f"{loops},{loops[-1]}n->{loops[:-1]}n", x, square)


def _shifted(w, x):
    axis = w.random.randrange(len(x.shape))
    if axis in x.dynamic:
        return _combined(w, x)
    ends = w.shuffled([0, w.one_of(1, 2)])
    low, high = ([end * (each == axis) for each in range(len(x.shape))] for end in ends)
    windows = [(ends[1], size, 1) if each == axis else None for each, size in enumerate(x.shape)]
    return w.p.map("arith.addf", w.p.slice(w.p.pad(x, low, high), *windows), x)


def _transposed(w, x):
    """Transposes the elements, and then views them in the old shape."""
    if x.dynamic or len(x.shape) < 2:
        return _shifted(w, x)
    y = w.p.transpose(x, *reversed(range(len(x.shape))))
    if y.shape != x.shape:
        y = w.p.expand(w.p.collapse(y, range(len(x.shape))), x.shape)
    return w.p.map("arith.subf", y, w.one_of(x, w.like(x.shape)))


def updated(w, x):
    """A value of the same type that is computed from `x`."""
    at_the_same_position = (_combined, _combined, _overwritten, live_init, _sum_added)
    with_axes = (_product_added, _product_added, normalize, _mixed, _shifted, _transposed)
    return w.one_of(*at_the_same_position, *(with_axes if x.shape else ()))(w, x)


def with_updated_slice(w, x, counter=None, turns=1):
    """With a loop's `counter`, which stays below `turns`, the slice starts there if it fits."""
    axes = [axis for axis, size in enumerate(x.shape) if size >= turns and (axis == 0 or w.chance(0.25))]
    read, written = [None] * len(x.shape), [None] * len(x.shape)
    for axis in axes:
        stride = w.one_of(1, 1, 1, 1, 2)
        size = w.random.randint(1, (x.shape[axis] - turns) // stride + 1)
        last_start = x.shape[axis] - (size - 1) * stride - 1
        start = counter if counter is not None and w.chance(0.7) else _offset(w, last_start)
        written[axis] = (start, size, stride)
        read[axis] = (start if w.chance(0.7) else _offset(w, last_start), size, stride)
    offsets, _, strides = zip(*(window or (0, None, 1) for window in written), strict=True)
    return w.p.insert(updated(w, w.p.slice(x, *read)), x, offsets, strides)


def _offset(w, last):
    offset = w.one_of(0, last, w.random.randint(0, last))
    return w.p.index(offset) if w.chance(0.3) else offset


def update_slice(w, x):
    x = roomy(w, x)
    return with_updated_slice(w, x) if x.shape else None


def _successor(w, old, x):
    """What replaces `old`, which has the type of `x`."""
    new = with_updated_slice(w, old) if old.shape and w.chance(0.3) else updated(w, old)
    return w.p.map("arith.addf", new, x) if w.chance(0.5) else new


def update_state(w, x):
    x = roomy(w, x)
    if x.dynamic or not x.array.size:
        return None
    key, initial = f"state{len(w.p.globals)}", w.data(x.shape)
    old = w.p.load(key, initial, w.state.get(key, initial))
    if old.shape != x.shape or not w.is_usable(old):  # The last call's program may have taken other steps.
        return None
    new = _successor(w, old, x)
    w.p.store(key, new)
    w.state[key] = new.array
    return w.one_of(new, new, unary(w, old))


def update_argument(w, x):
    x = roomy(w, x)
    old = w.p.input(array=w.data(x.shape), dynamic=x.dynamic)
    w.p.storage[old] = _successor(w, old, x)
    return w.p.storage[old]


def return_in_argument(w, x):
    """The argument is only storage."""
    if x not in w.p.storage.values():
        w.p.storage[w.p.input(array=np.full(x.shape, np.nan, np.float32), dynamic=x.dynamic)] = x


STEPS = {update_slice: 5, update_state: 2.5, update_argument: 2, return_in_argument: 1}
