"""What became of each of the user's own rules."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from iree_fusion_ext.engine.log import Decision
from iree_fusion_ext.engine.rule import NO_MATCH, REGISTRY, is_built_in


@dataclass(frozen=True)
class PluginOutcome:
    rule: str
    rewrites: int
    refusals: list[list[Decision]]
    """Those with one code stand together."""
    nearest_miss: Decision | None
    """Where most of a pattern matched, but not all."""

    def lines(self, *, every_place: bool = False) -> list[str]:
        found = [f"applied {self.rewrites} time{'s' * (self.rewrites > 1)}"] * bool(self.rewrites)
        for alike in self.refusals:
            verb = "refused" if alike[0].outcome == "illegal" else "declined"
            found += [
                f"{verb} [{one.code}] at {one.location}: {one.message}" for one in alike[: None if every_place else 1]
            ]
            found += [f"{verb} [{alike[0].code}] at {len(alike) - 1} more"] * (len(alike) > 1 and not every_place)
        if (miss := self.nearest_miss) is not None:
            found.append(f"nearest miss at {miss.location}: {miss.message}")
        return found or ["it found no candidate, or no script calls it"]


def outcome_of(rule: str, decisions: Iterable[Decision]) -> PluginOutcome:
    own = [decision for decision in decisions if decision.rule == rule]
    rewritten = [decision.location for decision in own if decision.outcome == "applied"]
    by_code = defaultdict[str, list[Decision]](list)
    for decision in own:
        # What a rewrite has built is offered to the rule again, at the same location.
        if decision.outcome != "applied" and not (decision.code == NO_MATCH and decision.location in rewritten):
            by_code[decision.code].append(decision)
    nearest = max(by_code.pop(NO_MATCH, []), key=lambda miss: miss.members, default=None)
    return PluginOutcome(rule, len(rewritten), list(by_code.values()), nearest)


def of_plugins(decisions: Sequence[Decision]) -> list[PluginOutcome]:
    return [outcome_of(rule, decisions) for rule in REGISTRY if not is_built_in(rule)]
