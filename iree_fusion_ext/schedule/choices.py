"""What a script may set in a schedule. The search decides the rest."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Choices:
    vector: str | None = None
    vectors: int | None = None
    row: str | None = None
    rows: int | None = None
    order: tuple[str, ...] = ()
    overlap: bool = True
    unroll: int | None = None
    pack: bool = True
    prefetch: bool = True
    block: int | None = None
    chunk: int | None = None
    threads: int | None = None
    team: int | None = None
    """How many threads share a reduction."""
    tile: tuple[int, ...] = ()
    split: int | None = None
