"""These operators reduce, rank or accumulate along axes."""

import numpy as np

from runtime_tests.random_operators.draw import drawing, int64


@drawing("ReduceSum ReduceMean ReduceProd ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceSumSquare")
@drawing("ReduceLogSum ReduceLogSumExp")
def reduction(draw):
    # The specification does not say how a logarithm is rounded to an integer.
    dtype, shape = draw.dtype(kinds="f" if "Log" in draw.op else "fiub"), draw.shape()
    if draw.op in ("ReduceMax", "ReduceMin"):
        values = draw.values(shape, dtype)
    elif draw.op == "ReduceLogSum":
        values = draw.between(shape, dtype, 0.1, 3)
    elif draw.op == "ReduceProd" and dtype.kind == "f":
        values = draw.between(shape, dtype, 0.8, 1.2) * draw.pick(1, -1)
    elif draw.op == "ReduceProd":
        doubled = draw.numbers.random(shape) < 8 / (8 + np.prod(shape))
        values = np.where(doubled, draw.small(shape, dtype), 1).astype(dtype)
    else:
        values = draw.small(shape, dtype, draw.pick(1, 100) if draw.op == "ReduceLogSumExp" else 1)
    draw.flags("keepdims noop_with_empty_axes")
    if shape and draw.chance(0.8):
        return [draw.data(values), draw.moved("axes", draw.axes(len(shape)))]
    return [draw.data(values), None if draw.has("axes") else draw.optional(int64, [])]


@drawing("ArgMax ArgMin")
def position_of_extreme(draw):
    shape = draw.shape(1)
    draw.maybe(axis=draw.axis(len(shape)))
    draw.flags("keepdims select_last_index")
    return [draw.data(draw.tied(shape, draw.dtype()))]


@drawing("Softmax LogSoftmax Hardmax")
def softmax(draw):
    dtype, shape = draw.dtype(), draw.shape(1)
    draw.maybe(axis=draw.axis(len(shape)))
    return [draw.data(draw.tied(shape, dtype) * dtype.type(draw.pick(1, 1, 50)))]


@drawing("CumSum CumProd")
def cumulative(draw):
    shape = draw.shape(1)
    draw.flags("exclusive reverse")
    return [draw.data(draw.small(shape, draw.dtype())), np.array(draw.axis(len(shape)), draw.dtype(1))]


@drawing("TopK")
def top_k(draw):
    shape = draw.shape(1)
    size = shape[draw.option("axis", draw.axis(len(shape)), -1)]
    count = draw.integer(1, size)
    draw.flags("largest")
    # The order of an unsorted result is not defined.
    draw.maybe(sorted=1)
    draw.set(k=count)
    draw.outputs = [True, True]
    return [draw.data(draw.tied(shape, draw.dtype())), None if draw.has("k") else int64([count])]


@drawing("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(draw):
    dtype, (batch, classes, *rest) = draw.dtype(), draw.shape(2)
    labels = draw.between([batch, *rest], draw.dtype(1), 0, classes - 1)
    draw.maybe(reduction=draw.pick("none", "sum", "mean"))
    ignored = draw.option("ignore_index", draw.pick(-100, classes - 1))
    if ignored is not None:
        labels.flat[-1] = ignored
    draw.optional_outputs(len(draw.schema.outputs) - 1)
    scores = draw.data(draw.small([batch, classes, *rest], dtype), static=[1])
    return [scores, draw.data(labels), draw.optional(draw.weight, draw.between([classes], dtype, 0.5, 2))]
