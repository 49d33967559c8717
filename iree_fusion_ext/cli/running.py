"""`run`."""

from __future__ import annotations

import io
import os
import re
import sys
from argparse import Namespace
from pathlib import Path

import numpy as np

from iree_fusion_ext.cli import files
from iree_fusion_ext.errors import FusionError, UsageError
from iree_fusion_ext.outputs import Output, write_all
from iree_fusion_ext.runtime import devices
from iree_fusion_ext.runtime.compare import mismatches
from iree_fusion_ext.runtime.invocation import Invocation
from iree_fusion_ext.runtime.loaded import is_module
from iree_fusion_ext.runtime.names import in_order, split_named, unknown
from iree_fusion_ext.runtime.values import format_value, is_npy

_NAME = re.compile(r"^([^@+=][^=]*)=(?=[@+]|-$)")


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
    _check_outputs(arguments)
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
    expected = invocation.expected_for(function)
    results = function(*invocation.inputs_for(function))
    _show_or_save(results, _by_position(arguments.output, function.output_names))
    wrong = mismatches(results, expected, function.is_rounded)
    for mismatch in wrong:
        print(f"mismatch in {mismatch}", file=sys.stderr)
    return 1 if wrong else 0


def _by_position(outputs: list[str], names: list[str]) -> list[str]:
    """Once an output is given by name, the results that have none are dropped."""
    first, by_name = split_named(outputs, names)
    for found in filter(None, map(_NAME.match, first)):
        raise UsageError(unknown(found[1], "result", names))
    return in_order(names, first, dict.fromkeys(names[len(first) :], "") | by_name, "result") if by_name else first


def _file_of(output: str) -> Path:
    return Path(output[1:] if output[0] in "@+" else output)


def _check_outputs(arguments: Namespace) -> None:
    saved = [how for output in arguments.output if (how := _NAME.sub("", output)) not in ("", "-")]
    files.check_outputs(arguments, *(_file_of(how) for how in saved if how[0] != "+"), updates=["an input"])
    for number, output in enumerate(saved):
        path = _file_of(output)
        if path.exists() and not os.access(path, os.W_OK):
            raise FusionError(f"cannot write {path}: it is read-only")
        if output[0] == "+":
            # Appending loses nothing of an input, but a later `@` would lose what was appended.
            later = [_file_of(later) for later in saved[number:] if later[0] != "+"]
            files.check_outputs(arguments, path, *later, updates=["an input", "an expected output"])


def _show_or_save(results: list[np.ndarray], outputs: list[str]) -> None:
    """As in iree-run-module: `@` writes a file, `+` appends to one, `-` prints and an empty value drops."""
    if outputs and len(outputs) != len(results):
        raise UsageError(f"there are {len(results)} results, but {len(outputs)} --output flags")
    write_all(
        [_output(number, results[number], how) for number, how in enumerate(outputs or "-" * len(results)) if how]
    )


def _output(number: int, result: np.ndarray, how: str) -> Output:
    if how == "-":
        return Output(None, f"result[{number}]: {format_value(result)}\n".encode())
    path, contents = _file_of(how), io.BytesIO()  # Given a real file, NumPy can miss a full disk.
    if is_npy(path.name):
        # NumPy cannot read back its own header for some types that it does not know.
        np.save(contents, result if result.dtype.isbuiltin == 1 else result.view(f"V{result.itemsize}"))
    else:
        contents.write(result.tobytes())
    return Output(path, contents.getvalue(), append=how[0] == "+")
