"""The record of every rewrite and every refusal. Reports and viewers read this and nothing else."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

Outcome: TypeAlias = Literal["applied", "illegal", "unprofitable", "required"]
"""The last is for a change that correctness needs. It is not one of the rewrites, and has no number."""


@dataclass(frozen=True)
class Decision:
    rule: str
    outcome: Outcome
    code: str
    message: str
    location: str
    site: str
    """The op's name and operand types, by which a script can single it out."""
    number: int | None = None
    """Counts the rewrites from 1. Refusals have none."""
    members: int = 1
    """How many ops a rewrite joined, or how many operations of a pattern matched before it failed."""
    ops: tuple[tuple[str, str], ...] = ()
    """The name and location of each op that went into a kernel."""
    computes: tuple[str, ...] = ()
    """What each of them computes."""
    work: int = 0
    """Theirs in all, in additions."""
    matched_site: str = ""
    """For a refusal, the site at which to force the rule. The op that is refused may be a neighbour of that one."""
    copies_at: str = ""
    """For a rewrite that brought in a transpose, a slice or the like, the location of that."""

    def renamed(self, places: Mapping[str, str]) -> Decision:
        """The same decision in another layer."""
        location, copies_at = (places.get(place, place) for place in (self.location, self.copies_at))
        ops = tuple((name, places.get(place, place)) for name, place in self.ops)
        return replace(self, location=location, copies_at=copies_at, ops=ops)


class Log:
    def __init__(self) -> None:
        # The driver offers an op many times; the same refusal counts once.
        self._decisions: dict[Decision, None] = {}

    def record(self, decision: Decision) -> None:
        self._decisions[decision] = None

    def __contains__(self, decision: Decision) -> bool:
        return decision in self._decisions

    @property
    def decisions(self) -> list[Decision]:
        return list(self._decisions)
