"""`explain`."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from iree_fusion_ext.cli import files
from iree_fusion_ext.cli.compiling import job
from iree_fusion_ext.cli.measuring import NO_PROFILE
from iree_fusion_ext.cli.running import invocation_of
from iree_fusion_ext.cli.tables import print_table, size
from iree_fusion_ext.errors import FusionError, UsageError
from iree_fusion_ext.filenames import readable
from iree_fusion_ext.runtime import measure
from iree_fusion_ext.runtime.loaded import is_module
from iree_fusion_ext.workflows.explain import Explanation, explain, explain_module, kernels_of

_SHOWN_ROWS = 12
_SHOWN_NODES = 3


def explain_command(arguments: Namespace) -> None:
    html = files.beside(arguments.model, ".html") if arguments.html == "" else arguments.html
    if html is not None and find_spec("pygraphviz") is None:
        raise FusionError("--html needs pygraphviz, which the extra `drawing` installs")
    files.check_outputs(arguments, html)
    with files.scratch() as folder:
        model = files.model_file(arguments.model, folder)
        if arguments.kernels:
            return _show_kernels(arguments, model, folder)
        explanation = _explained(arguments, model, folder)
    if html is not None:
        from iree_fusion_ext.workflows.page import page

        files.deliver_text(page(explanation), html)
    if html != "-":
        _show(explanation, None if arguments.all else _SHOWN_ROWS)


def _show_kernels(arguments: Namespace, model: Path, folder: Path) -> None:
    if is_module(model):
        raise UsageError("a compiled module no longer has its kernels' text; give the model")
    with job(arguments, folder, model) as work:
        report, kernels = kernels_of(work.source, work.options, folder)
        work.save(report)
    print("\n\n".join(kernels) or "there are no kernels: IREE schedules every op")


def _explained(arguments: Namespace, model: Path, folder: Path) -> Explanation:
    if is_module(model):
        profile = _profile(arguments, model, folder) if arguments.profile else ()
        return explain_module(model.read_bytes(), readable(arguments.model), profile)
    with job(arguments, folder, model) as work:
        explanation = explain(work.source, work.options, folder)
        module = work.compile() if arguments.profile else None
        work.save(explanation.report)
    return explanation.measured(_profile(arguments, module, folder)) if module else explanation


def _profile(arguments: Namespace, module: Path, folder: Path) -> list[measure.DispatchTime]:
    case = measure.bundle_module(module, invocation_of(arguments), folder / "bundle")
    settings = measure.Settings(arguments.device, arguments.parameters, seconds=0, profile=True)
    [result] = measure.measure(folder / "bundle", case, settings).results
    if not result.profile:
        print(NO_PROFILE, file=sys.stderr)
    return result.profile


def _show(explanation: Explanation, limit: int | None) -> None:
    print(f"{explanation.model}: {explanation.counts}\n")
    done: dict[str, list[str]] = {}
    for (rule, code), count in explanation.rewrites.items():
        done.setdefault(rule, []).append(f"{code} x{count}")
    print_table(["rule", "rewrites"], [[rule, ", ".join(kinds)] for rule, kinds in done.items()])
    for outcome in explanation.plugins:
        print(f"\nyour rule {outcome.rule}:", *outcome.lines(every_place=limit is None), sep="\n  ")
    _show_times(explanation, limit)
    _show_boundaries(explanation, limit)
    if count := sum(decision.code == "needs-precision" for decision in explanation.report.decisions):
        print(f"\n--precision=bf16 would make {count} of the products faster on this CPU, and less exact")


def _show_times(explanation: Explanation, limit: int | None) -> None:
    kernels = explanation.kernels
    whole = sum(kernel.microseconds for kernel in kernels) or 1
    rows = [
        [
            f"{kernel.microseconds:,.0f}",
            f"{kernel.microseconds / whole:.0%}",
            f"{kernel.calls:g}",
            kernel.label,
            _few(kernel.nodes),
        ]
        for kernel in kernels[:limit]
    ]
    if rest := kernels[len(rows) :]:
        time = sum(boundary.microseconds for boundary in rest)
        rows.append([f"{time:,.0f}", f"{time / whole:.0%}", "", f"{len(rest)} more", ""])
    print()
    print_table([f"{'measured' if explanation.profile else 'estimated'} us", "share", "calls", "kernel", "of"], rows)


def _show_boundaries(explanation: Explanation, limit: int | None) -> None:
    shown = explanation.boundaries[:limit]
    print(
        "\nboundaries between dispatches, the most memory traffic first:"
        if shown
        else "\nno boundary is left between dispatches"
    )
    for boundary in shown:
        lines = [
            f"from {_few(boundary.producer_nodes)} to {_few(boundary.consumer_nodes)}",
            f"{boundary.outcome} [{boundary.code}]: {boundary.reason}",
            *([f"to change it: {boundary.remedy}"] if boundary.remedy else []),
        ]
        print(
            f"{size(boundary.bytes):>9}  x{boundary.count:<3} "
            f"{boundary.producer} -> {boundary.consumer}  {boundary.type}  "
            f"at {boundary.location}  about {boundary.microseconds:,.0f} us"
        )
        print(*(f"{'':16}{line}" for line in lines), sep="\n")
    if rest := explanation.boundaries[len(shown) :]:
        print(f"{size(sum(boundary.bytes for boundary in rest)):>9}  in {len(rest)} more kinds; --all lists them")


def _few(nodes: Sequence[str]) -> str:
    return ", ".join(nodes if len(nodes) <= _SHOWN_NODES else [nodes[0], f"{len(nodes) - 2} more", nodes[-1]])
