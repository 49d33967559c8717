"""`opt`: the graph stage alone, with the flags of `mlir-opt`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from iree_fusion_ext.compiler import flags, pipeline
from iree_fusion_ext.compiler.iree import iree_compile
from iree_fusion_ext.compiler.options import Options
from iree_fusion_ext.compiler.report import Report
from iree_fusion_ext.compiler.source import Source
from iree_fusion_ext.engine.rule import rule_named
from iree_fusion_ext.engine.steps import Step
from iree_fusion_ext.errors import UsageError
from iree_fusion_ext.ir import module as modules
from iree_fusion_ext.ir.bindings import Module

# Each with its keyword in the bindings.
_PRINTING_SWITCHES = {
    "mlir-print-debuginfo": "enable_debug_info",
    "mlir-pretty-debuginfo": "pretty_debug_info",
    "mlir-print-op-generic": "print_generic_op_form",
    "mlir-print-local-scope": "use_local_scope",
    "mlir-print-assume-verified": "assume_verified",
    "mlir-print-skip-regions": "skip_regions",
    "mlir-use-nameloc-as-prefix": "use_name_loc_as_prefix",
}
_PRINTING_LIMITS = {
    "mlir-elide-elementsattrs-if-larger": "large_elements_limit",
    "mlir-elide-resource-strings-if-larger": "large_resource_limit",
}
_BYTECODE = ("emit-bytecode", "emit-mlir-bytecode")
_AFTER_ALL, _AFTER, _ON_CHANGE = "mlir-print-ir-after-all", "mlir-print-ir-after", "mlir-print-ir-after-change"


def optimize_file(source: Source, output: Path, options: Options) -> Report:
    given, printing = options.flags, _printing(options.flags)
    options = replace(options, flags=_for_iree(given, output.parent))
    module = pipeline.load_linalg(source, options, output.parent)
    report = pipeline.optimize_module(module, options, _dumper(module, given, printing))
    modules.write(module, output, bytecode=flags.is_on(given, *_BYTECODE), **printing)
    return report


def _printing(given: Sequence[str]) -> dict[str, Any]:
    printing: dict[str, Any] = {keyword: flags.is_on(given, name) for name, keyword in _PRINTING_SWITCHES.items()}
    for name, keyword in _PRINTING_LIMITS.items():
        for value in flags.values_of(name, given):
            if not value.isdecimal():
                raise UsageError(f"--{name} takes a whole number, not '{value}'")
            printing[keyword] = min(int(value), sys.maxsize)
    return printing


def _for_iree(given: Sequence[str], folder: Path) -> list[str]:
    """The other flags. IREE is asked about them, since a model in linalg never reaches it."""
    switches = (*_PRINTING_SWITCHES, *_BYTECODE, _AFTER_ALL, _ON_CHANGE)
    rest = [flag for flag in flags.without(given, *_PRINTING_LIMITS, _AFTER) if not flags.has([flag], *switches)]
    if unsupported := [flag for flag in rest if flags.name_of(flag).startswith("mlir-print-")]:
        raise UsageError(f"opt does not take {unsupported[0]}")
    if rest:
        (folder / "empty.mlir").write_text("module {}")
        checked = [*flags.without(rest, "compile-to", "compile-from"), "--compile-to=input"]
        iree_compile(Source(folder / "empty.mlir"), folder / "empty.out", checked)
    return rest


def _dumper(module: Module, given: Sequence[str], printing: dict[str, Any]) -> Callable[[Step], None] | None:
    picked = {rule_named(name).name for names in flags.values_of(_AFTER, given) for name in names.split(",")}
    if not picked and not flags.is_on(given, _AFTER_ALL):
        return None
    last = module.operation.get_asm(**printing)

    def dump(step: Step) -> None:
        nonlocal last
        before, last = last, module.operation.get_asm(**printing)
        is_wanted = flags.is_on(given, _AFTER_ALL) or not picked.isdisjoint(step.rules)
        if is_wanted and not (before == last and flags.is_on(given, _ON_CHANGE)):
            print(f"// -----// IR Dump After {step} //----- //\n{last}", file=sys.stderr)

    return dump
