"""`verify` and `tune`."""

from __future__ import annotations

import sys
from argparse import Namespace
from pathlib import Path

from iree_fusion_ext.cli import files
from iree_fusion_ext.cli.compiling import job
from iree_fusion_ext.cli.running import invocation_of, run_command
from iree_fusion_ext.cli.tables import print_table
from iree_fusion_ext.errors import UsageError
from iree_fusion_ext.runtime.loaded import is_module
from iree_fusion_ext.workflows.tune import tune
from iree_fusion_ext.workflows.verify import verify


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
        for difference in found:
            print(f"{'matches' if difference.ok else 'MISMATCH against'} {name}, {difference}")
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
        [[trial.change, f"{trial.speedup:.2f}x" if trial.speedup else "", trial.outcome] for trial in tuning.trials],
    )
    print(
        f"\nwrote {output}: "
        + (f"{tuning.speedup:.2f}x faster than the default" if tuning.speedup > 1 else "nothing beat the default")
    )
