"""A structured op as data: loops, and what each output holds. Rules derive new nests and have them built."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from iree_fusion_ext.ir import scalars
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.expr import Dynamic, Expr, Index, Loop, iterations, loops_in, substitute, variables
from iree_fusion_ext.ir.graph import producer
from iree_fusion_ext.ir.memo import lazy
from iree_fusion_ext.ir.scalars import Accumulator, Apply, Outer, Position, Read, Scalar


@dataclass(frozen=True)
class Output:
    """`result[index] = value`. Each coordinate is a parallel loop, or 0 on an axis of size one."""

    value: Scalar
    index: Index
    init: Value | None = None
    """Where a reduction starts from."""

    @property
    def shape(self) -> Index:
        return tuple(expr.size if isinstance(expr, Loop) else 1 for expr in self.index)


@dataclass(frozen=True)
class Nest:
    loops: tuple[Loop, ...]
    outputs: tuple[Output, ...]

    @staticmethod
    def elementwise(shape: Sequence[Expr], element: Callable[[Index], Scalar]) -> Nest:
        loops = tuple(Loop(size) for size in shape)
        return Nest(loops, (Output(element(loops), loops),))

    @staticmethod
    def side_by_side(nests: Sequence[Nest]) -> Nest:
        """The outputs of nests that have the same loops."""
        outputs: list[Output] = []

        def renumber(node: Scalar) -> Scalar:
            return replace(node, output=node.output + len(outputs)) if isinstance(node, Accumulator) else node

        for nest in nests:
            outputs += nest.rewritten(renumber).outputs
        return Nest(nests[0].loops, tuple(outputs))

    @lazy
    def parts(self) -> list[Nest]:
        """A nest for each output, or the whole if they depend on each other."""
        numbers = range(len(self.outputs))
        is_whole = len(numbers) == 1 or any(self.outputs_behind([n]) != [n] for n in numbers)
        return [self] if is_whole else [self.with_outputs([n]) for n in numbers]

    def passes(self, test: Callable[[Nest], bool]) -> bool:
        """For a test that looks at nothing but the nest. Its answer is kept."""
        if test not in self._answers:
            self._answers[test] = test(self)
        return self._answers[test]

    @lazy
    def _answers(self) -> dict[Callable[[Nest], bool], bool]:
        return {}

    @property
    def values(self) -> list[Scalar]:
        return [output.value for output in self.outputs]

    @lazy
    def reads(self) -> list[Read]:
        return scalars.find(Read, self.values)

    @property
    def needs(self) -> list[Value]:
        """What an op of this nest uses: tensors, scalars, starts, and whatever its sizes come from."""
        positions = (position.expr for position in scalars.find(Position, self.values))
        sizes = variables(*(loop.size for loop in self.loops), *positions)
        return [
            *(read.source for read in self.reads),
            *(outer.value for outer in scalars.find(Outer, self.values)),
            *(output.init for output in self.outputs if output.init is not None),
            *(size.value for size in sizes if isinstance(size, Dynamic)),
        ]

    @property
    def parallel_loops(self) -> list[Loop]:
        return [loop for loop in self.loops if not loop.reduction]

    @property
    def reduction_loops(self) -> list[Loop]:
        return [loop for loop in self.loops if loop.reduction]

    @lazy
    def is_elementwise(self) -> bool:
        return not self.reduction_loops

    @lazy
    def only_moves_data(self) -> bool:
        """A copy, transpose, broadcast or fill."""
        return self.is_elementwise and not any(value.operands for value in self.values)

    @property
    def undefined(self) -> Read | None:
        """The `x` of `select(test, value, x)`, if an empty tensor holds it. Only where `test` holds is there work."""
        match self.values:
            case [Apply("arith.select", (_, _, Read() as otherwise))] if producer(otherwise.source, "tensor.empty"):
                return otherwise
        return None

    @lazy
    def iterations(self) -> int:
        return iterations(self.loops)

    def repeats(self, read: Read) -> int:
        """How often each element is read, on average."""
        used = loops_in(*read.index)
        overlap = [loop for expr in read.index for loop in loops_in(expr)[1:] if loop.reduction]
        return iterations([loop for loop in self.loops if loop not in used] + overlap)

    def loops_for(self, output: int, index: Index) -> dict[Loop, Expr]:
        """The iteration that writes `index` of an output: its indexing map, inverted."""
        written = zip(self.outputs[output].index, index, strict=True)
        return dict.fromkeys(self.parallel_loops, 0) | {loop: at for loop, at in written if isinstance(loop, Loop)}

    def element(self, output: int, index: Index) -> Scalar:
        """What an elementwise nest puts at `index`."""
        return scalars.evaluated_at(self.outputs[output].value, self.loops_for(output, index))

    def rewritten(self, change: Callable[[Scalar], Scalar]) -> Nest:
        return self.with_values(scalars.rewrite(self.values, change))

    def with_values(self, values: Sequence[Scalar]) -> Nest:
        return Nest(self.loops, tuple(replace(o, value=v) for o, v in zip(self.outputs, values, strict=True)))

    def with_reads(self, replacements: Mapping[Read, Scalar]) -> Nest:
        return self.rewritten(lambda node: replacements.get(node, node) if isinstance(node, Read) else node)

    def with_loops(self, loops: Sequence[Loop], values: Mapping[Loop, Expr]) -> Nest:
        """The nest over other loops, in terms of which `values` gives the present ones."""
        outputs = self.rewritten(lambda node: node.at(values)).outputs
        return Nest(
            tuple(loops), tuple(replace(o, index=tuple(substitute(e, values) for e in o.index)) for o in outputs)
        )

    def outputs_behind(self, wanted: Sequence[int]) -> list[int]:
        """`wanted`, and the outputs whose accumulators they read."""
        needed = set(wanted)
        while more := {a.output for a in scalars.find(Accumulator, (self.values[n] for n in needed))} - needed:
            needed |= more
        return sorted(needed)

    def with_outputs(self, kept: Sequence[int]) -> Nest:
        def renumber(node: Scalar) -> Scalar:
            return replace(node, output=kept.index(node.output)) if isinstance(node, Accumulator) else node

        return Nest(self.loops, tuple(self.outputs[n] for n in kept)).rewritten(renumber)
