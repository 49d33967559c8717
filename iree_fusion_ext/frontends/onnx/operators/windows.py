"""Where a sliding window goes, for convolutions and poolings."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from iree_fusion_ext.frontends.onnx.operands import one_of
from iree_fusion_ext.frontends.tensors import sizes, views
from iree_fusion_ext.frontends.tensors.elements import Element
from iree_fusion_ext.frontends.tensors.errors import ensure
from iree_fusion_ext.frontends.tensors.tensor import Place, Tensor
from iree_fusion_ext.ir.expr import Expr

PADDINGS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
_MAX_FIXED_TAPS = 8
_TOO_SMALL = "the input is smaller than the window"


@dataclass(frozen=True)
class Slide:
    """A window along one axis."""

    size: Expr
    taps: Expr
    stride: int
    dilation: int
    before: Expr
    after: Expr
    count: Expr
    """The number of positions that it takes."""
    overhang: Expr = 0
    """How far the last position may reach past the padding, where the count is rounded up."""

    def at(self, position: Element, tap: Element) -> Element:
        """The coordinate in the padded input."""
        return position * self.stride + tap * self.dilation


class Window(list[Slide]):
    def __init__(
        self,
        space: Sequence[Expr],
        kernel: Sequence[Expr],
        *,
        strides: Sequence[int] = (),
        dilations: Sequence[int] = (),
        pads: Sequence[int] = (),
        auto_pad: str = "NOTSET",
        ceil_mode: int = 0,
    ) -> None:
        rank, auto_pad = len(space), one_of(auto_pad or "NOTSET", "auto_pad", *PADDINGS)
        strides, dilations = strides or [1] * rank, dilations or [1] * rank
        pads = pads if pads and auto_pad == "NOTSET" else [0] * 2 * rank
        ensure(len(kernel) == len(strides) == len(dilations) == len(pads) / 2 == rank, "its attributes miss an axis")
        ensure(min(*strides, *dilations, 1) > 0 and min(pads, default=0) >= 0, "a stride or a pad is negative")
        for size, taps, stride, dilation, *ends in zip(
            space, kernel, strides, dilations, pads[:rank], pads[rank:], strict=True
        ):
            reach = (taps - 1) * dilation + 1
            overhang: Expr = 0
            before, after = ends
            if auto_pad.startswith("SAME"):
                count = sizes.ceildiv(size, stride)
                before, after = halves(sizes.maximum((count - 1) * stride + reach - size, 0), auto_pad)
            elif ceil_mode:  # No window may start in the padding after the end.
                count = sizes.ceildiv(size + before + after - reach, stride) + 1
                count = sizes.minimum(count, sizes.ceildiv(size + before, stride))
                # Some models pool a whole image with a window that is far larger than any.
                if isinstance(size, int) or not sizes.is_at_most(taps, _MAX_FIXED_TAPS):
                    taps = sizes.minimum(taps, sizes.ceildiv(size + before + after, dilation))
                needed = (count - 1) * stride + (taps - 1) * dilation + 1 - size - before - after
                is_fixed = isinstance(taps, int) and not isinstance(needed, int)
                overhang = stride - 1 if is_fixed else sizes.maximum(needed, 0)
            else:
                count = sizes.floordiv(size + before + after - reach, stride) + 1
            if not isinstance(count, int):  # Exporters' formulas for later sizes take this for granted.
                sizes.require_natural(count - 1, _TOO_SMALL)
            sizes.require_natural(count, _TOO_SMALL)
            self.append(Slide(size, taps, stride, dilation, before, after, count, overhang))

    @property
    def counts(self) -> list[Expr]:
        return [slide.count for slide in self]

    @property
    def taps(self) -> list[Expr]:
        return [slide.taps for slide in self]

    def padded(self, x: Tensor, filler: float = 0) -> Tensor:
        before, after = [slide.before for slide in self], [slide.after + slide.overhang for slide in self]
        return views.pad(x, before, after, filler).stored()

    def at(self, place: Place, step: Place) -> list[Element]:
        """The coordinates in the padded input, for a place that ends in the positions and a step that ends in taps."""
        return list(map(Slide.at, self, place[len(place) - len(self) :], step[len(step) - len(self) :]))


def halves(padding: Expr, auto_pad: str) -> tuple[Expr, Expr]:
    """The pads before and after. The odd one goes to the end only with SAME_UPPER."""
    smaller = sizes.floordiv(padding, 2)
    larger = sizes.require_natural(padding - smaller)
    return (smaller, larger) if auto_pad == "SAME_UPPER" else (larger, smaller)
