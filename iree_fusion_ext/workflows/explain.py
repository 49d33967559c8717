"""`explain`: what each rule did, and why each boundary between dispatches is still there."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from iree_fusion_ext.compiler import flags, pipeline
from iree_fusion_ext.compiler.options import Options
from iree_fusion_ext.compiler.report import Report
from iree_fusion_ext.compiler.source import Source
from iree_fusion_ext.engine.log import Decision
from iree_fusion_ext.ir import module as modules
from iree_fusion_ext.workflows import dataflow
from iree_fusion_ext.workflows.dataflow import Dataflow, Edge, Node

# What is computed ahead of time is in no dispatch, though it may share a location with one.
_ABOUT_CONSTANTS = ("constant-result", "constant-producer")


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


@dataclass(frozen=True)
class Explanation:
    model: str
    report: Report
    boundaries: list[Boundary]
    """The most memory traffic first."""
    before: Dataflow
    after: Dataflow
    reasons: dict[Edge, Boundary]


def explain(source: Source, options: Options, scratch: Path) -> Explanation:
    imported = pipeline.import_model(source, options, scratch)
    before = dataflow.of_ops(modules.parse_file(imported.path, modules.new_context()))
    report = Report(options.resolved_target.name)
    until_flow = [*flags.without(options.flags, "compile-to"), "--compile-to=flow", "--emit-mlir-bytecode"]
    pipeline.compile_imported(imported, scratch / "flow.mlirbc", replace(options, flags=until_flow), report)
    after = dataflow.of_dispatches(modules.parse_file(scratch / "flow.mlirbc", modules.new_context()), report.applied)
    report.dispatch_count = len(after.nodes)

    refusals: dict[str, list[Decision]] = defaultdict(list)
    for decision in report.decisions:
        if decision.outcome in ("illegal", "unprofitable") and decision.code not in _ABOUT_CONSTANTS:
            refusals[decision.location].append(decision)
    reasons = {
        edge: _boundary(edge, after.nodes[edge.source], after.nodes[edge.target], refusals) for edge in after.edges
    }
    groups: dict[Boundary, list[Boundary]] = defaultdict(list)
    for boundary in reasons.values():
        groups[replace(boundary, location="")].append(boundary)
    boundaries = [
        replace(alike[0], count=len(alike), bytes=sum(each.bytes for each in alike)) for alike in groups.values()
    ]
    return Explanation(source.name, report, sorted(boundaries, key=lambda each: -each.bytes), before, after, reasons)


def kernels_of(source: Source, options: Options, scratch: Path) -> tuple[Report, list[str]]:
    """The text of each different kernel, in the model's order."""
    texts: list[str] = []
    report = Report(options.resolved_target.name)
    until_rules = [
        *flags.without(options.flags, "compile-to"),
        f"--compile-to={pipeline.HANDOVER}",
        "--emit-mlir-bytecode",
    ]
    observed = replace(options, flags=until_rules, on_plan=lambda _, plan: texts.extend(reversed(plan.details())))
    pipeline.compile_imported(pipeline.import_model(source, options, scratch), scratch / "kernels", observed, report)
    return report, list(dict.fromkeys(reversed(texts)))


def _boundary(edge: Edge, producer: Node, consumer: Node, refusals: dict[str, list[Decision]]) -> Boundary:
    """The last word on the producer counts; failing that, the last on the consumer."""
    places = [
        place for node in (producer, consumer) for place in (node.location, *(at for _, at in reversed(node.ops)))
    ]
    candidates = [each for place in places for each in reversed(refusals.get(place, []))]
    refusal = min(candidates, key=lambda each: each.site != producer.site, default=None)
    if refusal is None:
        why = ("illegal", "no-rule", "no rule joins ops of these kinds", producer.location)
    else:
        why = (
            "illegal" if refusal.outcome == "illegal" else "not worth it",
            refusal.code,
            refusal.message,
            refusal.location,
        )
    return Boundary(producer.label, consumer.label, edge.type, *why, bytes=edge.bytes)
