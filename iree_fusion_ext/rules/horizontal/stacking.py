"""Joining the members' operands along the axis in which they differ, and cutting the result apart again."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from iree_fusion_ext.ir import arrange, build, build_linalg, constants
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.expr import Expr, Loop, product, static
from iree_fusion_ext.ir.scalars import Constant, Read, Scalar
from iree_fusion_ext.ir.tensors import shape_of


def stacked(parts: Sequence[Scalar], widths: Sequence[Sequence[Loop]], loops: Sequence[Loop], wide: Loop) -> Read:
    """One operand for all members. Each part is indexed by `loops`, with its own `widths` in place of `wide`.

    The operand has only the axes along which some part varies, so a bias stays a vector.
    """
    parts = [
        constants.splat_of(part.source) or arrange.behind_views(part) if isinstance(part, Read) else part
        for part in parts
    ]
    index = tuple(
        loop for loop in loops if loop is wide or any(isinstance(part, Read) and loop in part.index for part in parts)
    )

    def tensor(part: Scalar, width: Sequence[Loop]) -> Value:
        groups = [width if loop is wide else [loop] for loop in index]
        if isinstance(part, Read):
            return arrange.merged(part, groups)
        shape = [product(loop.size for loop in group) for group in groups]
        if (
            isinstance(part, Constant)
            and constants.has_dtype(part.type)
            and all(isinstance(size, int) for size in shape)
        ):
            return build.from_array(np.full(list(map(static, shape)), part.attribute.value), part.type)
        return build.fill(shape, part)

    return Read(build.concat([tensor(*pair) for pair in zip(parts, widths, strict=True)], index.index(wide)), index)


def stacked_in_full(
    parts: Sequence[Read], widths: Sequence[Sequence[Loop]], loops: Sequence[Loop], wide: Loop
) -> Value:
    splats = {constants.splat_of(part.source) for part in parts}
    if len(splats) == 1 and (splat := splats.pop()) is not None:
        return build.fill([loop.size for loop in loops], splat)
    narrow = stacked(parts, widths, loops, wide)
    return build_linalg.broadcast(
        narrow.source,
        [loop.size for loop in loops],
        [axis for axis, loop in enumerate(loops) if loop not in narrow.index],
    )


def split(value: Value, sizes: Sequence[Expr], axis: int) -> list[Value]:
    shape = shape_of(value)
    parts = []
    start: Expr = 0
    for size in sizes:
        offsets = [start if other == axis else 0 for other in range(len(shape))]
        parts.append(build.extract_slice(value, offsets, [*shape[:axis], size, *shape[axis + 1 :]]))
        start = start + size
    return parts
