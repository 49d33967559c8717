import numpy as np

from tests.samples import sample


@sample("rewrite-broadcasts")
def broadcast_before_a_reduction(p):
    wide = p.broadcast(p.map("arith.subf", p.input(5), p.input(5)), (5, 13), [1])
    return p.reduce("arith.addf", p.map("arith.maximumf", wide, p.input(5, 13)), "ij->i")


@sample("rewrite-broadcasts", static=[()], dynamic=[(1,)])
def arithmetic_on_broadcasts(p, dynamic):
    sizes = [5, p.size(p.input(5, 13, dynamic=dynamic), 1), 3]
    a, b = p.broadcast(p.input(5, 3), (5, 13, 3), [1], sizes), p.broadcast(p.input(3), (5, 13, 3), [0, 1], sizes)
    return p.map("arith.negf", p.map("arith.mulf", a, b))


def _back(p, statistic, x):
    return p.broadcast(statistic, x.shape, [x.array.ndim - 1], [p.size(x, axis) for axis in range(x.array.ndim)])


def _rows(x):
    loops = "abcd"[: x.array.ndim]
    return f"{loops}->{loops[:-1]}"


def _mean(p, x):
    return p.map("arith.mulf", p.reduce("arith.addf", x, _rows(x)), p.splat(1 / x.shape[-1]))


def softmax(p, x):
    return p.softmax(x, x.array.ndim - 1)


def log_softmax(p, x):
    shifted = p.map("arith.subf", x, _back(p, p.reduce("arith.maximumf", x, _rows(x), -np.inf), x))
    return p.map(
        "arith.subf",
        shifted,
        _back(p, p.map("math.log", p.reduce("arith.addf", p.map("math.exp", shifted), _rows(x))), x),
    )


def _normalized(p, x):
    return p.map(
        "arith.mulf",
        x,
        _back(p, p.map("math.rsqrt", p.map("arith.addf", _mean(p, p.map("arith.mulf", x, x)), p.splat(1e-3))), x),
    )


def rms_norm(p, x):
    return p.map("arith.mulf", _normalized(p, x), p.weight(x.shape[-1]))


def layer_norm(p, x):
    return p.map("arith.addf", rms_norm(p, p.map("arith.subf", x, _back(p, _mean(p, x), x))), p.weight(x.shape[-1]))


def sum_of_normalized(p, x):
    scaled = _normalized(p, x)
    return p.reduce("arith.addf", scaled, _rows(scaled))


def group_norm(p, x):
    """Over [batch, channels, length], in two groups of channels."""
    batch, channels, length = x.shape
    grouped = p.collapse(p.expand(x, [batch], [2, channels // 2], [length]), [0], [1], [2, 3])
    normalized = _normalized(p, p.map("arith.subf", grouped, _back(p, _mean(p, grouped), grouped)))
    back = p.collapse(p.expand(normalized, [batch], [2], [channels // 2, length]), [0], [1, 2], [3])
    return p.map("arith.mulf", back, p.weight(channels), spec="ncl,c->ncl")


NORMS = {each.__name__: each for each in (softmax, log_softmax, layer_norm, rms_norm, sum_of_normalized, group_norm)}


def norm(p, name, rows, length, dynamic=()):
    shape = (rows, 6, length) if name == "group_norm" else (rows, length)
    return NORMS[name](
        p, p.input(array=np.random.default_rng(length).standard_normal(shape, np.float32) + 0.5, dynamic=dynamic)
    )


sample(
    "fuse-reductions",
    tolerance=1e-5,
    **{name: [name, 19, 45] for name in NORMS},
    dynamic_rows=["layer_norm", 19, 45, (0,)],
)(norm)


@sample("fuse-reductions", tolerance=1e-5)
def softmax_down_columns(p):
    return p.softmax(p.input(3, 11, 21), 1)


@sample("fuse-reductions", tolerance=1e-5, many_rows=[257, 384], one_row=[1, 576])
def norm_with_unit_axes(p, rows, length):
    """As PyTorch's exporter writes it: a batch of one, and statistics that keep their axis."""
    x = p.input(1, rows, length)

    def mean(x):
        return p.map("arith.divf", p.reduce("arith.addf", x, "bij->bi0"), p.splat(length))

    centred = p.map("arith.subf", x, mean(x), spec="bij,bi0->bij")
    scale = p.map("math.rsqrt", mean(p.map("arith.mulf", centred, centred)))
    return p.map("arith.mulf", centred, scale, spec="bij,bi0->bij")


@sample("fuse-reductions")
def sum_and_maximum(p):
    x = p.input(5, 7, 19)
    return p.reduce("arith.addf", x, "ijk->ik"), p.reduce("arith.maximumf", x, "ijk->ki", -np.inf)


@sample("fuse-reductions")
def reduction_behind_a_reshape(p):
    return p.reduce("arith.addf", p.collapse(p.map("arith.mulf", p.input(5, 3, 7), p.input(7)), [0], [1, 2]), "ij->i")
