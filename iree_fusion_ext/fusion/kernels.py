"""Decides which producers join a kernel.

A producer is inlined where that computes nothing twice. One whose elements are needed several times gets a loop nest
of its own inside the kernel, if a few rows of its result at a time fit in scratch space.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from math import inf
from typing import Protocol

from iree_fusion_ext.engine.driver import considering, is_forced, prefer
from iree_fusion_ext.engine.rule import Refusal, require
from iree_fusion_ext.fusion import attention, edits, views
from iree_fusion_ext.fusion.edits import Uses, in_reduction
from iree_fusion_ext.fusion.partition import Fusion, Producer
from iree_fusion_ext.ir import arrange, constants, graph, scalars
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.contraction import Convolution, Reduction, is_dequantization, is_fusible
from iree_fusion_ext.ir.expr import Loop, iterations, loops_in
from iree_fusion_ext.ir.nest import Nest
from iree_fusion_ext.ir.scalars import Read
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.ir.tensors import HALVES, Pad, behind_reshapes, bit_width, element_count
from iree_fusion_ext.kernel import nibbles
from iree_fusion_ext.kernel.kernel import Compute, Kernel
from iree_fusion_ext.kernel.nodes import Load, Reduce, is_weight

MIN_REUSE_TO_WIDEN_ONCE = 32
_MIN_THINNING = 3
_MIN_DEPTH_TO_STORE_PLAINLY = 48


class Backend(Protocol):
    """What the partitioner needs to know of a device."""

    @property
    def stages_operands(self) -> bool:
        """Whether a product computes each element of an operand once for a whole workgroup."""

    def obstacle(self, nest: Nest) -> str | None:
        """Why no kernel can compute the nest, if none can."""

    @property
    def matrix_types(self) -> Collection[str]:
        """Of the factors that its matrix instructions take."""

    def prefers_padded_copy(self, apart: Kernel, joined: Kernel, padded: Value) -> bool:
        """Over a reduction that tests the position of each load. The kernels are with the copy and without."""

    def prefers_transposed_copy(self, apart: Kernel, joined: Kernel, transposed: Value, share: float) -> bool:
        """Over a window that reads the image as it lies, which saves that `share` of the copy."""

    def prefers_patches(self, image: Value) -> bool:
        """Whether the image is worth computing in the kernel that reads it."""

    def can_fuse(self, kernel: Kernel) -> None:
        """Raises Refusal if the device cannot run the kernel, or is better off with it in pieces."""


def check_op(op: Structured, backend: Backend) -> None:
    """Raises Refusal if the op is for IREE to schedule."""
    obstacle = backend.obstacle(op.nest)
    require(obstacle is None, "left-to-iree", f"IREE schedules this op: {obstacle}")


class KernelGroup:
    # A back end has limits of its own, which no script may override.
    max_inputs: float = inf
    max_operations: float = inf
    sees_through_views = True

    def __init__(self, kernel: Kernel, backend: Backend, may_keep: bool = True) -> None:
        """Unless it `may_keep` producers in scratch space, the kernel stays one compute."""
        self.kernel, self.backend, self.may_keep = kernel, backend, may_keep

    def can_fuse(self, producer: Producer) -> Fusion | None:
        uses = edits.uses_of(self.kernel, producer.op)
        if not uses:
            return None
        if (view := Structured.match(producer.op)) is None or constants.splat_of(view.result) is not None:
            return self._viewed(uses, producer)
        nest = view.nest
        is_ahead_of_time = (
            not nest.only_moves_data and constants.is_constant(view.result) and not is_dequantization(nest)
        )
        if is_ahead_of_time or nibbles.is_nibble(uses[0][1].element):
            return None
        check_op(view, self.backend)
        if nest.only_moves_data:
            return self._fusion(self._moved(view, uses, producer))
        with considering(producer.op):
            if (
                found := attention.streamed(self.kernel, producer, self.backend.obstacle, self.backend.matrix_types)
            ) is not None:
                return replace(self._fusion(found[0]), also=found[1])
        return self._computed(view, uses, producer)

    def _fusion(self, kernel: Kernel, repeats: Nest | None = None) -> Fusion:
        require(not kernel.reads_what_it_overwrote, "overwritten", "the kernel would read elements that it overwrites")
        require(
            not any(scalars.find(Reduce, load.operands) for load in kernel.loads if load.gathered),
            "recomputed",
            "a reduction would be computed for each look-up that needs it",
        )
        self.backend.can_fuse(kernel)

        def commit() -> list[Value]:
            self.kernel = kernel
            return kernel.inputs

        return Fusion(commit, repeats=repeats)

    def _viewed(self, uses: Uses, producer: Producer) -> Fusion | None:
        if (kernel := views.inlined(self.kernel, producer.op, may_test_often=True)) is None:
            return None
        if (pad := Pad.match(producer.op)) is not None and views.would_test_often(uses):
            prefer(
                not self.backend.prefers_padded_copy(self.kernel, kernel, pad.result),
                "copy-is-cheaper",
                "a test on every load would cost more than a padded copy",
            )
        return self._fusion(kernel)

    def _moved(self, view: Structured, uses: Uses, producer: Producer) -> Kernel:
        nest, joined = view.nest, edits.inlined(self.kernel, view)
        if _moves_last_axis(nest) and any(_slides(load) or compute.choosing_loops for compute, load in uses):
            share = _share_saved(view) if producer.is_owned else 0
            prefer(
                not self.backend.prefers_transposed_copy(self.kernel, joined, view.result, share),
                "copy-is-cheaper",
                "a window would gather every element several times",
            )
        # The product behind it can store its result transposed, at no cost, and keep its consumer's loops long.
        stores_it = (
            producer.is_owned and in_reduction(uses) and _follows_contraction(nest) and not _moves_last_axis(nest)
        )
        prefer(
            not (stores_it and _is_sole_user(view)),
            "stored-by-producer",
            "the product before it stores its result in this order",
        )
        return joined

    def _computed(self, view: Structured, uses: Uses, producer: Producer) -> Fusion:
        nest, kernel = view.nest, self.kernel
        prefer(nest.undefined is None, "rarely-needed", "a kernel of its own skips the parts that nothing needs")
        if guarded := any(load.guard for _, load in uses):
            _check_behind_padding(nest)
        if in_reduction(uses) and is_dequantization(nest) and not self._widens_once(view, uses):
            return self._fusion(edits.inlined(kernel, view))
        if in_reduction(uses) and self.backend.stages_operands and _flips_signs(nest):
            return self._fusion(edits.inlined(kernel, view))
        evaluations = sum(compute.evaluations(load) for compute, load in uses)
        elements = sum(map(element_count, view.op.results))
        is_table = nest.is_elementwise and all(load.gathered for _, load in uses)
        prefer(
            not constants.is_constant(view.result) or (is_table and evaluations < elements),
            "constant-result",
            "the op is computed ahead of time",
        )
        if not producer.is_owned and (stored := self._stored_too(view, uses, producer)) is not None:
            return stored
        if not producer.is_owned:
            require(nest.is_elementwise, "other-users", "another dispatch needs this result too")
            prefer(False, "other-users", "another dispatch needs this result too")
            return self._fusion(edits.inlined(kernel, view), repeats=nest)
        once = evaluations <= (2 if guarded else 1) * elements
        _check_unrolling(kernel, nest, uses, once)
        prefer(
            self.backend.stages_operands or not (_is_deep_product(nest) and all(_interleaves(*use) for use in uses)),
            "copy-is-cheaper",
            "a tile of the product would have only the two or three rows that it stores interleaved",
        )
        if once and (nest.is_elementwise or not in_reduction(uses)):
            return self._fusion(edits.inlined(kernel, view))
        if kernel.keys is not None and (scaled := attention.with_scale_after_the_sum(kernel, view)) is not None:
            return self._fusion(scaled)
        return self._kept_or_repeated(view, uses)

    def _stored_too(self, view: Structured, uses: Uses, producer: Producer) -> Fusion | None:
        """A kernel that quantizes blocks also stores their peaks and their integers, for the products after it."""
        kernel, loads, root = self.kernel, [load for _, load in uses], next(iter(producer.so_far.members))
        if self.backend.stages_operands or not self.may_keep or producer.is_outside or not _quantizes(kernel, view):
            return None
        others = set(graph.users(view.result)) - {root, *producer.so_far.stored}
        later = (graph.ancestor_in(root.block, user) for user in others)
        shared = edits.shareable(kernel.shared, loads)
        # Only the elements that the kernel reads are stored.
        reads_all = all(arrange.reads_whole_axes(Read(load.source, load.index)) and not load.guard for load in loads)
        if not (shared and reads_all and all(user is not None and root.is_before_in_block(user) for user in later)):
            return None
        return replace(self._fusion(edits.with_earlier_compute(kernel, view, loads, shared, True)), is_stored=True)

    def _widens_once(self, view: Structured, uses: Uses) -> bool:
        """Whether it widens the data of a product with weights, which has no time to do so for every tile."""
        if self.backend.stages_operands or constants.is_constant(view.result):
            return False
        return any(str(read.type) in HALVES for read in view.nest.reads) and all(
            compute.reuse(load) >= MIN_REUSE_TO_WIDEN_ONCE
            and (product := compute.reduction_around(load))
            and any(map(is_weight, product.factors))
            for compute, load in uses
        )

    def _kept_or_repeated(self, view: Structured, uses: Uses) -> Fusion:
        try:
            return self._fusion(self._kept(view, [load for _, load in uses]))
        except Refusal as refusal:
            # A row too long for the stack is computed again wherever it is needed.
            whole_rows = len(self.kernel.computes) > 1 and all(compute.reuse(load) == 1 for compute, load in uses)
            if not view.nest.is_elementwise or not (
                is_forced() or (whole_rows and not _follows_contraction(view.nest))
            ):
                raise
            fusion = self._fusion(edits.inlined(self.kernel, view))
            with considering(view.op):
                raise Refusal(refusal.code, f"{refusal.reason}, so it is computed again", legal=refusal.legal) from None
            return fusion

    def _kept(self, view: Structured, loads: Sequence[Load]) -> Kernel:
        kernel, source = self.kernel, loads[0].source
        shared = edits.shareable(kernel.shared, loads)
        require(
            self.may_keep
            and all(load.source == source and not load.guard for load in loads)
            and (kernel.keys is None or (shared == kernel.shared and view.nest.is_elementwise)),
            "recomputed",
            "its elements are needed several times",
        )
        prefer(not Convolution.accepts(view.nest), "recomputed", "its elements are needed several times")
        prefer(
            not any(map(self.backend.prefers_patches, _thinned_images(view))),
            "stored-by-producer",
            "it shares a kernel with the product before it, whose result is larger",
        )
        prefer(not attention.weighs_by_softmax(view.nest), "streams-alone", "attention is a kernel of its own")
        # Cutting across rows spoils locality, which only saving a pass over the data makes up for.
        across_rows = _innermost(kernel.computes[-1].targets[0]) in shared
        prefer(not across_rows or _is_statistic(view), "recomputed", "its elements are needed by every row")
        return edits.with_earlier_compute(kernel, view, loads, shared)


def _check_behind_padding(nest: Nest) -> None:
    traps = any(scalars.can_trap(node) or nibbles.is_nibble(node.type) for node in scalars.walk(nest.values))
    require(nest.is_elementwise and not traps, "behind-padding", "the op would also run on the padding")
    prefer(
        not (_narrows(nest) and _follows_contraction(nest)),
        "stored-by-producer",
        "the product before it then stores a narrower result",
    )


def _check_unrolling(kernel: Kernel, nest: Nest, uses: Uses, once: bool) -> None:
    is_transform = any(map(scalars.choice_in, scalars.walk(nest.values)))
    is_plain = len(kernel.computes) == 1 and not kernel.computes[0].reductions
    prefer(
        not (is_transform or any(compute.choosing_loops for compute in kernel.computes))
        or (once and nest.is_elementwise and is_plain),
        "needs-unrolling",
        "a tile transform is fast only in a kernel of one compute without reductions",
    )
    prefer(
        not is_transform or all(_keeps_last_axis(*use) for use in uses),
        "needs-unrolling",
        "a tile transform would store each of its many results lane by lane",
    )


def _quantizes(kernel: Kernel, producer: Structured) -> bool:
    """Whether the kernel only rounds floats to integers or sums those, and the op is one of the steps to that."""
    is_plain = kernel.overwrites is None and kernel.scan is None and len(producer.op.results) == 1
    if not is_plain or any(compute.is_product or len(compute.stores) > 1 for compute in kernel.computes):
        return False

    def rounds(values: Iterable[scalars.Scalar]) -> bool:
        return any(node.name == "arith.fptosi" for node in scalars.find(scalars.Apply, values))

    if producer.nest.is_elementwise:
        is_summed = len(kernel.computes) == 1 and bool(kernel.computes[0].reductions)
        has_peaks = any(Reduction.of(read.source) for read in producer.nest.reads if producer.nest.repeats(read) > 1)
        return is_summed and has_peaks and rounds(producer.nest.values)
    return is_fusible(producer.nest) and rounds(compute.stores[0].value for compute in kernel.computes)


def _innermost(target: Load) -> Loop | None:
    return next(reversed(target.loops), None)


def _keeps_last_axis(compute: Compute, load: Load) -> bool:
    return _innermost(compute.targets[0]) in (None, _innermost(load))


def _flips_signs(nest: Nest) -> bool:
    """Of unsigned bytes, for an instruction that takes signed ones. That is less work than storing them again."""
    [value, *others] = nest.values
    is_xor = isinstance(value, scalars.Apply) and value.name == "arith.xori" and str(value.type) == "i8"
    return (
        is_xor and not others and nest.is_elementwise and len(nest.reads) == scalars.operation_count(nest.values) == 1
    )


def _is_deep_product(nest: Nest) -> bool:
    return not is_fusible(nest) and iterations(nest.reduction_loops) >= _MIN_DEPTH_TO_STORE_PLAINLY


def _interleaves(compute: Compute, load: Load) -> bool:
    """As a pixel shuffle does."""
    last = _innermost(compute.targets[0])
    return last is not None and last.size in (2, 3) and last in load.loops and not _keeps_last_axis(compute, load)


def _slides(load: Load | Read) -> bool:
    return any(len({loop.reduction for loop in loops_in(expr)}) == 2 for expr in load.index)


def _moves_last_axis(nest: Nest) -> bool:
    return any(read.index[-1:] != nest.outputs[0].index[-1:] for read in nest.reads)


def _share_saved(transpose: Structured) -> float:
    """Of a transposing copy, if it is left out. An op that could have shared its kernel must then be stored alone."""
    if any(Pad.of(read.source) for read in transpose.nest.reads):
        return 0.7
    return 0.3 if _feeders(transpose.nest) and _is_sole_user(transpose) else 1


def _narrows(nest: Nest) -> bool:
    return any(bit_width(read.type) > bit_width(nest.values[0].type) for read in nest.reads)


def _feeders(nest: Nest) -> list[Structured]:
    return [view for read in nest.reads if (view := Structured.of(behind_reshapes(read.source))) is not None]


def _is_sole_user(view: Structured) -> bool:
    return all(view.nest.repeats(read) == 1 for read in view.nest.reads) and all(
        len(graph.users(feeder.result)) == 1 for feeder in _feeders(view.nest)
    )


def _follows_contraction(nest: Nest) -> bool:
    return not all(is_fusible(view.nest) for view in _feeders(nest))


def _thinned_images(view: Structured) -> Iterator[Value]:
    """Those that a product makes and a strided window reads, if the op is that window or follows it."""
    for nest in (view.nest, *(feeder.nest for feeder in _feeders(view.nest))):
        for read in filter(_slides, nest.reads):
            image = pad.source if (pad := Pad.of(read.source)) else read.source
            maker = Structured.of(behind_reshapes(image))
            is_made = maker is not None and (not is_fusible(maker.nest) or _follows_contraction(maker.nest))
            if is_made and element_count(image) >= _MIN_THINNING * element_count(view.result):
                yield image


def _is_statistic(view: Structured) -> bool:
    """A plain reduction, or arithmetic on the result of one."""
    nests = [view.nest] if view.nest.reduction_loops else [feeder.nest for feeder in _feeders(view.nest)]
    return any(iterations(nest.reduction_loops) > 1 and is_fusible(nest) for nest in nests)
