"""Why two dispatches stay apart, what that costs, and what would change it."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from iree_fusion_ext.engine.log import Decision
from iree_fusion_ext.engine.rule import NO_MATCH, Gain, rule_named
from iree_fusion_ext.explanation.dataflow import Dataflow, Edge, Node
from iree_fusion_ext.target.costs import Costs

# What is computed ahead of time is in no dispatch, though it may share a location with one.
_ABOUT_CONSTANTS = ("constant-result", "constant-producer")
_ABOUT_ONE_OP = "round-products"


@dataclass(frozen=True)
class Boundary:
    """All the edges between two kinds of dispatch that have the same reason, as in repeated layers."""

    producer: str
    consumer: str
    type: str
    outcome: str
    code: str
    reason: str
    location: str
    count: int = 1
    bytes: int = 0
    microseconds: float = 0
    """An estimate of the launches, and of storing and loading the tensors."""
    remedy: str = ""
    """The line of a script that would change it, if any would."""
    producer_nodes: tuple[str, ...] = ()
    consumer_nodes: tuple[str, ...] = ()
    """The model's own nodes on each side of the first edge."""


def reasons_for(flow: Dataflow, decisions: Sequence[Decision], costs: Costs) -> dict[Edge, Boundary]:
    refusals: dict[str, list[Decision]] = defaultdict(list)
    for decision in decisions:
        if (
            decision.outcome in ("illegal", "unprofitable")
            and decision.code not in (*_ABOUT_CONSTANTS, NO_MATCH)
            and decision.rule != _ABOUT_ONE_OP
        ):
            refusals[decision.location].append(decision)
    copiers = {decision.copies_at: decision for decision in decisions if decision.copies_at}

    def boundary(edge: Edge) -> Boundary:
        producer, consumer = flow.nodes[edge.source], flow.nodes[edge.target]
        copies = (at for node in (consumer, producer) if node.only_copies for at in node.places)
        cause = next((copiers[at] for at in copies if at in copiers), None) or _refusal(producer, consumer, refusals)
        return Boundary(
            producer.label,
            consumer.label,
            edge.type,
            *_why(cause, producer),
            bytes=edge.bytes,
            microseconds=costs.nanoseconds(Gain(dispatches=1, bytes=2 * edge.bytes)) / 1000,
            remedy=_remedy(cause) if cause else "",
            producer_nodes=tuple(producer.places),
            consumer_nodes=tuple(consumer.places),
        )

    return {edge: boundary(edge) for edge in flow.edges}


def _refusal(producer: Node, consumer: Node, refusals: dict[str, list[Decision]]) -> Decision | None:
    """The last word on the producer counts; failing that, the last on the consumer."""
    places = [place for node in (producer, consumer) for place in (node.location, *reversed(node.places))]
    candidates = [refusal for place in places for refusal in reversed(refusals.get(place, []))]
    return min(
        candidates,
        key=lambda refusal: (refusal.site != producer.site, refusal.matched_site != consumer.site),
        default=None,
    )


def _why(cause: Decision | None, producer: Node) -> tuple[str, str, str, str]:
    if cause is None:
        return "illegal", "no-rule", "no rule joins ops of these kinds", producer.location
    if cause.outcome == "applied":
        return "a copy", cause.code, f"{cause.rule} left it here when it {cause.message}", cause.location
    return "illegal" if cause.outcome == "illegal" else "not worth it", cause.code, cause.message, cause.location


def _remedy(cause: Decision) -> str:
    if cause.outcome == "illegal":
        return ""
    option = "never" if cause.outcome == "applied" else "always"
    sites = json.dumps([cause.matched_site or cause.site])
    return f"func.call @{rule_named(cause.rule).symbol}() {{{option} = {sites}}} : () -> ()"


def grouped(boundaries: Iterable[Boundary]) -> list[Boundary]:
    """The most memory traffic first."""
    groups: dict[Boundary, list[Boundary]] = defaultdict(list)
    for boundary in boundaries:
        groups[replace(boundary, location="", producer_nodes=(), consumer_nodes=())].append(boundary)
    summed = (
        replace(first, count=len(alike), bytes=first.bytes * len(alike), microseconds=first.microseconds * len(alike))
        for first, alike in ((alike[0], alike) for alike in groups.values())
    )
    return sorted(summed, key=lambda boundary: -boundary.bytes)
