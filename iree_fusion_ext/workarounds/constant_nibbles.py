"""IREE 3.14 fails on four-bit constants that it is to compute from ahead of time, so it gets them as bytes."""

from __future__ import annotations

from iree_fusion_ext.engine.legalization import Changes, legalization
from iree_fusion_ext.ir import build, build_linalg, constants, graph
from iree_fusion_ext.ir.bindings import Module, Operation, mlir
from iree_fusion_ext.ir.module import ops_named
from iree_fusion_ext.ir.scalars import Apply, Read, Scalar
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.kernel.nibbles import is_nibble


@legalization
def widen_constant_nibbles(module: Module) -> Changes:
    """Only ahead of our kernels, which read the wide result. IREE's own products keep their weights narrow."""
    for op in _ahead_of_kernels(module):
        if (view := Structured.match(op)) is None or not (reads := list(filter(_is_literal_nibble, view.nest.reads))):
            continue
        yield op, "it reads its four-bit constants from bytes"
        with op.context, op.location, mlir.InsertionPoint(op):
            results = build_linalg.generic(view.nest.with_reads({read: _from_bytes(read) for read in reads}))
            for old, new in zip(op.results, results, strict=True):
                old.replace_all_uses_with(build.cast(new, old.type))
        op.erase()


def _ahead_of_kernels(module: Module) -> list[Operation]:
    inputs = {each: None for dispatch in ops_named(module, "flow.dispatch") for each in dispatch.operands}
    found: dict[Operation, None] = {}
    pending = list(filter(constants.is_constant, inputs))
    while pending:
        if (op := graph.producer(pending.pop())) is not None and op not in found:
            found[op] = None
            pending += op.operands
    return list(found)


def _is_literal_nibble(read: Read) -> bool:
    return is_nibble(read.type) and constants.is_literal(read.source)


def _from_bytes(read: Read) -> Scalar:
    array = constants.array_of(read.source, nibbles=True)
    assert array is not None
    bytes_ = build.from_array(array, mlir.IntegerType.get_signless(8))
    return Apply("arith.trunci", (Read(bytes_, read.index),), read.type)
