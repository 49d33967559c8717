"""What the user knows about a model's dynamic sizes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import isqrt

from iree_fusion_ext.errors import UsageError
from iree_fusion_ext.ir.expr import TYPICAL_DYNAMIC_SIZE

USUAL_BATCH = 2
_USUAL_IMAGE_SIDE = 320
_MAX_SIZE = 2**40


@dataclass(frozen=True)
class SizeHint:
    axis: str | tuple[int, int]
    """Its name in an ONNX model, or the numbers of an input and of its axis."""
    low: int
    high: int
    is_pinned: bool
    """A pinned size is the only one that the module takes. A range only steers the cost model."""

    def __post_init__(self) -> None:
        if (
            not all(isinstance(end, int) for end in (self.low, self.high))
            or not 1 <= self.low <= self.high <= _MAX_SIZE
        ):
            raise UsageError(
                f"the size of {self.spelled} must be a whole number from 1 to 2^40, or a rising range of them"
            )

    @staticmethod
    def of(axis: str | tuple[int, int], size: int | Sequence[int]) -> SizeHint:
        if isinstance(size, Sequence) and len(size) == 2:
            return SizeHint(axis, size[0], size[1], is_pinned=False)
        return SizeHint(axis, size, size, is_pinned=True)  # type: ignore[arg-type]

    @staticmethod
    def parse(text: str) -> SizeHint:
        if (found := re.fullmatch(r"(?:(\d+):(\d+)|(.+))=(\d+)(?:\.\.(\d+))?", text)) is None:
            raise UsageError(f"'{text}' is no size; write, for example, batch_size=1, length=8..128 or 0:1=128")
        axis = found[3] or (int(found[1]), int(found[2]))
        return SizeHint.of(axis, (int(found[4]), int(found[5])) if found[5] else int(found[4]))

    @property
    def spelled(self) -> str:
        return f"'{self.axis}'" if isinstance(self.axis, str) else ":".join(map(str, self.axis))

    @property
    def usual(self) -> int:
        return isqrt(self.low * self.high)


def usual_without_a_hint(is_dynamic: Sequence[bool], axis: int, holds_integers: bool) -> int:
    """The first of several dynamic axes of a sequence or an image is its batch. A matrix has none."""
    has_batch = sum(is_dynamic) > 1 and (len(is_dynamic) > 2 or holds_integers)
    if axis == 0 and has_batch:
        return USUAL_BATCH
    is_image = len(is_dynamic) == 4 and sum(is_dynamic[1:]) == 2 and is_dynamic[2]
    return _USUAL_IMAGE_SIDE if is_image else TYPICAL_DYNAMIC_SIZE
