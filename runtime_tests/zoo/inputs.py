"""Describes the inputs of a model, and makes its two feeds."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

SIZES = ("small", "large")


@dataclass(frozen=True)
class Axis:
    """A dynamic size, with its values in the two feeds."""

    name: str
    small: int
    large: int


BATCH = Axis("batch", 1, 3)


@dataclass(frozen=True)
class Input:
    """`bound` is the deviation of normal numbers, the end of the range of indices, or the value of a constant."""

    shape: tuple[int | Axis, ...]
    kind: Literal["normal", "uniform", "strokes", "indices", "mask", "constant"] = "normal"
    bound: float = 1
    seeds: tuple[int, int] = (0, 1)

    @property
    def dynamic_axes(self) -> dict[int, str]:
        return {number: axis.name for number, axis in enumerate(self.shape) if isinstance(axis, Axis)}

    def array(self, size: str, position: int) -> np.ndarray:
        random = np.random.default_rng([self.seeds[SIZES.index(size)], position])
        shape = [getattr(axis, size) if isinstance(axis, Axis) else axis for axis in self.shape]
        match self.kind:
            case "normal":
                return random.normal(0, self.bound, shape).astype(np.float32)
            case "uniform":
                return random.uniform(0, self.bound, shape).astype(np.float32)
            case "strokes":
                return _lines_of_strokes(shape, random)
            case "indices":
                return random.integers(0, self.bound, shape, np.int64)
            case "constant":
                return np.full(shape, self.bound, np.int64)
            case "mask":
                mask = np.ones(shape, np.int64)
                mask[1:, ..., -(shape[-1] // 4) :] = 0  # The first of a batch is the longest, and the rest are padded.
                return mask


def _lines_of_strokes(shape: list[int], random: np.random.Generator) -> np.ndarray:
    """Dark marks in rows on a light page pass for text, whereas in noise a detector finds nothing at all."""
    batch, _, height, width = shape
    marks = (random.random((batch, 1, height // 4, width // 2)) < 0.45).repeat(4, axis=2).repeat(2, axis=3)
    in_line = (np.arange(height)[:, None] - 8) % 32 < 16
    in_word = (np.arange(width) - 8) % 80 < 64
    return (random.normal(0.9, 0.03, shape) - 1.8 * (marks & in_line & in_word)).astype(np.float32)


def feed_of(inputs: dict[str, Input], size: str) -> dict[str, np.ndarray]:
    return {name: described.array(size, position) for position, (name, described) in enumerate(inputs.items())}
