"""Forms on which IREE 3.14's own code generation fails, or gives wrong numbers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from iree_fusion_ext.engine.legalization import Changes, legalization
from iree_fusion_ext.ir import build, build_linalg, constants, graph, scalars
from iree_fusion_ext.ir.bindings import Module, Value, mlir
from iree_fusion_ext.ir.build_linalg import generic
from iree_fusion_ext.ir.contraction import Convolution, Reduction, SumOfProducts, split_step
from iree_fusion_ext.ir.encoding import DispatchRegion, SetEncoding
from iree_fusion_ext.ir.expr import Loop, bounds, loops_in, total
from iree_fusion_ext.ir.module import all_ops, ops_named
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.scalars import Apply, Read, Scalar
from iree_fusion_ext.ir.structured import Elementwise, Structured
from iree_fusion_ext.ir.tensors import Pad, Slice, behind_reshapes, shape_of
from iree_fusion_ext.kernel.nodes import COMBINERS, identity_of
from iree_fusion_ext.workarounds.replacing import dispatch_alone, replace_with_nest

_EPILOGUE_DEPTH = 4


@legalization
def store_convolutions_whole(module: Module) -> Changes:
    """IREE's CPU backend fails on a convolution of batch 1 that stores straight into a slice."""
    for op in [*ops_named(module, "tensor.concat"), *ops_named(module, "tensor.insert_slice")]:
        for position, part in enumerate(op.operands if op.name == "tensor.concat" else op.operands[:1]):
            if part.type.has_static_shape and part.type.shape[:1] == [1] and _ends(Convolution, part):
                yield op, "a convolution is stored whole before it"
                with op.location, mlir.InsertionPoint(op):
                    op.operands[position] = build.barrier(part)


def _ends(kind: type[Structured], value: Value, depth: int = _EPILOGUE_DEPTH) -> bool:
    """Whether `value` comes from such an op that is not elementwise, through a few that are."""
    if (epilogue := Elementwise.of(value)) is None:
        return kind.of(value) is not None
    return depth > 0 and any(_ends(kind, read.source, depth - 1) for read in epilogue.nest.reads)


@legalization
def read_along_reductions(module: Module) -> Changes:
    """IREE fails to share a reduction among a GPU's threads if no operand runs along it."""
    for op in all_ops(module):
        view = Reduction.match(op)
        if view is None or not view.nest.reads or DispatchRegion.around(op) is not None:
            continue
        nest, first = view.nest, view.nest.reads[0]
        along = {loop for read in nest.reads for loop in loops_in(*read.index)}
        if {loop for loop in nest.reduction_loops if loop.size != 1} <= along:
            continue
        yield op, "it reads a stored broadcast"
        with op.context, op.location, mlir.InsertionPoint(op):
            own = tuple(Loop(loop.size) for loop in nest.loops)
            [wide] = generic(Nest(own, (Output(first.at(dict(zip(nest.loops, own, strict=True))), own),)))
            results = generic(nest.with_reads({first: Read(build.barrier(wide), nest.loops)}))
            for old, new in zip(op.results, results, strict=True):
                old.replace_all_uses_with(new)
        op.erase()


@legalization
def add_sliced_inits_afterwards(module: Module) -> Changes:
    """IREE fails to share out a plain reduction that starts from a slice, so it starts from its identity."""
    for op in all_ops(module):
        view = Reduction.match(op)
        if view is None or len(op.results) > 1 or DispatchRegion.around(op) is not None:
            continue
        output, step = view.nest.outputs[0], split_step(view.nest.values[0])
        if step is None or step[0] not in COMBINERS or Slice.of(behind_reshapes(output.init)) is None:
            continue
        yield op, "its init is combined with its result afterwards"
        _start_from(identity_of(step[0], step[1].type), view, *step)


@legalization
def add_inits_of_products_afterwards(module: Module) -> Changes:
    """With matrix instructions, IREE gets a product wrong that starts from a tensor and ends in two results."""
    for op in all_ops(module):
        if (product := SumOfProducts.match(op)) is None or DispatchRegion.around(op) is not None:
            continue
        step = split_step(product.output.value)
        if step is not None and not scalars.is_zero(constants.splat_of(product.output.init)):
            yield op, "its init is added to its result afterwards"
            _start_from(scalars.number(0, step[1].type), product, *step)


def _start_from(start: Scalar, view: Structured, combiner: str, term: Scalar) -> None:
    op, output = view.op, view.nest.outputs[0]
    with op.context, op.location, mlir.InsertionPoint(op):
        alone = build_linalg.reduced(combiner, start, term, output.index, view.nest.loops)
        whole = build_linalg.mapped(alone.source, partial(_combined, combiner, output.init))
        op.result.replace_all_uses_with(build.cast(whole, op.result.type))
    op.erase()


@legalization
def store_scattered_inits(module: Module) -> Changes:
    """IREE merges the loops of a product even if it starts from a slice with gaps, and then cannot share it out."""
    for op in all_ops(module):
        if (product := SumOfProducts.match(op)) is None or DispatchRegion.around(op) is not None:
            continue
        if (init := Slice.of(behind_reshapes(product.output.init))) is not None and not init.is_plainly_contiguous:
            yield op, "its init is stored first"
            with op.location, mlir.InsertionPoint(op):
                op.operands[len(op.operands) - 1] = build.barrier(product.output.init)


def _combined(combiner: str, init: Value, element: Read) -> Scalar:
    return scalars.apply(combiner, Read(init, element.index), element)


@legalization
def extend_signs_by_hand(module: Module) -> Changes:
    """Where IREE's Vulkan backend loads narrow integers a word at a time, it widens them as if they had no sign."""
    for op in all_ops(module):
        if (view := Structured.match(op)) is not None and any(map(_extends_a_sign, scalars.walk(view.nest.values))):
            yield op, "it widens narrow integers without their sign, and then restores that"
            replace_with_nest(op, view.nest.rewritten(lambda node: _by_hand(node) if _extends_a_sign(node) else node))


def _extends_a_sign(node: Scalar) -> bool:
    is_widening = isinstance(node, Apply) and node.name == "arith.extsi"
    return is_widening and isinstance(node.operands[0], Read) and node.operands[0].type.width in (8, 16)


def _by_hand(extension: Scalar) -> Scalar:
    [narrow] = extension.operands
    sign = scalars.number(1 << narrow.type.width - 1, extension.type)
    flipped = scalars.apply("arith.xori", scalars.resized(narrow, extension.type, is_signed=False), sign)
    return scalars.apply("arith.subi", flipped, sign)


@legalization
def store_before_strided_slices(module: Module) -> Changes:
    """IREE copies a widening op into the dispatch of a slice of it, whose stack then has no room for all of it."""
    for op in ops_named(module, "tensor.extract_slice"):
        source = Elementwise.of(op.operands[0])
        is_dynamic = not op.operands[0].type.has_static_shape and any(step != 1 for step in Slice(op).strides)
        if is_dynamic and source is not None and DispatchRegion.around(source.op) is None:
            yield source.op, "it gets a dispatch of its own"
            dispatch_alone(source.op)


@legalization
def refine_concats(module: Module) -> Changes:
    """IREE takes a concat apart too late to convert the cast that it needs if its sizes turn out to be static."""
    for op in ops_named(module, "tensor.concat"):
        types = [build.tensor_type(shape_of(operand), operand.type.element_type) for operand in op.operands]
        if types != [operand.type for operand in op.operands]:
            yield op, "its type has the sizes that are known"
            with op.context, op.location, mlir.InsertionPoint(op):
                joined = build.concat(list(map(build.cast, op.operands, types)), op.attributes["dim"].value)
                op.result.replace_all_uses_with(build.cast(joined, op.result.type))
            op.erase()


@legalization
def dispatch_scrambled_broadcasts_alone(module: Module) -> Changes:
    """IREE's Vulkan backend gives wrong numbers if it fuses a reduction with a broadcast of it along leading loops."""
    for op in all_ops(module):
        view = Elementwise.match(op)
        if view is None or op.parent.name == "flow.dispatch.region" or constants.is_constant(view.result):
            continue
        loops = [loop for loop in loops_in(*view.nest.outputs[0].index) if loop.size != 1]
        for read in view.nest.reads:
            used = [loop for loop in loops_in(*read.index) if loop.size != 1]
            if len(used) < len(loops) and used != loops[: len(used)] and _ends(Structured, read.source):
                yield op, "it gets a dispatch of its own"
                dispatch_alone(op)
                break


@legalization
def trim_unread_pixels(module: Module) -> Changes:
    """Where a strided window stops short of the image's end, IREE fails on ROCm, and can pool too many pixels."""
    for op in all_ops(module):
        if (conv := Convolution.match(op)) is None:
            continue
        image = conv.image.source
        unread = [
            size - 1 - reach[1] if isinstance(size, int) and (reach := bounds(at)) else 0
            for size, at in zip(shape_of(image), conv.image.index, strict=True)
        ]
        if any(unread):
            yield op, "its image ends with the last pixel that it reads"
            with op.context, op.location, mlir.InsertionPoint(op):
                op.operands[list(op.operands).index(image)] = _shortened(image, unread)


def _shortened(image: Value, by: Sequence[int]) -> Value:
    """Takes what it can from the padding, which costs no copy."""
    pad = Pad.of(image)
    if pad is not None and all(isinstance(high, int) and high >= n for high, n in zip(pad.high, by, strict=True)):
        high = [total([size, -n]) for size, n in zip(pad.high, by, strict=True)]
        return build.pad(pad.source, pad.low, high, scalars.from_outside(pad.fill))
    sizes = [total([size, -n]) for size, n in zip(shape_of(image), by, strict=True)]
    return build.extract_slice(image, [0] * len(by), sizes)


@legalization
def repack_in_a_dispatch_of_its_own(module: Module) -> Changes:
    """For unpack, epilogue and pack in one dispatch, IREE squares its tile sizes, and then fails on AVX-512."""
    for op in all_ops(module):
        encoding = SetEncoding.match(op)
        if encoding is None or DispatchRegion.around(op) is not None:
            continue
        region = graph.producer(behind_reshapes(encoding.source), *DispatchRegion.ROOTS)
        if region is not None and any(op.name == "iree_encoding.unset_encoding" for op in graph.nested(region)):
            yield op, "it gets a dispatch of its own"
            dispatch_alone(op, [encoding.source])
