"""Producers, users, order and dependence. Values captured by regions count as operands throughout."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cmp_to_key

from iree_fusion_ext.ir import stand_ins, strings
from iree_fusion_ext.ir.bindings import Block, Operation, Value, mlir

# Dialects whose ops, on values, do nothing but compute their results.
PURE_DIALECTS = ("arith.", "math.", "complex.", "index.", "tensor.", "linalg.", "iree_encoding.", "affine.apply")
LOOPS = ("scf.for", "scf.while")
BRANCHES = ("scf.if", "scf.index_switch")
CONTROL_FLOW = (*LOOPS, *BRANCHES)


def producer(value: Value, *names: str) -> Operation | None:
    """The op that defines `value`, provided that it has one of `names` when any are given."""
    owner = value.owner
    if isinstance(owner, mlir.Block):
        return None
    op = owner.operation
    return op if not names or op.name in names else None


def is_made_by(value: Value, *ops: Operation) -> bool:
    """Use this to compare a producer: the bindings raise when an op is compared with None."""
    op = producer(value)
    return op is not None and op in ops


def result_number(value: Value) -> int:
    return mlir.OpResult(value).result_number


def users(*values: Value) -> list[Operation]:
    """The ops that need the contents of `values`. Asking for a size does not count."""
    owners = (use.owner.operation for value in values for use in value.uses)
    return list(dict.fromkeys(op for op in owners if op.name != "tensor.dim"))


def is_used(value: Value) -> bool:
    return any(True for _ in value.uses)


def is_export(op: Operation) -> bool:
    """Whether the op takes results of the function, each of which needs memory of its own."""
    return op.name.startswith("hal.") or op.name == stand_ins.OUTPUTS


def nested(op: Operation) -> Iterator[Operation]:
    """Every op inside `op`, parents first."""
    for region in op.regions:
        for block in region.blocks:
            for inner in block.operations:
                yield inner.operation
                yield from nested(inner.operation)


def ancestors(op: Operation) -> Iterator[Operation]:
    while (op := op.parent) is not None:
        yield op


def module_of(op: Operation) -> Operation:
    return next(outer for outer in ancestors(op) if outer.name == "builtin.module")


def ancestor_in(block: Block, op: Operation) -> Operation | None:
    """`op`, or the op around it, that sits directly in `block`."""
    while op.parent is not None:
        if op.block == block:
            return op
        op = op.parent
    return None


def defining_block(value: Value) -> Block:
    op = producer(value)
    return value.owner if op is None else op.block


def defined_inside(value: Value, op: Operation) -> bool:
    owner = defining_block(value).owner.operation
    return owner == op or op in ancestors(owner)


def needs(op: Operation) -> list[Value]:
    """The operands of `op` and the values that its regions capture."""
    inner = (value for child in nested(op) for value in child.operands if not defined_inside(value, op))
    return list(dict.fromkeys([*op.operands, *inner]))


def is_pure(op: Operation) -> bool:
    """Whether `op` may be moved, repeated or dropped."""
    if op.name in ("flow.tensor.constant", stand_ins.OF_LAYER):
        return True
    if op.name == "util.global.load":
        return "is_mutable" not in strings.look_up(module_of(op), op.attributes["global"]).attributes
    return all(
        inner.name.startswith(PURE_DIALECTS) and not any(isinstance(v.type, mlir.MemRefType) for v in inner.operands)
        for inner in (op, *nested(op))
    )


def in_order(ops: Iterable[Operation]) -> list[Operation]:
    """Ops of one block, first to last."""
    return sorted(ops, key=cmp_to_key(_compare_places))


def _compare_places(a: Operation, b: Operation) -> int:
    return -1 if a.is_before_in_block(b) else 1


def available_before(value: Value, op: Operation) -> bool:
    """Whether an op placed just before `op` may use `value`."""
    block = defining_block(value)
    place = ancestor_in(block, op)
    if place is None:
        # Another block of an enclosing region. Dominance between blocks is left to the verifier.
        return any(outer.parent is not None and outer.block.region == block.region for outer in (op, *ancestors(op)))
    source = producer(value)
    return source is None or (source != place and source.is_before_in_block(place))


def defined_after(values: Iterable[Value], op: Operation) -> list[Operation]:
    """The ops, from `op` on in its block, that `values` depend on, in order."""
    return in_order(late_definitions(values, op))


def late_definitions(values: Iterable[Value], op: Operation) -> Iterator[Operation]:
    """The same, nearest to `values` first, for a search that may stop early."""
    found: set[Operation] = set()
    pending = deque(values)
    while pending:
        source = producer(pending.popleft())
        if (
            source is not None
            and source not in found
            and source.block == op.block
            and not source.is_before_in_block(op)
        ):
            found.add(source)
            yield source
            pending += needs(source)


def can_hoist(values: Iterable[Value], above: Operation, without: Sequence[Operation] = ()) -> bool:
    """Whether the definitions of `values` can move up to just before `above`, needing none of `without`."""
    return all(op != above and op not in without and is_pure(op) for op in late_definitions(values, above))


def replace(op: Operation, value: Value) -> None:
    """Outside the rules, which must leave that to their driver."""
    op.result.replace_all_uses_with(value)
    op.erase()


def clone(op: Operation, mapping: dict[Value, Value]) -> Operation:
    """A copy of `op` at the insertion point that uses `mapping`'s values, to which its results are then added."""
    copy = op.clone().operation
    remap(copy, lambda value: mapping.get(value, value))
    mapping.update(zip(op.results, copy.results, strict=True))
    return copy


def remap(op: Operation, replacement: Callable[[Value], Value]) -> None:
    for inner in (op, *nested(op)):
        for position, value in enumerate(inner.operands):
            inner.operands[position] = replacement(value)
