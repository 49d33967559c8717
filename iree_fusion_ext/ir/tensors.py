"""Shapes and sizes of tensors, and views of the tensor dialect's ops."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from operator import add, mul, sub
from typing import ClassVar, Protocol, Self

from iree_fusion_ext.ir import memo, scalars, stand_ins
from iree_fusion_ext.ir.bindings import Attribute, Operation, Type, Value, mlir
from iree_fusion_ext.ir.expr import Dynamic, Expr, Index, estimate, loops_in, product, stride, total
from iree_fusion_ext.ir.graph import defined_inside, producer, result_number
from iree_fusion_ext.ir.scalars import Apply, Constant, Outer, Position, Scalar

DYNAMIC: int = mlir.ShapedType.get_dynamic_size()
ARITHMETIC: dict[str, Callable[[Expr, Expr], Expr]] = {"arith.addi": add, "arith.subi": sub, "arith.muli": mul}
HALVES = ("f16", "bf16")
"""Floats that a kernel stores as they are, and sums in f32."""
_MAX_ARITHMETIC_DEPTH = 12
_FIRST_SIZE_OPERAND = {
    "tensor.empty": 0,
    "tensor.generate": 0,
    "tensor.splat": 1,
    "hal.tensor.import": 1,
    "flow.tensor.tie_shape": 1,
    stand_ins.RESULT: 0,
}
# Each has the shape of its first operand, as far as its type does not say.
_SHAPE_PRESERVING = (
    "iree_encoding.",
    "iree_tensor_ext.compute_barrier",
    "tensor.cast",
    "util.optimization_barrier",
    stand_ins.CARRIED,
    stand_ins.OF_LAYER,
)


class Typed(Protocol):
    @property
    def type(self) -> Type: ...


def is_tensor(value: Value) -> bool:
    return isinstance(value.type, mlir.RankedTensorType)


def is_size(value: Typed) -> bool:
    """Whether the type is one that sizes are computed in."""
    return memo.spelled(value.type) in ("index", "i64")


def is_plain(value: Value) -> bool:
    """A scalar, or a ranked tensor that has elements and no encoding."""
    return _is_plain_type(value.type)


@memo.of_context
def are_plain(types: tuple[Type, ...]) -> bool:
    return all(map(_is_plain_type, types))


@memo.of_context
def _is_plain_type(kind: Type) -> bool:
    if isinstance(kind, mlir.RankedTensorType):
        return kind.encoding is None and 0 not in kind.shape
    return not isinstance(kind, mlir.ShapedType)


def bit_width(element: Type) -> int:
    if isinstance(element, mlir.ComplexType):
        return 2 * bit_width(element.element_type)
    return getattr(element, "width", 64)


def element_count(value: Value) -> int:
    return estimate(product(shape_of(value)))


def byte_count(value: Value) -> int:
    return element_count(value) * bit_width(value.type.element_type) // 8


@memo.of_unchanged_ir
def shape_of(value: Value) -> Index:
    return tuple(size if size != DYNAMIC else size_of(value, axis) for axis, size in enumerate(value.type.shape))


@memo.of_unchanged_ir
def size_of(value: Value, axis: int) -> Expr:
    """Traces a size to where it comes from, so that equal sizes compare equal and ask for no dead op."""
    while (op := producer(value)) is not None:
        if value.type.shape[axis] != DYNAMIC:
            return value.type.shape[axis]
        if (size := _stated_size(op, value, axis)) is not None:
            return size
        if op.name.startswith(_SHAPE_PRESERVING) and is_tensor(op.operands[result_number(value)]):
            value = op.operands[result_number(value)]
        elif op.name in ("tensor.insert_slice", "tensor.insert"):
            value = op.operands[1]
        elif op.name.startswith(("linalg.", "iree_linalg_ext.")) and not op.name.endswith(("pack", "custom_op")):
            value = op.operands[len(op.operands) - len(op.results) + result_number(value)]
        else:
            break
    return Dynamic(value, axis) if value.type.shape[axis] == DYNAMIC else value.type.shape[axis]


def _stated_size(op: Operation, value: Value, axis: int) -> Expr | None:
    """A dynamic size of one of the op's results, if the op has it as an operand or computes it."""
    if op.name in _FIRST_SIZE_OPERAND:
        return size_from(op.operands[_FIRST_SIZE_OPERAND[op.name] + value.type.shape[:axis].count(DYNAMIC)])
    if op.name == "flow.dispatch":
        earlier = [size for result in list(op.results)[: result_number(value)] for size in result.type.shape]
        return size_from(op.opview.result_dims[[*earlier, *value.type.shape[:axis]].count(DYNAMIC)])
    if op.name == "tensor.reshape" and (sizes := producer(op.operands[1], "tensor.from_elements")) is not None:
        return size_from(sizes.operands[axis])
    if op.name == "tensor.expand_shape":
        return _mixed(op.attributes["static_output_shape"], op.operands[1:])[axis]
    if op.name == "tensor.collapse_shape":
        return product(size_of(op.operands[0], merged) for merged in _groups(op)[axis])
    if (pad := Pad.match(op)) is not None:
        return size_of(pad.source, axis) + pad.low[axis] + pad.high[axis]
    if (part := Slice.match(op)) is not None:
        return part.sizes[part.axes_kept_in(value)[axis]]
    if (concat := Concat.match(op)) is not None:
        return total(size_of(part, axis) for part in (op.operands if axis == concat.axis else op.operands[:1]))
    return None


@memo.of_unchanged_ir
def size_from(value: Value, depth: int = _MAX_ARITHMETIC_DEPTH) -> Expr:
    """An index value as an expression."""
    if (op := producer(value)) is None:
        return Dynamic(value)
    if (name := op.name) == "arith.constant":
        return op.attributes["value"].value
    if name == "tensor.dim" and is_tensor(op.operands[0]):
        axis = size_from(op.operands[1])
        if isinstance(axis, int) and isinstance(size := size_of(op.operands[0], axis), Dynamic | int):
            return size
    elif name == "arith.index_cast" and is_size(value) and is_size(op.operands[0]):
        return size_from(op.operands[0], depth)
    elif name in ARITHMETIC and depth and is_size(value):
        return ARITHMETIC[name](*(size_from(operand, depth - 1) for operand in op.operands))
    return Dynamic(value)


def linear_position(node: Scalar) -> Expr | None:
    """A position as an expression with a fixed step for each loop, if it is one."""
    known: dict[Scalar, Expr] = {}
    for part in scalars.walk([node]):
        if not is_size(part):
            return None
        match part:
            case Position():
                known[part] = part.expr
            case Constant():
                known[part] = part.attribute.value
            case Outer():
                known[part] = size_from(part.value)
            case Apply(name="arith.index_cast"):
                known[part] = known[part.arguments[0]]
            case Apply() if part.name in ARITHMETIC:
                known[part] = ARITHMETIC[part.name](*(known[argument] for argument in part.arguments))
            case _:
                return None
    return known[node] if all(isinstance(stride(known[node], loop), int) for loop in loops_in(known[node])) else None


def _mixed(static: Attribute, dynamic: Iterable[Value]) -> Index:
    values = iter(dynamic)
    return tuple(size_from(next(values)) if size == DYNAMIC else size for size in static)


def _groups(op: Operation) -> list[list[int]]:
    return [[axis.value for axis in group] for group in op.attributes["reassociation"]]


@dataclass(frozen=True)
class View:
    """A typed look at one op. `match` gives None for ops of another kind."""

    ROOTS: ClassVar[tuple[str, ...]] = ()
    """The names of the ops that it may match. `View` itself has none, and matches any op."""
    op: Operation

    @classmethod
    def match(cls, op: Operation) -> Self | None:
        """The view of `op`."""
        is_named = op.name in cls.ROOTS or cls is View
        return cls(op) if is_named and all(map(is_plain, [*op.operands, *op.results])) else None

    @staticmethod
    def named(*names: str) -> type[View]:
        """A view of the ops with these names, such as `tensor.concat`."""
        return type("Named", (View,), {"ROOTS": names})

    @classmethod
    def of(cls, value: Value) -> Self | None:
        """The view of the op that defines `value`."""
        op = producer(value)
        return None if op is None else cls.match(op)

    @property
    def result(self) -> Value:
        return self.op.results[0]


class OneSource(View):
    @property
    def source(self) -> Value:
        return self.op.operands[0]


class Reshape(OneSource):
    """An expand or a collapse. `groups` lists, for each axis of the narrow side, its axes on the wide side."""

    ROOTS = ("tensor.expand_shape", "tensor.collapse_shape")

    @property
    def expands(self) -> bool:
        return self.op.name == "tensor.expand_shape"

    @property
    def groups(self) -> list[list[int]]:
        return _groups(self.op)

    @property
    def wide_shape(self) -> Index:
        return shape_of(self.result if self.expands else self.source)


def behind_reshapes(value: Value) -> Value:
    while (op := producer(value, *Reshape.ROOTS)) is not None:
        value = op.operands[0]
    return value


def users_behind_reshapes(value: Value) -> Iterator[Operation]:
    """Lazy, since a weight can have thousands."""
    for use in value.uses:
        user = use.owner.operation
        if user.name != "tensor.dim":
            yield from users_behind_reshapes(user.result) if user.name in Reshape.ROOTS else [user]


class Recast(OneSource):
    """The same elements in the same order, under a type that says more, less or something else of the shape."""

    ROOTS = ("tensor.cast", "tensor.reshape")


class Softmax(OneSource):
    ROOTS = ("linalg.softmax",)

    @classmethod
    def match(cls, op: Operation) -> Self | None:
        return super().match(op) if op.results else None

    @property
    def axis(self) -> int:
        return self.op.attributes["dimension"].value


class _Window(OneSource):
    @property
    def offsets(self) -> Index:
        return _mixed(self.op.attributes["static_offsets"], self.op.opview.offsets)

    @property
    def sizes(self) -> Index:
        return _mixed(self.op.attributes["static_sizes"], self.op.opview.sizes)

    @property
    def strides(self) -> Index:
        return _mixed(self.op.attributes["static_strides"], self.op.opview.strides)

    def axes_kept_in(self, part: Value) -> list[int]:
        """The axes of the whole that `part` has; a slice may drop some of size one."""
        sizes = list(self.op.attributes["static_sizes"])
        kept: list[int] = []
        for size in part.type.shape:
            kept.append(sizes.index(size, kept[-1] + 1 if kept else 0))
        return kept

    def position_of(self, part: Value, index: Index) -> Index:
        """Where an element of `part` is in the whole."""
        coordinates = dict(zip(self.axes_kept_in(part), index, strict=True))
        steps = enumerate(zip(self.offsets, self.strides, strict=True))
        return tuple(start + coordinates.get(axis, 0) * step for axis, (start, step) in steps)


class Slice(_Window):
    ROOTS = ("tensor.extract_slice",)

    @property
    def is_plainly_contiguous(self) -> bool:
        """By its static sizes alone. IREE then needs no dispatch to copy it."""
        first = next((axis for axis, size in enumerate(self.sizes) if size != 1), len(self.sizes))
        is_whole = list(self.sizes[first + 1 :]) == self.source.type.shape[first + 1 :]
        return is_whole and all(step == 1 for step in self.strides[first:])


class Insert(_Window):
    ROOTS = ("tensor.insert_slice",)

    @property
    def destination(self) -> Value:
        return self.op.operands[1]


class Concat(View):
    ROOTS = ("tensor.concat",)

    @property
    def axis(self) -> int:
        return self.op.attributes["dim"].value


class Pad(OneSource):
    """A pad with one value everywhere."""

    ROOTS = ("tensor.pad",)

    @classmethod
    def match(cls, op: Operation) -> Self | None:
        view = super().match(op)
        if view is None or (defined_inside(view.fill, op) and producer(view.fill, "arith.constant") is None):
            return None
        return view

    @property
    def fill(self) -> Value:
        return list(self.op.regions[0].blocks[0].operations)[-1].operands[0]

    @property
    def low(self) -> Index:
        return _mixed(self.op.attributes["static_low"], self.op.opview.low)

    @property
    def high(self) -> Index:
        return _mixed(self.op.attributes["static_high"], self.op.opview.high)
