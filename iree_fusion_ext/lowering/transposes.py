"""Loads and stores the columns of a tile as whole vectors, and transposes them with shuffles."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from iree_fusion_ext.ir.expr import Expr
from iree_fusion_ext.lowering.builder import Held
from iree_fusion_ext.lowering.memory import Access, Memory
from iree_fusion_ext.schedule.schedule import MIN_ROWS_TO_TRANSPOSE


def blocks(rows: int, vectors: int, lanes: int) -> Iterator[range]:
    """Of a tile's points, numbered row by row, each few below one another that can be turned together."""
    first = 0
    while (count := min(lanes, 1 << (rows - first).bit_length() >> 1)) >= MIN_ROWS_TO_TRANSPOSE:
        for start in range(first * vectors, (first + 1) * vectors):
            yield range(start, start + count * vectors, vectors)
        first += count


def load(memory: Memory, access: Access, count: int, guard_steps: Sequence[Expr]) -> Held:
    """The vectors at `count` consecutive addresses. That is a power of two, as the lanes are, and no more.

    `guard_steps` say how far each position of the guard moves from one address to the next.
    """
    lanes, shuffle = access.lanes, memory.code.shuffle
    parts, width = [], count
    for lane in range(lanes):
        top = memory.lane_of(access, lane)
        guard = [(first, step, size) for (first, _, size), step in zip(top.guard, guard_steps, strict=False)]
        parts.append(memory.contiguous(replace(top, lanes=count, guard=guard)))
    while width < lanes:
        parts = [shuffle(a, b, range(2 * width)) for a, b in zip(parts[::2], parts[1::2], strict=True)]
        width *= 2
    # Each round sorts the elements by one more bit of their column.
    for _ in range(count.bit_length() - 1):
        pairs = list(zip(parts[::2], parts[1::2], strict=True))
        parts = [shuffle(a, b, range(odd, 2 * lanes, 2)) for odd in (0, 1) for a, b in pairs]
    return parts


def store(memory: Memory, values: Held, access: Access) -> None:
    """The reverse of `load`, where no lane is masked."""
    count, lanes, shuffle = len(values), access.lanes, memory.code.shuffle
    interleaved = [lane + side for lane in range(lanes) for side in (0, lanes)]
    for _ in range(count.bit_length() - 1):
        pairs = zip(values[: count // 2], values[count // 2 :], strict=True)
        values = [shuffle(a, b, interleaved[half:][:lanes]) for a, b in pairs for half in (0, lanes)]
    for lane in range(lanes):
        part, first = divmod(lane * count, lanes)
        column = shuffle(values[part], values[part], range(first, first + count))
        memory.store(column, replace(memory.lane_of(access, lane), lanes=count))


def store_interleaved(memory: Memory, values: Held, access: Access) -> None:
    """The access is that of the first vector, whose lanes lie as far apart as there are vectors."""
    count, lanes = len(values), access.lanes
    for start in range(0, count * lanes, lanes):
        places = [((start + lane) % count, (start + lane) // count) for lane in range(lanes)]
        guard = [] if access.active is None else [(start, 1, count * access.active)]
        memory.store(memory.code.picked(values, places), Access(access.buffer, access.address + start, 1, lanes, guard))
