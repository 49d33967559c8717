"""Keeps computed positions inside their tables, and fails the call if one was not.

A dispatch cannot fail, so it clamps the position. A small reduction beside it finds the bad ones, and the host reads
that once, at the end. Positions that are linear in the loops need neither: `check_sizes` checks their ends.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial, reduce

from iree_fusion_ext.analysis.look_ups import Indexed, has_look_up
from iree_fusion_ext.analysis.origins import Origin, Origins
from iree_fusion_ext.checks.assertions import fail_unless
from iree_fusion_ext.engine.legalization import Changes, legalization
from iree_fusion_ext.ir import build, build_linalg, graph, scalars
from iree_fusion_ext.ir.bindings import Block, Module, Operation, Value, mlir
from iree_fusion_ext.ir.expr import Dynamic, Expr, Loop, loops_in, variables
from iree_fusion_ext.ir.module import describe, functions_of
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.scalars import Accumulator, Apply, Outer, Position, Read, Scalar, apply, compare
from iree_fusion_ext.ir.structured import Structured
from iree_fusion_ext.ir.tensors import is_size, linear_position, shape_of


@legalization
def guard_look_ups(module: Module) -> Changes:
    for function in functions_of(module):
        origins, replaced = Origins(function), list[Operation]()
        for block in function.regions[0].blocks:
            for op in _Guard(origins, replaced).run(block):
                yield op, "its positions are kept inside the table"
        # Not before, since `origins` knows their results.
        for op in replaced:
            op.erase()


@dataclass
class _Guard:
    origins: Origins
    replaced: list[Operation]
    messages: list[str] = field(default_factory=list)
    worst: Value | None = None
    """Holds the number of the last message that applies, or 0."""

    def run(self, block: Block) -> list[Operation]:
        """Gives the ops that it guarded."""
        ops, guarded = [op.operation for op in block.operations], []
        for op in ops:
            with op.location, mlir.InsertionPoint(op):
                if op == ops[-1] or op.name == "util.global.store":
                    self._report()
                elif op.name in graph.CONTROL_FLOW:
                    for inner in (inner for region in op.regions for inner in region.blocks):
                        guarded += _Guard(self.origins, self.replaced).run(inner)
                elif (indexed := Indexed.match(op)) is not None:
                    guarded += [op] * self._guard_indices(indexed)
                elif has_look_up(op):
                    guarded += [op] * self._guard_body(op)
        return guarded

    def _guard_body(self, op: Operation) -> bool:
        if (view := Structured.match(op)) is None:
            for extract in [inner for inner in graph.nested(op) if inner.name == "tensor.extract"]:
                _clamp_in_place(extract)
            return True
        nest, clamps = view.nest, {}
        used_if = _conditions_of_use(nest.values)
        faults: list[tuple[Scalar, frozenset[Origin], Expr]] = []
        for node in filter(scalars.is_look_up, scalars.walk(nest.values)):
            table, *index = node.operands
            assert isinstance(table, Outer)
            for axis, (position, size) in enumerate(zip(index, shape_of(table.value), strict=True)):
                origins = self._origins(position, size)
                if not origins or (linear_position(position) is not None and used_if[node] is None):
                    continue
                clamps[node, axis] = size
                if scalars.find(Read, [position]) or any(origin.axis < 0 for origin in origins):
                    outside = _at_least(position, size)
                    condition = used_if[node]
                    faults.append((apply("arith.andi", outside, condition) if condition else outside, origins, size))
        if not clamps:
            return False
        values = _clamped([*nest.values, *(fault for fault, _, _ in faults)], clamps)
        for fault, (_, origins, size) in zip(values[len(nest.values) :], faults, strict=True):
            self._watch(fault, origins, size, op)
        for old, new in zip(
            op.results, build_linalg.generic(nest.with_values(values[: len(nest.values)])), strict=True
        ):
            old.replace_all_uses_with(build.cast(new, old.type))
        self.replaced.append(op)
        return True

    def _guard_indices(self, op: Indexed) -> bool:
        indices = op.op.operands[1]
        origins = self.origins.of([indices])
        if not origins and op.table.type.has_static_shape:
            return False
        loops = tuple(map(Loop, shape_of(indices)))
        limits = [shape_of(op.table)[axis] - op.window[axis] + 1 for axis in op.axes]
        options: list[Scalar] = list(map(Position, limits))
        limit = scalars.chosen_by(loops[-1], options) if len(options) > 1 else options[0]
        position = Apply("arith.index_cast", (Read(indices, loops),), limit.type)
        if len(op.op.operands) == 3:  # A mask, which would be the fourth, may switch any index off.
            self._watch(compare("uge", position, limit), origins, limits[0] if len(limits) == 1 else None, op.op)
        last = apply("arith.subi", limit, scalars.number(1, limit.type))
        inside = Apply("arith.index_cast", (apply("arith.minui", position, last),), indices.type.element_type)
        op.op.operands[1] = build.cast(build_linalg.generic(Nest(loops, (Output(inside, loops),)))[0], indices.type)
        return True

    def _origins(self, position: Scalar, size: Expr) -> frozenset[Origin]:
        nodes = scalars.walk([position])
        contents = self.origins.of(
            [
                *(node.source for node in nodes if isinstance(node, Read)),
                *(node.value for node in nodes if isinstance(node, Outer)),
            ]
        )
        if any(isinstance(node, Accumulator) for node in nodes):
            contents |= {Origin(-1, 0)}
        sizes = variables(size, *(loop.size for loop in _loops_of(position)))
        shapes = self.origins.of(size.value for size in sizes if isinstance(size, Dynamic))
        return frozenset(content for content in contents if content.axis < 0) or contents | {
            Origin(shape.input, max(0, shape.axis)) for shape in shapes
        }

    def _watch(self, fault: Scalar, origins: frozenset[Origin], size: Expr | None, op: Operation) -> None:
        if scalars.find(Accumulator, [fault]):
            return
        what = "a value" if any(origin.axis < 0 for origin in origins) else "the shape"
        table = f"a table of {size} entries" if isinstance(size, int) else "a table"
        self.messages.append(
            f"{what} of {self.origins.named(origins)} points outside {table} at {describe(op.location)}"
        )
        word = mlir.IntegerType.get_signless(32)
        code = apply("arith.select", fault, scalars.number(len(self.messages), word), scalars.number(0, word))
        loops = {loop: Loop(loop.size, reduction=True) for loop in _loops_of(fault)}
        so_far = self.worst or build.fill((), scalars.number(0, word))
        value = apply(
            "arith.maxsi", scalars.evaluated_at(code, loops), Accumulator(0, word) if loops else Read(so_far, ())
        )
        [self.worst] = build_linalg.generic(
            Nest(tuple(loops.values()), (Output(value, (), so_far if loops else None),))
        )

    def _report(self) -> None:
        if self.worst is None:
            return
        code = build.create("tensor.extract", [self.worst], [self.worst.type.element_type]).result
        for number, message in enumerate(self.messages, 1):
            fail_unless(build.compare("ne", code, build.scalar(scalars.number(number, code.type))), message)
        self.worst, self.messages = None, []


def _loops_of(root: Scalar) -> list[Loop]:
    indices = [expr for read in scalars.find(Read, [root]) for expr in read.index]
    return loops_in(*indices, *(position.expr for position in scalars.find(Position, [root])))


def _at_least(position: Scalar, size: Expr) -> Scalar:
    """Unsigned, so a negative position counts too. It compares before the cast, since a GPU's index has 32 bits."""
    if isinstance(position, Apply) and position.name == "arith.index_cast" and is_size(wide := position.arguments[0]):
        return compare("uge", wide, Apply("arith.index_cast", (Position(size),), wide.type))
    return compare("uge", position, Position(size))


def _conditions_of_use(roots: Sequence[Scalar]) -> dict[Scalar, Scalar | None]:
    """When each value reaches a root, or None for always. A look-up that a select drops may be anywhere."""
    ways: dict[Scalar, list[Scalar | None]] = {root: [None] for root in roots}
    conditions: dict[Scalar, Scalar | None] = {}
    for node in reversed(scalars.walk(roots)):
        tests = list(dict.fromkeys(way for way in ways[node] if way is not None))
        used = conditions[node] = None if None in ways[node] else reduce(partial(apply, "arith.ori"), tests)
        for number, operand in enumerate(node.operands):
            way = used
            if isinstance(node, Apply) and node.name == "arith.select" and number:
                test = node.arguments[0]
                taken = test if number == 1 else apply("arith.xori", test, scalars.number(1, test.type))
                way = taken if used is None else apply("arith.andi", used, taken)
            ways.setdefault(operand, []).append(way)
    return conditions


def _clamped(roots: Sequence[Scalar], sizes: dict[tuple[Scalar, int], Expr]) -> list[Scalar]:
    new: dict[Scalar, Scalar] = {}
    for node in scalars.walk(roots):
        operands = [new[operand] for operand in node.operands]
        for axis in range(len(operands) - 1):
            if (node, axis) in sizes:
                operands[axis + 1] = apply("arith.minui", operands[axis + 1], Position(sizes[node, axis] - 1))
        new[node] = node.with_operands(tuple(operands))
    return [new[root] for root in roots]


def _clamp_in_place(extract: Operation) -> None:
    with mlir.InsertionPoint(extract):
        table, *index = extract.operands
        for axis, position in enumerate(index):
            size = build.create("tensor.dim", [table, build.index_value(axis)], [position.type]).result
            last = build.index_value(Dynamic(size) - 1)
            extract.operands[axis + 1] = build.create("arith.minui", [position, last], [position.type]).result
