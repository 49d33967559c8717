"""Reads a structured op into a nest, and keeps that for as long as the op stays as it is."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from iree_fusion_ext.ir import memo, scalars
from iree_fusion_ext.ir.bindings import Attribute, Operation, Type, Value, linalg
from iree_fusion_ext.ir.expr import Dynamic, Expr, Index, Loop, loops_in, substitute, variables
from iree_fusion_ext.ir.graph import PURE_DIALECTS
from iree_fusion_ext.ir.maps import NotLinearError, read_map
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.scalars import Accumulator, Apply, Constant, Position, Read, Scalar
from iree_fusion_ext.ir.tensors import DYNAMIC, are_plain, is_tensor, size_of

# A rewrite would drop these, and with them a choice that the user made.
_TUNING_ATTRIBUTES = ("lowering_config", "compilation_info")


class OpaqueError(Exception):
    """The op is structured, but cannot be expressed as a nest."""


@memo.of_unchanged_ir
def read_nest(op: Operation) -> Nest:
    """Raises OpaqueError, with the reason as a sentence, for an op that no rule may look into."""
    operands = list(op.operands)
    types = tuple([operand.type for operand in operands])
    if not op.results or not are_plain(types):
        raise OpaqueError("it works on buffers, encoded tensors or tensors without elements")
    nests, key = _nests(), _fingerprint(op, operands, types)
    if (nest := nests.get(key)) is None:
        nest = nests[key] = _read_nest(op, operands)
    return nest


@memo.of_context
def _nests() -> dict[Hashable, Nest]:
    """They outlast rewrites, and with them all that has been found out about them."""
    return {}


def _fingerprint(op: Operation, operands: list[Value], types: tuple[Type, ...]) -> Hashable:
    """All that a nest is made of. MLIR does not tell us what it changes, and a new op may take an old one's address.

    An op's hash covers its attributes, the types of its results and the addresses of its operands.
    """
    block = op.regions[0].blocks[0]
    body = [inner.operation for inner in block.operations]
    local = {*block.arguments, *[result for inner in body for result in inner.results]}
    outer = [value for inner in body for value in inner.operands if value not in local]
    indexing = _indexing(_maps_of(op), types)
    sizes = [size_of(operands[number], axis) for number, axis in indexing.dynamic.values()]
    held = [op.results[0], *operands, *outer, *[size.value for size in variables(*sizes) if isinstance(size, Dynamic)]]
    numbers = map(scalars.from_outside, [*outer, *[operands[number] for number in indexing.unindexed]])
    # With its number, a result's address tells that of its op.
    places = [getattr(value, "result_number", None) for value in held]
    return hash(op), *map(hash, body), id(indexing), *sizes, *held, *numbers, *places


def _read_nest(op: Operation, operands: list[Value]) -> Nest:
    if any(name in op.attributes for name in _TUNING_ATTRIBUTES):
        raise OpaqueError("it carries the user's own tuning")
    input_count = len(operands) - len(op.results)
    loops, indices = read_indexing(op)

    reduces = any(loop.reduction for loop in loops)
    arguments: list[Scalar] = [
        Read(operand, index) if is_tensor(operand) else scalars.from_outside(operand)
        for operand, index in zip(operands, indices, strict=True)
    ]
    if reduces:
        arguments[input_count:] = [Accumulator(n, init.type) for n, init in enumerate(arguments[input_count:])]
    outputs = tuple(
        Output(value, index, init if reduces else None)
        for value, index, init in zip(
            _read_body(op, arguments, loops), indices[input_count:], operands[input_count:], strict=True
        )
    )
    for output, result in zip(outputs, op.results, strict=True):
        _check_writes_each_element_once(output, result, loops)
    return Nest(loops, outputs)


def read_indexing(op: Operation) -> tuple[tuple[Loop, ...], list[Index]]:
    """The loops, and the index of each operand. It also takes the ops of other dialects that have indexing maps."""
    operands = list(op.operands)
    if not op.results:
        raise OpaqueError("it works on buffers")
    unsized, indices, static, dynamic, _ = _indexing(_maps_of(op), tuple([operand.type for operand in operands]))
    sizes = static | {loop: size_of(operands[number], axis) for loop, (number, axis) in dynamic.items()}
    if op.name == "linalg.generic":
        reduces = reducing_in(op.attributes["iterator_types"])
    else:
        written = loops_in(*indices[-len(op.results)])
        reduces = [loop not in written for loop in unsized]
    sized = {loop: Loop(sizes.get(loop, 1), reduction) for loop, reduction in zip(unsized, reduces, strict=True)}
    return tuple(sized.values()), [tuple([substitute(expr, sized) for expr in index]) for index in indices]


def _maps_of(op: Operation) -> Attribute:
    return (op.name != "linalg.generic" and linalg.get_indexing_maps(op)) or op.attributes["indexing_maps"]


class _Indexing(NamedTuple):
    loops: list[Loop]
    indices: list[Index]
    static: dict[Loop, Expr]
    dynamic: dict[Loop, tuple[int, int]]
    """For each loop whose size no type tells, the first operand and axis that have it."""
    unindexed: list[int]
    """The operands that may be scalars."""


@memo.of_context
def _indexing(attribute: Attribute, types: tuple[Type, ...]) -> _Indexing:
    maps = [item.value for item in attribute]
    if len(maps) != len(types) or any(indexing.n_symbols for indexing in maps):
        raise OpaqueError("it works on buffers, or its indexing maps do not describe its operands")
    loops = [Loop(0) for _ in range(maps[0].n_dims)]
    try:
        indices = [read_map(indexing, loops) for indexing in maps]
    except NotLinearError:
        raise OpaqueError("an indexing map is not linear") from None
    axes = [
        (loop, size, (number, axis))
        for number, (kind, index) in enumerate(zip(types, indices, strict=True))
        for axis, (loop, size) in enumerate(zip(index, kind.shape if index else (), strict=True))
        if isinstance(loop, Loop)
    ]
    static = {loop: size for loop, size, _ in axes if size != DYNAMIC}
    dynamic = {loop: at for loop, _, at in reversed(axes) if loop not in static}
    return _Indexing(loops, indices, static, dynamic, [number for number, index in enumerate(indices) if not index])


@memo.of_context
def reducing_in(iterator_types: Attribute) -> list[bool]:
    return ["reduction" in str(kind) for kind in iterator_types]


def _read_body(op: Operation, arguments: list[Scalar], loops: tuple[Loop, ...]) -> list[Scalar]:
    block = op.regions[0].blocks[0]
    known: dict[Value, Scalar] = dict(zip(block.arguments, arguments, strict=True))

    def operands_of(inner: Operation) -> tuple[Scalar, ...]:
        return tuple(known.get(value) or scalars.from_outside(value) for value in inner.operands)

    *body, terminator = (inner.operation for inner in block.operations)
    for inner in body:
        name = inner.name
        if len(inner.results) != 1 or len(inner.regions) or not name.startswith(PURE_DIALECTS):
            raise OpaqueError(f"its body holds {name}")
        result = inner.result
        if name == "linalg.index":
            known[result] = Position(loops[inner.attributes["dim"].value])
        elif name == "arith.constant" and isinstance(constant := scalars.from_outside(result), Constant):
            known[result] = constant
        else:
            known[result] = Apply(name, operands_of(inner), result.type, scalars.attributes_of(inner))
    return list(operands_of(terminator))


def _check_writes_each_element_once(output: Output, result: Value, loops: tuple[Loop, ...]) -> None:
    written = [expr for expr in output.index if isinstance(expr, Loop)]
    if (
        len(set(written)) != len(written)
        or any(loop.reduction and loop.size != 1 for loop in written)
        or any(not loop.reduction and loop.size != 1 and loop not in written for loop in loops)
        or any(
            not isinstance(e, Loop) and (e != 0 or size != 1)
            for e, size in zip(output.index, result.type.shape, strict=True)
        )
    ):
        raise OpaqueError("it does not write each element of its result exactly once")
