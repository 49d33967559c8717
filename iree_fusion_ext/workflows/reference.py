"""Stock IREE's module for a model, ready to call."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from iree_fusion_ext.compiler import pipeline
from iree_fusion_ext.compiler.options import Options
from iree_fusion_ext.compiler.source import Source
from iree_fusion_ext.runtime.function import Function
from iree_fusion_ext.runtime.invocation import Invocation


def stock_function(source: Source, options: Options, invocation: Invocation, scratch: Path) -> Function:
    """No rule runs and no flag is chosen; the module only gains the declarations that seeded inputs need."""
    pipeline.compile_declared(source, scratch / "reference.vmfb", replace(options, max_rewrites=None))
    return invocation.load(scratch / "reference.vmfb")
