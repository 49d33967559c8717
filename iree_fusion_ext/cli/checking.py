"""`verify`, `explain` and `tune`."""

from __future__ import annotations

import sys
from argparse import Namespace
from pathlib import Path

from iree_fusion_ext.cli import files
from iree_fusion_ext.cli.compiling import job
from iree_fusion_ext.cli.running import invocation_of, run_command
from iree_fusion_ext.cli.tables import print_table, size
from iree_fusion_ext.errors import UsageError
from iree_fusion_ext.runtime.program import is_module
from iree_fusion_ext.workflows.explain import explain, kernels_of
from iree_fusion_ext.workflows.tune import tune
from iree_fusion_ext.workflows.verify import verify

_SHOWN_BOUNDARIES = 12


def verify_command(arguments: Namespace) -> int:
    if Path(arguments.model).is_file() and is_module(Path(arguments.model)):
        if not arguments.expected_output:
            raise UsageError(
                "a compiled module has no stock twin to compare with; give --expected_output, or the model"
            )
        return run_command(Namespace(**vars(arguments), output=[]))
    files.check_outputs(arguments, arguments.reproducer)
    invocation = invocation_of(arguments)
    with files.scratch() as folder, job(arguments, folder) as work:
        outcome = verify(work.source, work.options, invocation, folder, arguments.tolerance)
        work.save(outcome.report)
    references = {
        "stock IREE": outcome.against_stock,
        "ONNX Runtime": outcome.against_onnx_runtime,
        "the expected output": outcome.against_expected,
    }
    for name, found in references.items():
        for each in found:
            print(f"{'matches' if each.ok else 'MISMATCH against'} {name}, {each}")
    for note in outcome.notes:
        print(f"note: {note}")
    if outcome.fault is not None:
        print(f"fault: {outcome.fault.explanation}")
    if outcome.fault and outcome.fault.reproducer and outcome.fault.rewrite:
        path = arguments.reproducer or files.beside(arguments.model, ".reproducer.mlir")
        files.deliver_text(
            f"// Shows the fault under: verify --rules={outcome.fault.rewrite.rule}\n{outcome.fault.reproducer}", path
        )
        print(f"reproducer: {path}")
    return 0 if outcome.ok else 1


def explain_command(arguments: Namespace) -> None:
    html = files.beside(arguments.model, ".html") if arguments.html == "" else arguments.html
    files.check_outputs(arguments, html)
    if arguments.kernels:
        with files.scratch() as folder, job(arguments, folder) as work:
            report, kernels = kernels_of(work.source, work.options, folder)
            work.save(report)
        return print("\n\n".join(kernels) or "there are no kernels: IREE schedules every op")
    with files.scratch() as folder, job(arguments, folder) as work:
        explanation = explain(work.source, work.options, folder)
        work.save(explanation.report)
        if html is not None:
            from iree_fusion_ext.workflows.page import page

            work.options.progress("laying out the graphs")
            files.deliver_text(page(explanation), html)
    if html == "-":
        return
    print(f"{explanation.model}: ops {len(explanation.before.nodes)}, dispatches {len(explanation.after.nodes)}\n")
    done: dict[str, list[str]] = {}
    for (rule, code), count in explanation.report.rewrites_by_kind.items():
        done.setdefault(rule, []).append(f"{code} x{count}")
    print_table(["rule", "rewrites"], [[rule, ", ".join(kinds)] for rule, kinds in done.items()])
    shown = explanation.boundaries if arguments.all else explanation.boundaries[:_SHOWN_BOUNDARIES]
    print(
        "\nboundaries between dispatches, the most memory traffic first:"
        if shown
        else "\nno boundary is left between dispatches"
    )
    for each in shown:
        print(
            f"{size(each.bytes):>9}  x{each.count:<3} {each.producer} -> "
            f"{each.consumer}  {each.type}  at {each.location}"
        )
        print(f"{'':16}{each.outcome} [{each.code}]: {each.reason}")
    if rest := explanation.boundaries[len(shown) :]:
        print(f"{size(sum(each.bytes for each in rest)):>9}  in {len(rest)} more kinds; --all lists them")


def tune_command(arguments: Namespace) -> None:
    output = arguments.output or files.beside(arguments.model, ".tuned.mlir")
    files.check_outputs(arguments, output, updates=["the script"])
    invocation = invocation_of(arguments)
    with files.scratch() as folder, job(arguments, folder) as work:
        tuning = tune(
            work.source,
            work.options,
            invocation,
            arguments.budget,
            folder,
            lambda best: None if output == "-" else files.deliver_text(best.script, output),
        )
    if output == "-":
        sys.stdout.write(tuning.script)
        return
    print_table(
        ["change", "speed-up", "outcome"],
        [[each.change, f"{each.speedup:.2f}x" if each.speedup else "", each.outcome] for each in tuning.trials],
    )
    print(
        f"\nwrote {output}: "
        + (f"{tuning.speedup:.2f}x faster than the default" if tuning.speedup > 1 else "nothing beat the default")
    )
