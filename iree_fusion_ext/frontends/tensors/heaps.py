"""A binary heap inside a routine. It is built in linear time, and gives up each item in logarithmic time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from iree_fusion_ext.frontends.tensors.dtypes import FLOAT32, INT32, INT64
from iree_fusion_ext.frontends.tensors.elements import Element
from iree_fusion_ext.frontends.tensors.routines import Buffer, counting, iterate
from iree_fusion_ext.frontends.tensors.tensor import Place

MAX_POSITION = 2**32 - 1
_INFINITY, _MAGNITUDE = 0x7F800000, 0x7FFFFFFF


@dataclass(frozen=True)
class Heap:
    items: Buffer
    row: Place
    """The place in `items` along whose last axis the heap lies."""
    precedes: Callable[[Element, Element], Element]

    def build(self, count: Any) -> None:
        """Arranges the first `count` items."""
        parents = Element.of(count) >> 1
        with counting(0, parents) as number:
            self._sink(self.items[*self.row, parents - 1 - number], parents - 1 - number, count)

    def pop(self, count: Element) -> Element:
        """The first item of a heap of `count`, which then has one fewer."""
        first = self.items[*self.row, 0]
        self._sink(self.items[*self.row, count - 1], Element.of(0), count - 1)
        return first

    def replace_first(self, item: Element, count: Any) -> None:
        self._sink(item, Element.of(0), count)

    def _sink(self, item: Element, start: Element, count: Any) -> None:
        def descend(hole: Element) -> list[Element]:
            left, right = ((hole * 2 + side).minimum(count - 1).maximum(0) for side in (1, 2))
            first, second = self.items[*self.row, left], self.items[*self.row, right]
            takes_second = self.precedes(second, first)
            child = takes_second.where(second, first)
            moves = (hole * 2 + 1 < count) & self.precedes(child, item)
            self.items[*self.row, hole] = moves.where(child, item)
            return [moves, takes_second.where(right, left)]

        iterate(descend, start)


def is_larger(a: Element, b: Element) -> Element:
    """In the order in which NaN is the largest number."""
    return (a > b) | (a.is_nan() & ~b.is_nan())


def by_key(key: Callable[[Element], Element], descending: object) -> Callable[[Element, Element], Element]:
    """Orders positions by their keys, and those with equal keys by themselves."""

    def precedes(first: Element, second: Element) -> Element:
        a, b = (key(first), key(second)) if descending else (key(second), key(first))
        return is_larger(a, b) | (~is_larger(b, a) & (first < second))

    return precedes


@dataclass(frozen=True)
class Order:
    """What a heap holds for a position, the way back, and which of two items comes first."""

    item: Callable[[Element], Element]
    position: Callable[[Element], Element]
    precedes: Callable[[Element, Element], Element]


def order_of(key: Callable[[Element], Element], dtype: np.dtype, descending: object) -> Order:
    """That of `by_key`. An f32 and its position make one integer, so that a comparison waits for no other load."""
    if dtype != FLOAT32:
        return Order(lambda position: position, lambda item: item, by_key(key, descending))

    def item(position: Element) -> Element:
        bits = key(position).bitcast(INT32).cast(INT64)
        size = bits & _MAGNITUDE
        rank = (size > _INFINITY).where(_MAGNITUDE, (bits < 0).where(-size, size))
        return ((-rank if descending else rank) << 32) | position

    return Order(item, lambda item: item & MAX_POSITION, lambda first, second: first < second)
