"""Folds reshapes, slices, pads and concats into the index arithmetic of a kernel's loads."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from iree_fusion_ext.engine.driver import prefer
from iree_fusion_ext.engine.rule import require
from iree_fusion_ext.fusion.edits import Uses, in_reduction, uses_of, with_loads
from iree_fusion_ext.ir import constants, scalars
from iree_fusion_ext.ir.bindings import Operation
from iree_fusion_ext.ir.expr import Loop
from iree_fusion_ext.ir.scalars import Scalar
from iree_fusion_ext.ir.structured import Elementwise
from iree_fusion_ext.ir.tensors import Concat, Pad, Recast, Reshape, Slice, shape_of
from iree_fusion_ext.kernel import access, nibbles
from iree_fusion_ext.kernel.access import Split
from iree_fusion_ext.kernel.kernel import Compute, Kernel
from iree_fusion_ext.kernel.nodes import Load, Reduce

_MAX_PARTS_TO_TRY = 3
_MAX_PARTS_TO_SUM = 8
_FEWER_LOADS_THAN_A_DISPATCH = 4096


def inlined(kernel: Kernel, op: Operation, may_test_often: bool = False) -> Kernel | None:
    """None if the op is no view."""
    uses = uses_of(kernel, op)
    loads = list(dict.fromkeys(load for _, load in uses))
    if (reshape := Reshape.match(op)) is not None:
        return _followed(kernel, op, partial(access.through_reshape, reshape))
    if (recast := Recast.match(op)) is not None:
        is_alike = recast.source.type.rank == recast.result.type.rank and op.name == "tensor.cast"
        through = partial(access.in_row_major_order, recast.source)
        return _followed(kernel, op, partial(replace, source=recast.source) if is_alike else through)
    if (part := Slice.match(op)) is not None:
        return with_loads(kernel, {load: access.through_slice(part, load) for load in loads})
    if nibbles.is_nibble(loads[0].element):
        return None
    if (splat := constants.splat_of(loads[0].source)) is not None:
        return with_loads(kernel, {load: access.zero_outside(load.guard, splat) for load in loads})
    if (pad := Pad.match(op)) is not None:
        _check_guards(uses, may_test_often)
        return with_loads(kernel, {load: access.through_pad(pad, load) for load in loads})
    if (concat := Concat.match(op)) is not None:
        return _part_by_part(kernel, concat, uses) or _trying_each_part(kernel, concat, uses)
    return None


def _followed(kernel: Kernel, op: Operation, through: Callable[[Load], Load | Split | None]) -> Kernel:
    while True:
        found = {load: through(load) for _, load in uses_of(kernel, op)}
        split = next((outcome for outcome in found.values() if isinstance(outcome, Split)), None)
        followed = {load: outcome for load, outcome in found.items() if isinstance(outcome, Load)}
        if len(followed) == len(found):
            return with_loads(kernel, followed)
        require(
            split and split.loop is not kernel.keys and (split.is_exact or _may_overrun(kernel, op)),
            "reshape-mixes-axes",
            "the elements behind the reshape are not at linear positions",
        )
        assert split is not None
        outer, inner = Loop(split.outer, split.loop.reduction), Loop(split.inner, split.loop.reduction)
        if not split.is_exact:
            kernel = kernel.mapped(partial(Compute.guarded, guard=((split.loop, split.loop.size),), but=set(found)))
        kernel = kernel.at({split.loop: outer * split.inner + inner})


def _may_overrun(kernel: Kernel, reshape: Operation) -> bool:
    """Running past the end of a loop pays for a tile transform, whose last tile is only partly wanted."""
    source = Elementwise.of(reshape.operands[0])
    is_transform = source is not None and any(map(scalars.choice_in, scalars.walk(source.nest.values)))
    [compute, *others] = kernel.computes
    is_plain = not others and not compute.reductions and not any(map(scalars.can_trap, compute.nodes))
    [load, *more] = {load for _, load in uses_of(kernel, reshape)}
    # Behind a guard, the loop may be longer than the tensor, and the two new ones would fall short of it.
    return is_transform and is_plain and not more and not load.guard


def would_test_often(uses: Uses) -> bool:
    """Whether guards on the loads would be tested many times for each element."""
    reused = any(load.guard or (compute.reduction_around(load) and compute.reuse(load) > 1) for compute, load in uses)
    return reused and not all(compute.is_conditional for compute, _ in uses)


def _check_guards(uses: Uses, may_test_often: bool = False) -> None:
    require(not any(load.gathered for _, load in uses), "copy-is-cheaper", "a look-up would have to test its positions")
    prefer(
        may_test_often or not would_test_often(uses),
        "copy-is-cheaper",
        "a test on every load would cost more than a padded copy",
    )


def _trying_each_part(kernel: Kernel, concat: Concat, uses: Uses) -> Kernel:
    is_static = concat.result.type.has_static_shape
    is_brief = is_static and sum(compute.evaluations(load) for compute, load in uses) <= _FEWER_LOADS_THAN_A_DISPATCH
    prefer(
        len(concat.op.operands) <= _MAX_PARTS_TO_TRY and (is_brief or not in_reduction(uses)),
        "copy-is-cheaper",
        "every load would have to try each part",
    )
    _check_guards(uses)
    return with_loads(kernel, {load: access.through_concat(concat, load) for _, load in uses})


def _part_by_part(kernel: Kernel, concat: Concat, uses: Uses) -> Kernel | None:
    """Where the one use is a reduction along the joined axis, as in a convolution of joined channels."""
    [(compute, load), *others] = uses
    reduction, loop = compute.reduction_around(load), load.index[concat.axis]
    if others or reduction is None or len(reduction.updates) > 1 or len(concat.op.operands) > _MAX_PARTS_TO_SUM:
        return None
    is_whole = isinstance(loop, Loop) and loop.size == shape_of(concat.result)[concat.axis]
    if not is_whole or loop not in reduction.loops or loop is kernel.keys or constants.is_constant(concat.result):
        return None
    assert isinstance(loop, Loop)

    def split(node: Scalar) -> Scalar:
        return access.part_by_part(concat, node, loop) if isinstance(node, Reduce) and loop in node.loops else node

    return kernel.rewritten(split)
