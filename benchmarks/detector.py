"""A detector in the style of YOLOv8, with SiLU, split and concat, a pooling pyramid and nearest upsampling."""

from __future__ import annotations

import torch
from torch import Tensor, nn

_CLASSES, _BOX = 80, 64


def _conv(inputs: int, outputs: int, size: int = 1, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs), nn.SiLU()
    )


class _SplitBlock(nn.Module):
    """Half of the channels go through the steps, and every step's result is joined with the rest."""

    def __init__(self, inputs: int, outputs: int, steps: int, residual: bool = False) -> None:
        super().__init__()
        half, self.residual = outputs // 2, residual
        self.enter, self.leave = _conv(inputs, outputs), _conv((2 + steps) * half, outputs)
        self.steps = nn.ModuleList(nn.Sequential(_conv(half, half, 3), _conv(half, half, 3)) for _ in range(steps))

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.enter(x).chunk(2, 1))
        for step in self.steps:
            parts.append(parts[-1] + step(parts[-1]) if self.residual else step(parts[-1]))
        return self.leave(torch.cat(parts, 1))


class _Pyramid(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.enter, self.leave = _conv(width, width // 2), _conv(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.enter(x)]
        for _ in range(3):
            parts.append(nn.functional.max_pool2d(parts[-1], 5, 1, 2))
        return self.leave(torch.cat(parts, 1))


def _branch(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(_conv(inputs, outputs, 3), _conv(outputs, outputs, 3), nn.Conv2d(outputs, outputs, 1))


class Detector(nn.Module):
    def __init__(self, w: int = 16) -> None:
        super().__init__()

        def down(inputs: int, steps: int) -> list[nn.Module]:
            return [_conv(inputs, 2 * inputs, 3, 2), _SplitBlock(2 * inputs, 2 * inputs, steps, residual=True)]

        self.fine = nn.Sequential(_conv(3, w, 3, 2), *down(w, 1), *down(2 * w, 2))
        self.middle, self.coarse = nn.Sequential(*down(4 * w, 2)), nn.Sequential(*down(8 * w, 1), _Pyramid(16 * w))
        self.up = nn.ModuleList([_SplitBlock(24 * w, 8 * w, 1), _SplitBlock(12 * w, 4 * w, 1)])
        self.shrink = nn.ModuleList([_conv(4 * w, 4 * w, 3, 2), _conv(8 * w, 8 * w, 3, 2)])
        self.down = nn.ModuleList([_SplitBlock(12 * w, 8 * w, 1), _SplitBlock(24 * w, 16 * w, 1)])
        self.boxes, self.classes = (
            nn.ModuleList(_branch(n * w, size) for n in (4, 8, 16)) for size in (_BOX, _CLASSES)
        )

    def forward(self, x: Tensor) -> tuple[Tensor]:
        def doubled(image: Tensor) -> Tensor:
            return nn.functional.interpolate(image, scale_factor=2.0, mode="nearest")

        fine = self.fine(x)
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        middle = self.up[0](torch.cat([doubled(coarse), middle], 1))
        fine = self.up[1](torch.cat([doubled(middle), fine], 1))
        middle = self.down[0](torch.cat([self.shrink[0](fine), middle], 1))
        coarse = self.down[1](torch.cat([self.shrink[1](middle), coarse], 1))
        heads = zip((fine, middle, coarse), self.boxes, self.classes, strict=True)
        return (
            torch.cat([torch.cat([box(each), name(each).sigmoid()], 1).flatten(2) for each, box, name in heads], 2),
        )
