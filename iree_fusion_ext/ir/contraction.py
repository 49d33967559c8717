"""Views of sums of products and of sliding windows, with the role of each loop."""

from __future__ import annotations

from iree_fusion_ext.ir.arrange import behind_views, is_projection, reads_whole_axes
from iree_fusion_ext.ir.expr import Expr, Loop, loops_in, offset, stride
from iree_fusion_ext.ir.memo import lazy
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.scalars import Accumulator, Apply, Read, Scalar, operation_count, walk
from iree_fusion_ext.ir.structured import Elementwise, Reducing
from iree_fusion_ext.ir.tensors import behind_reshapes, bit_width

DATA_MAY_BE_ROUNDED = "fusion.data_may_be_rounded"
"""On the op that scales a block of quantized weights: their product may round its data to bytes, in the same blocks."""
_CASTS = ("arith.extf", "arith.truncf", "arith.extsi", "arith.extui", "arith.trunci", "arith.sitofp", "arith.uitofp")
_EXTREMES = ("arith.maximumf", "arith.minimumf", "arith.maxnumf", "arith.minnumf")
_PRODUCT_FOR_SUM = {"arith.addf": "arith.mulf", "arith.addi": "arith.muli"}


def split_step(step: Scalar, opaque: type[Scalar] | tuple[()] = ()) -> tuple[str, Scalar] | None:
    """`combine(accumulator, term)` as the combining op's name and the term."""
    if isinstance(step, Apply) and len(step.arguments) == 2:
        for held, term in (step.arguments, step.arguments[::-1]):
            if isinstance(held, Accumulator) and not any(isinstance(n, Accumulator) for n in walk([term], opaque)):
                return step.name, term
    return None


def without_casts(node: Scalar) -> Scalar:
    while isinstance(node, Apply) and node.name in _CASTS:
        node = node.arguments[0]
    return node


def term_of(nest: Nest) -> Scalar | None:
    """What a sum with one result adds up."""
    step = split_step(nest.values[0]) if len(nest.outputs) == 1 and nest.reduction_loops else None
    return step[1] if step is not None and step[0] in _PRODUCT_FOR_SUM else None


def multiplied_in(term: Scalar | None) -> tuple[Scalar, ...]:
    return term.arguments if isinstance(term, Apply) and term.name in _PRODUCT_FOR_SUM.values() else ()


def factors_of(nest: Nest) -> tuple[Read, Read] | None:
    """The two operands of a sum of products."""
    if (term := term_of(nest)) is None or not (operands := multiplied_in(without_casts(term))):
        return None
    left, right = map(without_casts, operands)
    return (left, right) if isinstance(left, Read) and isinstance(right, Read) and left != right else None


class _OneOutput(Reducing):
    @property
    def output(self) -> Output:
        return self.nest.outputs[0]


class Contraction(_OneOutput):
    """A matmul of any rank and layout. Batch loops index both operands, m the left one and n the right one."""

    @classmethod
    def accepts(cls, nest: Nest) -> bool:
        factors = factors_of(nest)
        if factors is None or not all(is_projection(read.index) for read in factors):
            return False
        # It is an ordinary reduction if the operands have one shape, or if one of them only scales whole sums.
        left, right = (set(read.index) for read in factors)
        return left != right and any(loop in left & right for loop in nest.reduction_loops)

    @lazy
    def lhs(self) -> Read:
        return self.nest.reads[0]

    @lazy
    def rhs(self) -> Read:
        return self.nest.reads[1]

    def loops_only_in(self, read: Read) -> list[Loop]:
        other = self.rhs if read == self.lhs else self.lhs
        return [loop for loop in loops_in(*read.index) if not loop.reduction and loop not in other.index]


def _window_of(expr: Expr) -> tuple[Loop, Loop] | None:
    """`position * stride + tap * dilation` as its two loops."""
    loops = sorted(loops_in(expr), key=lambda loop: loop.reduction)
    if [loop.reduction for loop in loops] != [False, True] or offset(expr):
        return None
    return (loops[0], loops[1]) if all(isinstance(s := stride(expr, loop), int) and s > 0 for loop in loops) else None


class Convolution(_OneOutput):
    """A convolution or a pooling, of any rank, grouping and layout."""

    @classmethod
    def accepts(cls, nest: Nest) -> bool:
        sliding = [read for read in nest.reads if not is_projection(read.index)]
        if len(nest.outputs) != 1 or len(sliding) != 1 or len(nest.reads) > 2:
            return False
        index = sliding[0].index
        regular = all(isinstance(expr, Loop) or _window_of(expr) for expr in index)
        return regular and len(loops_in(*index)) == sum(len(loops_in(expr)) for expr in index)

    @lazy
    def image(self) -> Read:
        return next(read for read in self.nest.reads if not is_projection(read.index))

    @lazy
    def filter(self) -> Read | None:
        """None for a pooling."""
        return next((read for read in self.nest.reads if read != self.image), None)

    @lazy
    def windows(self) -> dict[int, tuple[Loop, Loop]]:
        """The position and tap loops of each spatial axis of the image."""
        return {axis: pair for axis, expr in enumerate(self.image.index) if (pair := _window_of(expr))}

    @property
    def positions(self) -> list[Loop]:
        return [position for position, _ in self.windows.values()]

    @property
    def taps(self) -> list[Loop]:
        return [tap for _, tap in self.windows.values()]

    @property
    def strides(self) -> list[Expr]:
        return [stride(self.image.index[axis], position) for axis, (position, _) in self.windows.items()]

    @property
    def dilations(self) -> list[Expr]:
        return [stride(self.image.index[axis], tap) for axis, (_, tap) in self.windows.items()]

    @lazy
    def _carried(self) -> list[Loop]:
        return [expr for expr in self.image.index if isinstance(expr, Loop) and not expr.reduction]

    @property
    def batch(self) -> list[Loop]:
        if self.filter is None:
            # A pooling treats batch and channels alike; by convention the batch comes first.
            return self._carried[:-1]
        return [loop for loop in self._carried if loop not in self.filter.index]

    @property
    def groups(self) -> list[Loop]:
        """Channels that are kept apart: the groups, or all channels of a depthwise convolution or a pooling."""
        return [loop for loop in self._carried if loop not in self.batch]

    @property
    def channels(self) -> list[Loop]:
        return [expr for expr in self.image.index if isinstance(expr, Loop) and expr.reduction]

    @property
    def features(self) -> list[Loop]:
        seen = loops_in(*self.image.index)
        return [loop for loop in loops_in(*self.output.index) if loop not in seen]

    @property
    def is_sum_of_products(self) -> bool:
        return factors_of(self.nest) is not None


class SumOfProducts(_OneOutput):
    """A contraction or a convolution."""

    @classmethod
    def accepts(cls, nest: Nest) -> bool:
        return factors_of(nest) is not None and not is_fusible(nest)


class Reduction(Reducing):
    """A reduction that is neither a contraction nor a sliding window."""

    @classmethod
    def accepts(cls, nest: Nest) -> bool:
        return not nest.is_elementwise and is_fusible(nest)


class WholeExtreme(_OneOutput):
    """The least or the greatest element of a whole f32 tensor."""

    @classmethod
    def accepts(cls, nest: Nest) -> bool:
        combiner, term = (len(nest.outputs) == 1 and split_step(nest.values[0])) or ("", None)
        is_whole = (
            isinstance(term, Read) and reads_whole_axes(term) and all(loop.size == 1 for loop in nest.parallel_loops)
        )
        return (
            is_whole
            and combiner in _EXTREMES
            and str(nest.values[0].type) == "f32"
            and set(nest.reduction_loops) <= set(nest.reads[0].index)
        )

    @property
    def combiner(self) -> str:
        return self.output.value.name  # type: ignore[attr-defined]

    @property
    def data(self) -> Read:
        return self.nest.reads[0]


def is_fusible(nest: Nest) -> bool:
    """IREE recognizes contractions and convolutions by their bodies, and one with more in it loses its fast code."""
    return nest.is_elementwise or not (
        all(part.passes(Contraction.accepts) for part in nest.parts) or nest.passes(Convolution.accepts)
    )


def is_dequantization(nest: Nest) -> bool:
    """A short body that widens its data, and is cheaper to repeat than its result is to store."""
    whole = [read for read in nest.reads if nest.repeats(read) == 1]
    narrower = all(bit_width(read.type) < bit_width(nest.values[0].type) for read in whole)
    return nest.is_elementwise and bool(whole) and narrower and operation_count(nest.values) <= 12


def is_quantized(weights: Read) -> bool:
    source = Elementwise.of(behind_reshapes(behind_views(weights).source))
    return source is not None and is_dequantization(source.nest)
