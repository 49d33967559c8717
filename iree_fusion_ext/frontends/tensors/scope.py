"""A block that is being built, with what is known in it about sizes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from iree_fusion_ext.ir import build, graph, scalars
from iree_fusion_ext.ir.bindings import Attribute, Block, Operation, Type, Value, mlir
from iree_fusion_ext.ir.expr import Dynamic, Expr, Variable, variables
from iree_fusion_ext.ir.facts import Facts
from iree_fusion_ext.ir.scalars import Apply, Outer, Position, Read, Scalar

_CURRENT: ContextVar[Scope] = ContextVar("scope")


def current() -> Scope:
    return _CURRENT.get()


class Scope:
    """The op of a region is made only once its block is complete, so an outer block can always be appended to."""

    def __init__(self, block: Block, outer: Scope | None = None) -> None:
        self.block, self.outer = block, outer
        self.root: Scope = outer.root if outer else self
        self.facts: Facts = outer.facts.copy() if outer else Facts()
        self.derivations: dict[Variable, tuple[str, Sequence[Expr]]] = outer.derivations if outer else {}
        """For each size that is no polynomial of others, the operation that gives it and its operands."""
        self.answers: dict[Hashable, object] = {}
        """What was costly to prove, or needs to be checked only once."""
        self.at_end: list[Callable[[], None]] = []
        self._built: dict[Hashable, Value] = {}
        self._holders: list[Operation] = []

    @contextmanager
    def entered(self) -> Iterator[Scope]:
        token = _CURRENT.set(self)
        try:
            with mlir.InsertionPoint(self.block):
                yield self
        finally:
            _CURRENT.reset(token)

    @contextmanager
    def as_function(self) -> Iterator[Scope]:
        """Enters an outermost scope. Blocks that no op has taken by the end are dropped."""
        try:
            with self.entered():
                yield self
        finally:
            for holder in reversed(self._holders):
                holder.erase()

    def nested(self, *arguments: Type) -> Scope:
        holder = mlir.Operation.create("scf.execute_region", regions=1, ip=False).operation
        self.root._holders.append(holder)
        return Scope(holder.regions[0].blocks.append(*arguments), self)

    def finish(self) -> None:
        """Builds what was put off until the end of the block."""
        while self.at_end:
            self.at_end.pop(0)()

    def chain(self) -> list[Scope]:
        """This scope and those around it, innermost first."""
        return [self, *self.outer.chain()] if self.outer else [self]

    def defines(self, size: Expr) -> bool:
        values = (variable.value for variable in variables(size) if isinstance(variable, Dynamic))
        return any(graph.defining_block(value) == self.block for value in values)

    def owner_of(self, values: Sequence[Value]) -> Scope:
        """The outermost scope that has all the values."""
        blocks = [graph.defining_block(value) for value in values] if self.outer else []
        return next((scope for scope in self.chain() if scope.block in blocks), self.root)

    def pure(self, name: str, operands: Sequence[Value], result: Type, **attributes: Attribute) -> Value:
        """An op on scalars, built once and as far out as it can be. Equal sizes are then one value."""
        return self._once(
            (name, result, *operands, *attributes.items()),
            operands,
            lambda: build.create(name, operands, [result], 0, **attributes).result,
        )

    def index(self, size: Expr) -> Value:
        operands = [variable.value for variable in variables(size) if isinstance(variable, Dynamic)]
        return self._once(size, operands, lambda: build.index_value(size))

    def scalar(self, root: Scalar) -> Value:
        """The value of a graph that depends on no loop. An element of a tensor is fetched from the device."""
        values: dict[Scalar, Value] = {}
        for node in scalars.walk([root]):
            match node:
                case Apply():
                    operands = [values[argument] for argument in node.arguments]
                    values[node] = self.pure(node.name, operands, node.type, **dict(node.attributes))
                case Read():
                    values[node] = self.pure("tensor.extract", [node.source, *map(self.index, node.index)], node.type)
                case Position():
                    values[node] = self.index(node.expr)
                case Outer():
                    values[node] = node.value
                case scalars.Constant():
                    values[node] = self.pure("arith.constant", [], node.type, value=node.attribute)
        return values[root]

    def _once(self, key: Hashable, operands: Sequence[Value], make: Callable[[], Value]) -> Value:
        owner = self.owner_of(operands)
        if key not in owner._built:
            with mlir.InsertionPoint(owner.block):
                owner._built[key] = make()
        return owner._built[key]
