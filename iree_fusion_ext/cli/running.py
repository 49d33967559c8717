"""`run`."""

from __future__ import annotations

import sys
from argparse import Namespace
from pathlib import Path

import numpy as np

from iree_fusion_ext.cli import files
from iree_fusion_ext.errors import UsageError
from iree_fusion_ext.runtime import devices
from iree_fusion_ext.runtime.compare import differences
from iree_fusion_ext.runtime.invocation import Invocation
from iree_fusion_ext.runtime.program import is_module
from iree_fusion_ext.runtime.values import format_value


def invocation_of(arguments: Namespace) -> Invocation:
    devices.use_threads(arguments.threads)
    return Invocation(
        arguments.function,
        arguments.input,
        arguments.expected_output,
        arguments.device,
        arguments.parameters,
        arguments.seed,
        arguments.dims,
    )


def run_command(arguments: Namespace) -> int:
    invocation = invocation_of(arguments)
    with files.scratch() as folder:
        module = files.model_file(arguments.model, folder)
        if not is_module(module):
            from iree_fusion_ext.cli.compiling import job

            with job(arguments, folder, module) as work:
                module = work.compile()
        elif arguments.flags:
            raise UsageError(f"{arguments.model} is already compiled, so {arguments.flags[0]} does not apply")
        function = invocation.load(module, arguments.model)
    results = function(*invocation.inputs_for(function))
    _show_or_save(results, arguments.output)
    if not arguments.expected_output:
        return 0
    mismatches = [each for each in differences(results, invocation.expected_for(function)) if not each.ok]
    for mismatch in mismatches:
        print(f"mismatch in {mismatch}", file=sys.stderr)
    return 1 if mismatches else 0


def _show_or_save(results: list[np.ndarray], outputs: list[str]) -> None:
    """As in iree-run-module: `@` writes a file, `+` appends to one, `-` prints and an empty value drops."""
    if outputs and len(outputs) != len(results):
        raise UsageError(f"there are {len(results)} results, but {len(outputs)} --output flags")
    for number, (result, output) in enumerate(zip(results, outputs or ["-"] * len(results), strict=True)):
        if output == "-":
            print(f"result[{number}]: {format_value(result)}")
        elif output:
            path = Path(output[1:] if output[0] in "@+" else output)
            with path.open("ab" if output[0] == "+" else "wb") as file:
                np.save(file, result) if path.suffix == ".npy" else result.tofile(file)
