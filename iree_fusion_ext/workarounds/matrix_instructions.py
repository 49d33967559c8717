"""Forms on which IREE 3.14 fails, or gives wrong numbers, when it uses a GPU's matrix instructions."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

from iree_fusion_ext.engine.legalization import Changes, Legalization, legalization
from iree_fusion_ext.ir import build, build_linalg, graph, scalars
from iree_fusion_ext.ir.bindings import Module, Operation, Value, mlir
from iree_fusion_ext.ir.contraction import Contraction, Convolution, SumOfProducts, term_of
from iree_fusion_ext.ir.encoding import DispatchRegion
from iree_fusion_ext.ir.expr import Expr, Loop, loops_in, permuted
from iree_fusion_ext.ir.module import all_ops
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.scalars import Accumulator, Apply, Read, apply, number
from iree_fusion_ext.ir.structured import Elementwise, Transpose
from iree_fusion_ext.ir.tensors import HALVES, Pad, Reshape, Slice
from iree_fusion_ext.workarounds.replacing import hide, replace_with_nest


@legalization
def widen_unsigned_bytes(module: Module) -> Changes:
    """IREE takes the instruction for signed bytes, however a product widens them."""
    for op in all_ops(module):
        if (view := SumOfProducts.match(op)) is not None and (unsigned := _unsigned_bytes(view.nest)):
            yield op, "its unsigned bytes are stored in 16 bits first"
            with op.location, mlir.InsertionPoint((DispatchRegion.around(op) or view).op):
                wide = {read: _in_16_bits(read) for read in unsigned}
            replace_with_nest(op, view.nest.with_reads(wide))


def _unsigned_bytes(nest: Nest) -> list[Read]:
    widened = (node.operands[0] for node in scalars.find(Apply, nest.values) if node.name == "arith.extui")
    return [read for read in widened if isinstance(read, Read) and str(read.type) == "i8"]


def _in_16_bits(read: Read) -> Read:
    element = mlir.IntegerType.get_signless(16)
    wide = build_linalg.mapped(read.source, lambda byte: scalars.resized(byte, element, is_signed=False))
    return Read(build.barrier(wide), read.index)


def encoding_only(matrix_types: Collection[str]) -> Legalization:
    """For ROCm, where IREE encodes every contraction, and then fails on those for which it has no instruction."""

    def keep_products_unencoded(module: Module) -> Changes:
        for op in all_ops(module):
            view = Contraction.match(op)
            if view is not None and not (view.lhs.type == view.rhs.type and str(view.lhs.type) in matrix_types):
                yield op, "it subtracts its negated terms, which IREE does not take for a contraction"
                term = term_of(view.nest)
                assert term is not None
                subtraction = "arith.subf" if isinstance(term.type, mlir.FloatType) else "arith.subi"
                step = apply(subtraction, Accumulator(0, term.type), apply(subtraction, number(0, term.type), term))
                replace_with_nest(op, view.nest.with_values([step]))

    return legalization(keep_products_unencoded)


@legalization
def take_rows_from_the_left(module: Module) -> Changes:
    """On CUDA, IREE misplaces the sums of a product whose result has the left operand's axis last."""
    for op in all_ops(module):
        view = SumOfProducts.match(op)
        if view is None or len(view.nest.reads) != 2 or not any(str(read.type) in HALVES for read in view.nest.reads):
            continue
        left, right = sorted(view.nest.reads, key=lambda read: list(op.operands).index(read.source))
        has_windows = any(len(_moving(position)) > 1 for position in (*left.index, *right.index))
        own = [
            loop
            for loop in _moving(*view.output.index)
            if (loop in _moving(*left.index)) != (loop in _moving(*right.index))
        ]
        if own and own[-1] in _moving(*left.index) and not has_windows:
            yield op, "its operands change places"
            replace_with_nest(op, view.nest, [right, left])


def _moving(*positions: Expr) -> list[Loop]:
    return [loop for loop in loops_in(*positions) if loop.size != 1]


@legalization
def order_filters_like_images(module: Module) -> Changes:
    """IREE pairs the wrong elements if an image has its channels before its pixels, and the filter has them last.

    It also makes that of a convolution that is in order, by folding a transpose into it.
    """
    seen: set[Operation] = set()
    for op in all_ops(module):
        conv = Convolution.match(op)
        if conv is None or conv.filter is None or not conv.channels or not conv.is_sum_of_products:
            continue
        for transpose in list(_transposes_behind([conv.image.source, conv.filter.source], seen)):
            yield transpose, "it is kept out of the convolution after it"
            hide(transpose.result)
        conv = Convolution.match(op)
        assert conv is not None and conv.filter is not None
        if _summed(conv.image) != _summed(conv.filter) and set(_summed(conv.image)) == set(_summed(conv.filter)):
            yield op, "its filter is brought into the order of its image"
            with op.location, mlir.InsertionPoint((DispatchRegion.around(op) or conv).op):
                ordered = _in_order(conv.filter, _summed(conv.image))
            replace_with_nest(op, conv.nest.with_reads({conv.filter: ordered}))


def _summed(read: Read) -> list[Loop]:
    return [loop for loop in _moving(*read.index) if loop.reduction]


def _in_order(filter_: Read, summed: list[Loop]) -> Read:
    axes = map(filter_.index.index, summed)
    order = [next(axes) if position in summed else axis for axis, position in enumerate(filter_.index)]
    return Read(build.barrier(build_linalg.transpose(filter_.source, order)), permuted(filter_.index, order))


def _transposes_behind(values: Iterable[Value], seen: set[Operation]) -> Iterator[Operation]:
    """Those with nothing in between that IREE could not move them past."""
    pending = list(values)
    while pending:
        value = pending.pop()
        if (op := graph.producer(value)) is None or op in seen:
            continue
        seen.add(op)
        if (transpose := Transpose.match(op)) is not None and transpose.moves_data:
            yield op
        elif (view := Pad.match(op) or Reshape.match(op) or Slice.match(op)) is not None:
            pending.append(view.source)
        elif (elementwise := Elementwise.match(op)) is not None:
            pending += (read.source for read in elementwise.nest.reads)
