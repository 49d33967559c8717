"""Replaces the model's SSA values in a kernel by numbered buffers, so that equal layers have equal kernels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import Any, TypeVar

from iree_fusion_ext.ir import constants, memo, scalars
from iree_fusion_ext.ir.bindings import Value
from iree_fusion_ext.ir.expr import Dynamic, Expr, Loop, Variable, linearize, product, substitute, variables
from iree_fusion_ext.ir.scalars import Apply, Outer, Position, Scalar
from iree_fusion_ext.ir.tensors import shape_of
from iree_fusion_ext.kernel import dots
from iree_fusion_ext.kernel.kernel import Compute, Kernel
from iree_fusion_ext.kernel.nodes import Buffer, Guard, InBounds, Load, Parameter, Reduce, Size, Temporary

T = TypeVar("T")


def detached(kernel: Kernel) -> tuple[Kernel, dict[str, Any]]:
    """The kernel on flat buffers, and what each name of a buffer, a parameter or a size stands for."""
    copier = _Copier(kernel)
    computes, shared = tuple(map(copier.compute, kernel.computes)), copier.loops(kernel.shared)
    scan = kernel.scan and copier.loops([kernel.scan])[0]
    overwrites = None if kernel.overwrites is None else computes[-1].targets[0].source
    return Kernel(computes, shared, scan, overwrites), {name: thing for thing, name in copier.names.items()}


@memo.of_context
def _interned(make: Callable[..., T], number: int, *fields: Hashable) -> T:
    """Loops, sizes and inner nodes compare by identity, so equal kernels must share them."""
    return make(*fields)


class _Copier:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.names: dict[Hashable, str] = {}
        self._counts = Counter[str]()
        self._variables: dict[Variable, Expr] = {}
        self._sources: dict[Hashable, Buffer | Temporary] = {}
        products = (part for compute in kernel.computes for part in compute.reductions if str(part.type) == "i32")
        self._bytes = {load.source for part in products for load in part.factors if str(load.element) == "i8"}
        for number, target in enumerate(kernel.scratch_targets):
            self._sources.setdefault(target.source, _interned(Temporary, number, "tmp", target.element))
        for target in kernel.result_targets:
            self._source(target, "out")

    def _name(self, thing: Hashable, prefix: str) -> str:
        if thing not in self.names:
            self.names[thing] = f"{prefix}{self._counts[prefix]}"
            self._counts[prefix] += 1
        return self.names[thing]

    def compute(self, compute: Compute) -> Compute:
        loops = self.loops(compute.loops)
        values = scalars.rewrite([store.value for store in compute.stores], self._node)
        pairs = zip(compute.stores, values, strict=True)
        stores = tuple(replace(store, target=self._load(store.target), value=value) for store, value in pairs)
        return replace(compute, loops=loops, stores=stores)

    def loops(self, loops: Iterable[Loop]) -> tuple[Loop, ...]:
        return tuple(map(self._expr, loops))  # type: ignore[arg-type]

    def _expr(self, expr: Expr) -> Expr:
        for variable in variables(expr):
            if isinstance(variable, Dynamic) and variable not in self._variables:
                self._variables[variable] = _interned(Size, 0, self._name(variable, "n"), variable.usual)
            elif isinstance(variable, Loop) and variable not in self._variables:
                size = self._expr(variable.size)
                self._variables[variable] = _interned(Loop, len(self._variables), size, variable.reduction)
        return substitute(expr, self._variables)

    def _guard(self, guard: Guard) -> Guard:
        return tuple((self._expr(position), self._expr(size)) for position, size in guard)

    def _node(self, node: Scalar) -> Scalar:
        match node:
            case Load():
                return self._load(node)
            case InBounds():
                return InBounds(self._guard(node.guard))
            case Position():
                return Position(self._expr(node.expr))
            case Outer():
                return Parameter(self._name(node.value, "x"), node.type)
            case Reduce():
                return _interned(Reduce.carrying, 0, self.loops(node.loops), node.inits, node.updates)
            case Apply():
                return _interned(Apply, 0, node.name, node.arguments, node.type, node.attributes)
        return node

    def _load(self, load: Load) -> Load:
        is_overwritten = self.kernel.shares_memory(load.source)
        source = self._source(self.kernel.computes[-1].targets[0] if is_overwritten else load, "in")
        is_flat = isinstance(source, Temporary) or isinstance(load.source, Buffer)
        index = load.index if is_flat else (linearize(load.index, shape_of(load.source)),)
        return Load(source, tuple(map(self._expr, index)), self._guard(load.guard))

    def _source(self, load: Load, prefix: str) -> Buffer | Temporary:
        if load.source not in self._sources:
            is_buffer = isinstance(load.source, Buffer)
            self._sources[load.source] = load.buffer if is_buffer else self._buffer(load.source, prefix)
        return self._sources[load.source]

    def _buffer(self, tensor: Value, prefix: str) -> Buffer:
        return Buffer(
            self._name(tensor, prefix),
            tensor.type.element_type,
            self._expr(product(shape_of(tensor))),
            is_constant=constants.is_constant(tensor),
            is_literal=constants.is_literal(tensor),
            has_small_pairs=tensor in self._bytes and constants.holds_for(tensor, dots.has_small_pairs),
        )
