"""Whether computes can share a kernel on a GPU, and how many rows and keys a workgroup then takes at a time."""

from __future__ import annotations

from math import ceil

from iree_fusion_ext.engine.driver import prefer
from iree_fusion_ext.engine.rule import require
from iree_fusion_ext.ir.expr import Loop, estimate, iterations
from iree_fusion_ext.kernel.kernel import Compute, Kernel
from iree_fusion_ext.schedule.choices import Choices
from iree_fusion_ext.schedule.gpu.mappings import FEW_ROWS, power_above, power_below
from iree_fusion_ext.schedule.staging import Staging, first_that_fits, left, query_loop, row_bytes
from iree_fusion_ext.target.gpu import Gpu

WORKSPACE_BYTES = 10 * 1024
"""The least shared memory that is kept for staged operands and partial results."""
# One workgroup gets through this many steps in about the time of another launch.
_SMALL_WORK = 100_000
_MIN_PARALLEL_ROWS = 8
_STEPS_IN_A_BLOCK = 2048
_ROWS_ACROSS = 32
_QUERY_BLOCKS = (16, 8)
_CHUNKS = (128, 64, 32, 16)


def work_in(compute: Compute) -> int:
    return iterations(compute.loops) * max(1, sum(iterations(reduction.loops) for reduction in compute.reductions))


def staging_of(kernel: Kernel, gpu: Gpu, choices: Choices) -> Staging:
    """Raises Refusal if the computes cannot share a kernel, or are better off apart."""
    if len(kernel.computes) == 1:
        return Staging()
    room = gpu.shared_bytes - WORKSPACE_BYTES
    if kernel.keys is not None:
        return _for_attention(kernel, kernel.keys, room, gpu, choices)
    scratch = row_bytes(kernel)
    needed = f"{scratch} bytes" if isinstance(scratch, int) else "an unknown amount"
    require(
        isinstance(scratch, int) and scratch <= room,
        "shared-memory-limit",
        f"a row would take {needed} of shared memory, and there are {room} bytes",
    )
    *earlier, last = kernel.computes
    rows = iterations(kernel.shared)
    if sum(map(work_in, kernel.computes)) > _SMALL_WORK:
        # The workgroups of a decoding step each repeat the norm before the product, which is little beside it.
        is_decoding = rows <= FEW_ROWS and all(isinstance(loop.size, int) for loop in kernel.shared)
        prefer(
            not any(map(_rereads, earlier if is_decoding else kernel.computes))
            and not (is_decoding and any(compute.is_product for compute in earlier)),
            "operand-too-large",
            "a product would have to stream its weights again for every few rows",
        )
        prefer(
            rows >= _MIN_PARALLEL_ROWS
            or sum(map(work_in, earlier)) <= rows * _SMALL_WORK / (4 if last.is_product else 1),
            "too-few-rows",
            "each row would be done by one workgroup, which would leave the device idle",
        )
    return _blocked(kernel, room // estimate(scratch), gpu, choices)


def _rereads(compute: Compute) -> bool:
    """Whether it is a product with a whole matrix that several of its points need."""
    return compute.is_product and all(compute.reuse(load) > 1 for load in compute.factors)


def _blocked(kernel: Kernel, most_rows: int, gpu: Gpu, choices: Choices) -> Staging:
    across = next(reversed(kernel.computes[-1].targets[0].loops), None)
    row: Loop | None
    if across in kernel.shared:
        row, block = across, _ROWS_ACROSS
    else:
        rows = iterations(kernel.shared)
        row = max(reversed(kernel.shared), key=lambda loop: estimate(loop.size), default=None)
        block = power_below(min(_STEPS_IN_A_BLOCK * rows / max(map(work_in, kernel.computes)), rows / gpu.units / 2))
        # The rows of a decoding step share its weights.
        block = rows if _rereads(kernel.computes[-1]) and rows <= FEW_ROWS else block
    block = min(choices.block or block, most_rows, row.size if row and isinstance(row.size, int) else most_rows)
    if row is None or block == 1:
        return Staging()
    return Staging(row, block, across is row, rows_left=left(row, block, "rows"))


def _for_attention(kernel: Kernel, keys: Loop, room: int, gpu: Gpu, choices: Choices) -> Staging:
    row = query_loop(kernel)
    others = iterations(loop for loop in kernel.shared if loop is not row)
    queries = estimate(row.size) if row else 1
    plenty = [block for block in _QUERY_BLOCKS[:-1] if others * ceil(queries / block) >= gpu.units]
    blocks = [choices.block] if choices.block else [*plenty, _QUERY_BLOCKS[-1], FEW_ROWS]

    def chunks_for(block: int) -> list[int]:
        # Few queries leave threads for more keys.
        wanted = [choices.chunk] if choices.chunk else [chunk * (1 if block > FEW_ROWS else 2) for chunk in _CHUNKS]
        return [min(chunk, power_above(keys.size)) for chunk in wanted] if isinstance(keys.size, int) else wanted

    staging = first_that_fits(kernel, row, blocks, chunks_for, lambda size, block: size * block <= room)
    require(staging, "shared-memory-limit", f"a row of the result would not fit in {room} bytes of shared memory")
    assert staging is not None
    return staging
