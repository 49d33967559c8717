"""`explain`: what each rule did, where the time goes, and why each boundary between dispatches is still there."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from iree_fusion_ext.compiler import flags, pipeline
from iree_fusion_ext.compiler.cache import cached
from iree_fusion_ext.compiler.options import Options
from iree_fusion_ext.compiler.phases import HANDOVER
from iree_fusion_ext.compiler.report import Report
from iree_fusion_ext.compiler.source import Source
from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.explanation import dataflow
from iree_fusion_ext.explanation.boundaries import Boundary, grouped, reasons_for
from iree_fusion_ext.explanation.dataflow import Dataflow, Edge
from iree_fusion_ext.explanation.plugins import PluginOutcome, of_plugins
from iree_fusion_ext.explanation.stored import Stored
from iree_fusion_ext.ir import module as modules
from iree_fusion_ext.runtime import exports
from iree_fusion_ext.runtime.measure import DispatchTime


@dataclass(frozen=True)
class KernelTime:
    """Of all the dispatches of one kernel."""

    label: str
    calls: float
    microseconds: float
    nodes: Sequence[str]
    """The model's own, in the first of them."""


@dataclass(frozen=True)
class Explanation:
    model: str
    report: Report
    boundaries: list[Boundary]
    """The most memory traffic first."""
    before: Dataflow
    after: Dataflow
    reasons: dict[Edge, Boundary]
    rewrites: Counter[tuple[str, str]] = field(default_factory=Counter)
    profile: Sequence[DispatchTime] = ()

    def measured(self, profile: Sequence[DispatchTime]) -> Explanation:
        """With times from a device in place of the estimates."""
        each_call = {row.kernel: row.milliseconds * 1000 / row.calls for row in profile if row.calls}
        nodes = [replace(node, microseconds=each_call.get(node.kernel, 0)) for node in self.after.nodes]
        return replace(self, after=replace(self.after, nodes=nodes), profile=profile) if profile else self

    @property
    def plugins(self) -> list[PluginOutcome]:
        """A compiled module has no record of them."""
        return of_plugins(self.report.decisions) if self.before.nodes else []

    @property
    def counts(self) -> str:
        dispatches = sum(bool(node.kernel) for node in self.after.nodes)
        if self.before.nodes or not self.after.nodes:
            return f"ops {len(self.before.nodes)}, dispatches {dispatches}" if self.report.target else "compiled"
        return f"our dispatches {dispatches}, ops left to IREE {len(self.after.nodes) - dispatches}"

    @property
    def kernels(self) -> list[KernelTime]:
        """The most time first."""
        first = {node.kernel or f"{node.label} {node.type}": node for node in reversed(self.after.nodes)}
        calls = Counter(node.kernel or f"{node.label} {node.type}" for node in self.after.nodes)
        times = {name: (float(calls[name]), calls[name] * node.microseconds) for name, node in first.items()}
        if self.profile:
            times = {row.kernel: (row.calls, row.milliseconds * 1000) for row in self.profile}
        rows = (
            KernelTime(first[name].label, *time, first[name].places) if name in first else KernelTime(name, *time, [])
            for name, time in times.items()
        )
        return sorted(rows, key=lambda kernel: -kernel.microseconds)


def explain(source: Source, options: Options, scratch: Path) -> Explanation:
    return cached("explanation", source, options, lambda: _explain(source, options, scratch), Explanation)


def _explain(source: Source, options: Options, scratch: Path) -> Explanation:
    imported = pipeline.import_model(source, options, scratch)
    before = dataflow.of_ops(pipeline.parse_imported(imported, modules.new_context()))
    report, costs = Report(options.resolved_target.name), options.resolved_target.costs
    until_flow = [*flags.without(options.flags, "compile-to"), "--compile-to=flow", "--emit-mlir-bytecode"]
    pipeline.compile_imported(imported, scratch / "flow.mlirbc", replace(options, flags=until_flow), report)
    module = modules.parse_file(scratch / "flow.mlirbc", modules.new_context())
    after = dataflow.of_dispatches(module, report.applied, costs)
    report.dispatch_count = len(after.nodes)
    reasons = reasons_for(after, report.decisions, costs)
    return Explanation(source.name, report, grouped(reasons.values()), before, after, reasons, report.rewrites_by_kind)


def explain_module(module: bytes, name: str, profile: Sequence[DispatchTime] = ()) -> Explanation:
    """From what `compile` left in it. A profile alone explains any other module."""
    fields = exports.explanation(exports.load(module, name))
    if fields is None and not profile:
        raise FusionError(
            f"{name} carries no explanation, since it was compiled by stock IREE, by an earlier release, or with its "
            "source map stripped; give the model, or time the module's kernels with --profile"
        )
    found = Stored("", Counter(), Dataflow(), {}) if fields is None else Stored.of(fields)
    boundaries = grouped(found.reasons.values())
    explanation = Explanation(name, Report(found.target), boundaries, Dataflow(), found.flow, found.reasons)
    return replace(explanation, rewrites=found.rewrites).measured(profile)


def kernels_of(source: Source, options: Options, scratch: Path) -> tuple[Report, list[str]]:
    """The text of each different kernel, in the model's order."""
    return cached("kernels", source, options, lambda: _kernels_of(source, options, scratch), tuple[Report, list[str]])


def _kernels_of(source: Source, options: Options, scratch: Path) -> tuple[Report, list[str]]:
    texts: list[str] = []
    report = Report(options.resolved_target.name)
    until_rules = [
        *flags.without(options.flags, "compile-to"),
        f"--compile-to={HANDOVER}",
        "--emit-mlir-bytecode",
    ]
    observed = replace(options, flags=until_rules, on_plan=lambda _, plan: texts.extend(reversed(plan.details())))
    pipeline.compile_imported(pipeline.import_model(source, options, scratch), scratch / "kernels", observed, report)
    return report, list(dict.fromkeys(reversed(texts)))
