"""Has a kernel track the minimum and maximum of what it stores, so that no second pass has to read it all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from iree_fusion_ext.ir.expr import Expr, Loop
from iree_fusion_ext.ir.scalars import apply
from iree_fusion_ext.kernel.kernel import Compute, Store
from iree_fusion_ext.kernel.nodes import Buffer, Load, Reduce, identity_of
from iree_fusion_ext.schedule.schedule import Level, Node, Stage


def _so_far(store: Store, lane: Expr, lanes: int) -> Load:
    return Load(Buffer(f"{store.target.buffer.name}_so_far", store.target.type, lanes, is_scratch=True), (lane,))


def kept_in_lanes(stage: Stage, lanes: int) -> Stage:
    lane = stage.vector.loops[0] - stage.vector.origin if stage.vector else 0

    def kept(store: Store) -> Store:
        if store.combiner is None:
            return store
        held = _so_far(store, lane, lanes)
        return Store(replace(held, guard=store.target.guard), apply(store.combiner, held, store.value))

    return replace(stage, compute=replace(stage.compute, stores=tuple(map(kept, stage.compute.stores))))


def around(node: Node, stores: Sequence[Store], lanes: int) -> tuple[Node, ...]:
    """With a start and an end for each vector. Where workgroups are fewer than the parts, each fills several."""
    body = (node,)
    for store in stores:
        if store.combiner is None:
            continue
        lane, over, part = Loop(lanes), Loop(lanes, reduction=True), Loop(store.target.buffer.size)
        identity = identity_of(store.combiner, store.target.type)
        start = Compute((lane,), (Store(_so_far(store, lane, lanes), identity),))
        extreme = Reduce.of(store.combiner, [over], identity, _so_far(store, over, lanes))
        end = Compute((part,), (Store(Load(store.target.buffer, (part,)), extreme),))
        before = Stage(start, (Level((lane,), "unrolled", lanes), Level((lane,), "lanes")))
        after = Stage(end, (Level((part,), "workgroups"), Level((over,), "unrolled", lanes), Level((over,), "lanes")))
        body = (before, *body, after)  # type: ignore[assignment]
    return body
