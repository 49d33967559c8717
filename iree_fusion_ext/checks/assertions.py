"""Builds the `cf.assert` with which a check fails the call."""

from iree_fusion_ext.ir import build
from iree_fusion_ext.ir.bindings import Value, mlir

OURS = "fusion.check"
"""On an assertion whose message already names the input."""


def fail_unless(condition: Value, message: str) -> None:
    build.create("cf.assert", [condition], [], msg=mlir.StringAttr.get(message), **{OURS: mlir.UnitAttr.get()})
