"""Legalizations: rewrites that correctness needs. Each runs once over the whole module, and cannot be turned off."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from iree_fusion_ext.ir.bindings import Module, Operation

Changes: TypeAlias = Iterator[tuple[Operation, str]]
"""Each op that is about to change, with what happens to it. The change is made when the next one is asked for."""


@dataclass(frozen=True)
class Legalization:
    name: str
    function: Callable[[Module], Changes]
    flag: str | None = None
    """What IREE must be told if the function reports anything."""

    @property
    def code(self) -> str:
        return self.function.__name__.replace("_", "-")


def legalization(function: Callable[[Module], Changes]) -> Legalization:
    return Legalization("legalize", function)


def needs_flag(flag: str) -> Callable[[Callable[[Module], Changes]], Legalization]:
    return lambda function: Legalization("legalize", function, flag)
