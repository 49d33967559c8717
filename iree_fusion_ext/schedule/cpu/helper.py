"""When a second thread takes half of the products in each step of a loop, as for one sequence through an LSTM."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from math import ceil

from iree_fusion_ext.ir.bindings import mlir
from iree_fusion_ext.ir.expr import estimate, product
from iree_fusion_ext.kernel.nodes import Buffer, Load
from iree_fusion_ext.schedule.schedule import SIGNALS, Choice, Level, Node, Scope, Stage, stages_in

# Half of a smaller product takes less time than its state and its results need to travel between two cores.
MIN_WEIGHTS = 100_000


def with_a_helper(alone: Scope) -> tuple[Node, tuple[Buffer, ...]]:
    """For as few sequences as make one block. Also gives the buffers of `Schedule.shared`."""
    sequences, block = product(level.size for level in alone.levels), max([1, *(level.step for level in alone.levels)])
    helped = [stage for stage in stages_in(alone.body) if _halves(stage)]
    if not helped or (isinstance(sequences, int) and sequences > block):
        return alone, ()
    used = (access.buffer for stage in helped for access in (*stage.compute.loads, *stage.compute.targets))
    shared = {buffer: replace(buffer, name=f"shared_{buffer.name}") for buffer in used if buffer.is_scratch}
    levels = tuple(replace(level, binding="serial") for level in alone.levels)
    paired = Scope(levels, tuple(_paired(node, shared) for node in alone.body), is_paired=True)
    node = paired if isinstance(sequences, int) else Choice(sequences, block, paired, alone)
    return node, (Buffer("signals", mlir.IntegerType.get_signless(64), SIGNALS), *shared.values())


def _halves(stage: Stage) -> Level | None:
    """Each thread keeps the weights of its half in its own cache."""
    compute = stage.compute
    weights = max((estimate(load.buffer.size) for load in compute.factors if load.buffer.is_constant), default=0)
    is_apart = all(target.buffer.is_scratch for target in compute.targets) and not compute.reads_its_result
    across = stage.columns
    if not (compute.is_scanned and is_apart and weights >= MIN_WEIGHTS and across and isinstance(across.size, int)):
        return None
    step = ceil(across.size / across.step / 2) * across.step
    return Level(across.loops, "helped", step, "shorten") if step < across.size else None


def _paired(node: Node, shared: Mapping[Buffer, Buffer]) -> Node:
    """What the helper reads and writes cannot be on the leader's stack."""
    if isinstance(node, Scope):
        return replace(node, body=tuple(_paired(inner, shared) for inner in node.body))
    assert isinstance(node, Stage)

    def moved(load: Load) -> Load:
        return replace(load, source=shared.get(load.buffer, load.buffer))

    compute = node.compute.rewritten(lambda part: moved(part) if isinstance(part, Load) else part).with_targets(moved)
    transposed, interleaved = (tuple(map(moved, loads)) for loads in (node.transposed, node.interleaved))
    stage = replace(node, compute=compute, transposed=transposed, interleaved=interleaved)
    return replace(stage, levels=(halves, *stage.levels), prefetched=()) if (halves := _halves(node)) else stage
