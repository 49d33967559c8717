"""A kernel as text, for people."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from itertools import groupby

from iree_fusion_ext.ir.expr import Expr, Loop, Variable, terms
from iree_fusion_ext.ir.scalars import Accumulator, Apply, Constant, Outer, Position, Scalar
from iree_fusion_ext.kernel.kernel import Compute, Kernel
from iree_fusion_ext.kernel.nodes import Buffer, Gathered, Guard, InBounds, Load, Parameter, Reduce, Size, Temporary

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_MAX_INLINE_LENGTH = 72


def indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


class Printer:
    """Names things as it meets them, so one printer gives a kernel, its schedule and its loops the same names."""

    def __init__(self, kernel: Kernel) -> None:
        self._names: dict[Hashable, str] = {}
        self._counts = Counter[str]()
        self._spelled: dict[Scalar, str] = {}
        if kernel.overwrites is not None:
            self.call(kernel.overwrites, "old")
        for compute in kernel.computes:
            for loop in [*kernel.shared, *compute.loops, *(loop for part in compute.reductions for loop in part.loops)]:
                self.variable(loop)

    def name(self, thing: Hashable, kind: str) -> str:
        if thing not in self._names:
            self._names[thing] = thing.name if isinstance(thing, Temporary) else f"{kind}{self._counts[kind]}"
            self._counts[kind] += 1
        return self._names[thing]

    def call(self, thing: Hashable, name: str) -> None:
        self._names[thing] = name

    def variable(self, variable: Variable) -> str:
        if isinstance(variable, Gathered):
            return self._spelled[variable.position]
        if isinstance(variable, Loop):
            return self.name(variable, "r" if variable.reduction else "i")
        return variable.name if isinstance(variable, Size) else self.name(variable, getattr(variable, "name", "n"))

    def expr(self, expr: Expr) -> str:
        parts = [
            "*".join([*([str(c)] if c != 1 or not factors else []), *map(self.variable, factors)])
            for factors, c in terms(expr)
        ]
        return " + ".join(parts).replace("+ -1*", "- ").replace("+ -", "- ") or "0"

    def loops(self, loops: Sequence[Loop]) -> str:
        return ", ".join(f"{self.variable(loop)} < {self.expr(loop.size)}" for loop in loops)

    def source(self, load: Load) -> str:
        return load.source.name if isinstance(load.source, Buffer) else self.name(load.source, "tmp")

    def kernel(self, kernel: Kernel) -> list[str]:
        shared = kernel.shared if len(kernel.computes) > 1 else ()
        lines: list[str] = []
        for is_scanned, computes in groupby(kernel.computes, lambda compute: compute.is_scanned):
            own = [line for compute in computes for line in self.compute(compute, without=shared)]
            if is_scanned and kernel.scan:
                own = [f"for each {'chunk' if kernel.keys else 'step'} of {self.loops([kernel.scan])}:", *indented(own)]
            lines += own
        lines = [f"for {self.loops(shared)}:", *indented(lines)] if shared else lines
        return lines if kernel.overwrites is None else ["out0 overwrites old", *lines]

    def compute(self, compute: Compute, without: Sequence[Loop] = ()) -> list[str]:
        loops = [loop for loop in compute.loops if loop not in without]
        uses = Counter(operand for node in compute.nodes for operand in node.operands)
        uses.update(store.value for store in compute.stores)
        in_reductions = {load for reduction in compute.reductions for load in reduction.loads}
        lines = []
        for node in compute.nodes:
            text = self._node(node)
            varies = bool(in_reductions) and any(
                self._spelled[load] in text for load in in_reductions & {*self._spelled}
            )
            is_long = len(text) > _MAX_INLINE_LENGTH or uses[node] > 1
            if isinstance(node, Reduce) or (isinstance(node, Apply) and is_long and not varies and "acc" not in text):
                lines.append(f"{self.name(node, 'v')} = {text}")
                text = self.name(node, "v")
            self._spelled[node] = text
        for store in compute.stores:
            assignment = f"{store.combiner.removeprefix('arith.')}=" if store.combiner else "="
            lines.append(f"{self._node(store.target)} {assignment} {self._spelled[store.value]}")
        return [f"for {self.loops(loops)}:", *indented(lines)] if loops else lines

    def _node(self, node: Scalar) -> str:
        operands = [self._spelled[operand] for operand in node.operands]
        match node:
            case Load():
                element = f"{self.source(node)}[{', '.join(map(self.expr, node.index))}]"
                return f"({element} if {self.guard(node.guard)})" if node.guard else element
            case InBounds():
                return self.guard(node.guard)
            case Reduce():
                half = len(node.inits)
                carried = ", ".join(f"acc{n} = {init}" for n, init in enumerate(operands[:half]))
                return f"reduce {self.loops(node.loops)} from {carried}: {', '.join(operands[half:])}"
            case Accumulator():
                return f"acc{node.output}"
            case Constant():
                return f"{node.attribute.value:g}"
            case Outer():
                return self.name(node.value, "x")
            case Parameter():
                return node.name
            case Position():
                return f"({self.expr(node.expr)})"
        assert isinstance(node, Apply)
        name = node.name.partition(".")[2]
        if name[:-1] in _INFIX:
            return f"({operands[0]} {_INFIX[name[:-1]]} {operands[1]})"
        predicate = [str(value.value) for key, value in node.attributes if key == "predicate"]
        return f"{name}({', '.join([*predicate, *operands])})"

    def guard(self, guard: Guard) -> str:
        return " and ".join(f"0 <= {self.expr(position)} < {self.expr(size)}" for position, size in guard)
