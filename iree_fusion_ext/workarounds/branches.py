"""IREE's VM can overwrite one argument of a branch with another, if they differ in width.

A 64-bit number takes two 32-bit registers. The compiler orders the moves of a branch without seeing that such a pair
overlaps a single register. So all the numbers that a block takes are made 64 bits wide, in the VM dialect.
"""

from __future__ import annotations

from collections import defaultdict

from iree_fusion_ext.engine.legalization import Changes, legalization
from iree_fusion_ext.ir import build
from iree_fusion_ext.ir.bindings import Block, Module, Operation, Value, mlir

_BRANCHES = ("vm.br", "vm.cond_br", "vm.br_table")
_WIDENING = {"i32": [("vm.ext.i32.i64.u", "i64")], "f32": [("vm.bitcast.f32.i32", "i32"), ("vm.ext.i32.i64.u", "i64")]}
_NARROWING = {"i32": [("vm.trunc.i64.i32", "i32")], "f32": [("vm.trunc.i64.i32", "i32"), ("vm.bitcast.i32.f32", "f32")]}


@legalization
def widen_branch_arguments(module: Module) -> Changes:
    for function in (op for inner in module.body for op in inner.regions[0].blocks[0] if len(op.regions)):
        edges = defaultdict[Block, list[tuple[Operation, int]]](list)
        for block in function.regions[0].blocks:
            if (branch := block.operations[-1].operation).name in _BRANCHES:
                # After a condition or an index, the operands are those of each successor in turn.
                first = int(branch.name != "vm.br")
                for successor in branch.successors:
                    edges[successor].append((branch, first))
                    first += len(successor.arguments)
        for block, incoming in edges.items():
            types = {str(argument.type) for argument in block.arguments}
            if types & _WIDENING.keys() and types & {"i64", "f64"}:
                yield incoming[0][0], "the numbers that it passes are all 64 bits wide"
                _widen(block, incoming)


def _widen(block: Block, incoming: list[tuple[Operation, int]]) -> None:
    for number, argument in enumerate(block.arguments):
        if (narrow := str(argument.type)) not in _WIDENING:
            continue
        for branch, first in incoming:
            with branch.location, mlir.InsertionPoint(branch):
                branch.operands[first + number] = _converted(branch.operands[first + number], _WIDENING[narrow])
        uses = [(use.owner.operation, use.operand_number) for use in argument.uses]
        argument.set_type(mlir.IntegerType.get_signless(64))
        with block.operations[0].location, mlir.InsertionPoint.at_block_begin(block):
            restored = _converted(argument, _NARROWING[narrow])
        for user, position in uses:
            user.operands[position] = restored


def _converted(value: Value, steps: list[tuple[str, str]]) -> Value:
    for name, result in steps:
        value = build.create(name, [value], [mlir.Type.parse(result)]).result
    return value
