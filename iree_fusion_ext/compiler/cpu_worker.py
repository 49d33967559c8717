"""`iree-compile` for a CPU module, as a program of our own that can pause in the HAL dialect without writing a file.

A file would spell the weights in hexadecimal, which takes longer than the rest of a large model's compilation.
It is run as `python -m`, with the module, the output, any of the steps below, and IREE's flags.
"""

from __future__ import annotations

import json
import os
import sys
from ctypes import c_void_p
from dataclasses import asdict
from pathlib import Path
from typing import Any

from iree_fusion_ext.compiler import flags, libraries
from iree_fusion_ext.ir.bindings import Operation, compiler_api, mlir

KEEP_WORKSPACES = "keep-workspaces"
WIDEN_BRANCHES = "widen-branches"
LINK_IN_PARTS = "link-in-parts"
VERIFY_ONCE = "verify-once"
"""Verifying our kernels after each pass takes a third of IREE's time. The module is then only verified at the pause."""
STEPS = KEEP_WORKSPACES, WIDEN_BRANCHES, LINK_IN_PARTS, VERIFY_ONCE


def decisions_of(output: Path) -> Path:
    return output.with_name("decisions.json")


def _work_around(step: str, module: Operation) -> list[dict[str, Any]]:
    """Gives the decisions. Importing all this takes a while, and most modules need none of it."""
    from iree_fusion_ext.engine.driver import Driver
    from iree_fusion_ext.target.costs import CPU
    from iree_fusion_ext.workarounds.branches import widen_branch_arguments
    from iree_fusion_ext.workarounds.workspaces import keep_workspaces

    driver = Driver(CPU)
    driver.legalize(module.opview, [keep_workspaces if step == KEEP_WORKSPACES else widen_branch_arguments])
    return list(map(asdict, driver.log.decisions))


def _compiled(session: Any, module: Operation, first: str, last: str, *, verifies: bool = True) -> Any:
    """Gives the invocation. The wheel's Python does not wrap these three functions of IREE's C API."""
    library, invocation = compiler_api()._dylib, session.invocation()
    library.ireeCompilerInvocationSetCompileFromPhase(c_void_p(invocation._inv_p), first.encode())
    library.ireeCompilerInvocationSetCompileToPhase(c_void_p(invocation._inv_p), last.encode())
    library.ireeCompilerInvocationSetVerifyIR(c_void_p(invocation._inv_p), verifies)
    invocation.enable_console_diagnostics()
    invocation.import_module(module)
    if not invocation.execute():
        sys.exit(1)
    return invocation


def main(source: str, output: str, *arguments: str) -> None:
    [first] = flags.values_of("compile-from", arguments)
    api = compiler_api()
    given = [flag for flag in arguments if flag.startswith("--iree-")]
    api._initializeGlobalCL("iree-compile", *given, *[libraries.WITHOUT_IREES_LINKING] * (LINK_IN_PARTS in arguments))
    session = api.Session()
    module = mlir.Module.parseFile(source, session.context).operation
    verifies = VERIFY_ONCE not in arguments
    if LINK_IN_PARTS in arguments:
        _compiled(session, module, first, "executable-targets", verifies=verifies)
        libraries.link(module)
        first = "executable-targets"
    _compiled(session, module, first, "hal", verifies=verifies)
    module.verify()
    decisions = _work_around(KEEP_WORKSPACES, module) if KEEP_WORKSPACES in arguments else []
    finished = _compiled(session, module, "hal", "end")
    decisions += _work_around(WIDEN_BRANCHES, module) if WIDEN_BRANCHES in arguments else []
    decisions_of(Path(output)).write_text(json.dumps(decisions))
    finished.output_vm_bytecode(file := api.Output.open_file(output))
    file.keep().close()
    os._exit(0)  # Freeing the module would only take time.


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (mlir.MLIRError, ValueError) as error:
        sys.exit(str(error))
