"""IREE fails on four-bit constants in rows that end within a vector, and on those that it folds."""

from __future__ import annotations

from iree_fusion_ext.engine.legalization import Changes, legalization
from iree_fusion_ext.ir import build, build_linalg, constants, graph
from iree_fusion_ext.ir.bindings import Module, Operation, Value, mlir
from iree_fusion_ext.ir.module import all_ops
from iree_fusion_ext.ir.scalars import Apply, Read, Scalar
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.ir.tensors import is_tensor
from iree_fusion_ext.kernel.nibbles import is_nibble

_LANES = 16


@legalization
def widen_constant_nibbles(module: Module) -> Changes:
    """It gets those as bytes. The weights of its own products otherwise stay narrow."""
    for op in all_ops(module):
        if not any(is_tensor(operand) and is_nibble(operand.type.element_type) for operand in op.operands):
            continue
        if (view := Structured.match(op)) is None or not (reads := list(filter(_is_literal_nibble, view.nest.reads))):
            continue
        is_ragged = any(read.source.type.shape[-1] % _LANES for read in reads if read.index)
        if not is_ragged and not any(map(_is_needed_ahead_of_time, op.results)):
            continue
        yield op, "it reads its four-bit constants from bytes"
        with op.context, op.location, mlir.InsertionPoint(op):
            results = build_linalg.generic(view.nest.with_reads({read: _from_bytes(read) for read in reads}))
            for old, new in zip(op.results, results, strict=True):
                old.replace_all_uses_with(build.cast(new, old.type))
        op.erase()


def _is_needed_ahead_of_time(value: Value) -> bool:
    """Whether one of our kernels or a constant product takes it, so that IREE computes all of it while compiling."""

    def needs_it(user: Operation) -> bool:
        if user.name == "flow.dispatch" or not user.results:
            return True
        view = Structured.match(user)
        if view is not None and not view.nest.is_elementwise:
            return constants.is_constant(view.result)
        return user.name.startswith("hal.") or any(map(_is_needed_ahead_of_time, user.results))

    return constants.is_constant(value) and any(map(needs_it, graph.users(value)))


def _is_literal_nibble(read: Read) -> bool:
    return is_nibble(read.type) and constants.is_literal(read.source)


def _from_bytes(read: Read) -> Scalar:
    array = constants.array_of(read.source, nibbles=True)
    assert array is not None
    bytes_ = build.from_array(array, mlir.IntegerType.get_signless(8))
    return Apply("arith.trunci", (Read(bytes_, read.index),), read.type)
