"""Reads a value as a quantized one, `(bytes - zero) * scale`, behind any casts and elementwise ops."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from iree_fusion_ext.ir import arrange, build_linalg, constants, graph, scalars
from iree_fusion_ext.ir.bindings import Type, Value, mlir
from iree_fusion_ext.ir.expr import Loop, loops_in
from iree_fusion_ext.ir.scalars import Apply, Constant, Position, Read, Scalar, apply
from iree_fusion_ext.ir.structured import Elementwise
from iree_fusion_ext.ir.tensors import Reshape, shape_of
from iree_fusion_ext.kernel import access
from iree_fusion_ext.kernel.nodes import Load

_SIGNED_CASTS, _UNSIGNED_CASTS = ("arith.extsi", "arith.sitofp"), ("arith.extui", "arith.uitofp")
SCALES = (1e-30, 1e30)
"""Between these, a scale's reciprocal and its products with bytes are ordinary numbers."""
_MAX_DEPTH = 12
# The difference of a byte and a zero point up to this is exact in all the types that are taken.
_MAX_ZERO = 255


def i32() -> Type:
    return mlir.IntegerType.get_signless(32)


@dataclass(frozen=True)
class Byte:
    """A byte that is widened, or a small number."""

    value: Scalar | None = None
    is_signed: bool = True
    offset: int = 0

    @property
    def is_zero(self) -> bool:
        return self.value is None and not self.offset

    @property
    def range(self) -> tuple[int, int]:
        low, high = (0, 0) if self.value is None else (-128, 127) if self.is_signed else (0, 255)
        return low + self.offset, high + self.offset

    def widened(self) -> Scalar:
        offset = scalars.number(self.offset, i32())
        if self.value is None:
            return offset
        wide = scalars.resized(self.value, i32(), self.is_signed)
        return apply("arith.addi", wide, offset) if self.offset else wide


@dataclass(frozen=True)
class Quantized:
    read: Read
    is_signed: bool
    zero: Byte = Byte()
    scale: Scalar | None = None

    @property
    def magnitude(self) -> int:
        """The most that the difference from the zero point can be."""
        (low, high), (least, most) = Byte(self.read, self.is_signed).range, self.zero.range
        return max(high - least, most - low)

    @property
    def is_per_tensor(self) -> bool:
        return not any(read.index for read in scalars.find(Read, filter(None, [self.scale, self.zero.value])))

    def value(self, element: Type) -> Scalar:
        steps = Byte(self.read, self.is_signed).widened()
        return converted(
            steps if self.zero.is_zero else apply("arith.subi", steps, self.zero.widened()), element, [self.scale]
        )


@dataclass(frozen=True)
class Dequantized:
    """A tensor of bytes with one scale and one zero point."""

    found: Quantized
    loops: tuple[Loop, ...]
    element: Type

    @staticmethod
    def of(value: Value) -> Dequantized | None:
        loops = tuple(Loop(size) for size in shape_of(value))
        found = quantized(Read(value, loops), loops)
        is_whole = found is not None and arrange.reads_whole_axes(found.read) and found.is_per_tensor
        return Dequantized(found, loops, value.type.element_type) if found and is_whole else None

    def after(self, change: Callable[[Value], Value]) -> list[Value]:
        """Builds `change` of the bytes, and dequantizes that."""
        changed = change(arrange.broadcast_to(self.found.read, self.loops))
        return [build_linalg.mapped(changed, lambda byte: replace(self.found, read=byte).value(self.element))]


def converted(steps: Scalar, element: Type, scales: Sequence[Scalar | None]) -> Scalar:
    """An i32 as a value of the type, times the scales that there are."""
    if isinstance(element, mlir.IntegerType):
        return scalars.resized(steps, element, is_signed=True)
    return scaled(Apply("arith.sitofp", (steps,), element), scales)


def scaled(value: Scalar, scales: Sequence[Scalar | None]) -> Scalar:
    factors = [scale for scale in scales if scale is not None]
    return apply("arith.mulf", value, reduce(partial(apply, "arith.mulf"), factors)) if factors else value


def quantized(node: Scalar, varying: Collection[Loop], depth: int = _MAX_DEPTH) -> Quantized | None:
    """Its scale and its zero point do not depend on the loops in `varying`."""
    node = _opened(node)
    if not isinstance(node, Apply) or not depth or not _holds_differences(node.type):
        return None
    if node.name in (*_SIGNED_CASTS, *_UNSIGNED_CASTS):
        return _widened(node, varying, depth)
    if node.name in ("arith.subi", "arith.subf"):
        inner, zero = quantized(node.arguments[0], varying, depth - 1), _byte(node.arguments[1])
        is_plain = inner is not None and inner.zero.is_zero and inner.scale is None
        return replace(inner, zero=zero) if inner and zero and is_plain and _is_steady(zero.value, varying) else None
    for value, scale in (node.arguments, node.arguments[::-1]) if node.name == "arith.mulf" else ():
        inner, scale = quantized(value, varying, depth - 1), _opened(scale)
        if inner is not None and inner.scale is None and _is_steady(scale, varying):
            return replace(inner, scale=scale)
    return None


def _widened(cast: Apply, varying: Collection[Loop], depth: int) -> Quantized | None:
    if isinstance(read := _opened(cast.arguments[0]), Read) and str(read.type) == "i8":
        return Quantized(read, cast.name in _SIGNED_CASTS)
    inner = quantized(read, varying, depth - 1)
    is_natural = inner is not None and inner.zero.is_zero and not inner.is_signed
    return inner if cast.name in _SIGNED_CASTS or is_natural else None


def _holds_differences(element: Type) -> bool:
    return str(element) in ("i16", "i32", "i64", "f32")


def _opened(node: Scalar) -> Scalar:
    """What an elementwise op put there, unless that is a byte."""
    while isinstance(node, Read) and str(node.type) != "i8":
        if (behind := _behind(node)) is None:
            return _uniform(node) or node
        node = behind
    return node


def _behind(read: Read) -> Scalar | None:
    if (view := Elementwise.of(read.source)) is not None:
        return view.nest.element(graph.result_number(read.source), read.index)
    reshape = Reshape.of(read.source)
    load = reshape and access.through_reshape(reshape, Load(read.source, read.index))
    return Read(load.source, load.index) if isinstance(load, Load) and arrange.is_projection(load.index) else None


def _uniform(read: Read) -> Scalar | None:
    array = constants.array_of(read.source)
    if array is None or array.size > 1 << 16 or array.min() != array.max():
        return constants.splat_of(read.source)
    return scalars.number(array.flat[0].item(), read.type)


def _byte(node: Scalar) -> Byte | None:
    node = _opened(node)
    if isinstance(node, Constant):
        number = node.attribute.value
        return Byte(offset=int(number)) if abs(number) <= _MAX_ZERO and number == int(number) else None
    if not isinstance(node, Apply) or not _holds_differences(node.type):
        return None
    if node.name not in (*_SIGNED_CASTS, *_UNSIGNED_CASTS, "arith.trunci"):
        return None
    source, is_signed = _opened(node.arguments[0]), node.name not in _UNSIGNED_CASTS
    if str(source.type) != "i8":
        inner = _byte(source)
        return inner if inner and (is_signed or inner.range[0] >= 0) else None
    source = (_uniform(source) or arrange.behind_views(source)) if isinstance(source, Read) else source
    if isinstance(source, Constant):
        return Byte(offset=source.attribute.value if is_signed else source.attribute.value % 256)
    return Byte(source, is_signed)


def _is_steady(node: Scalar | None, varying: Collection[Loop]) -> bool:
    leaves = scalars.walk([] if node is None else [node])
    positions = [
        *(expr for leaf in leaves if isinstance(leaf, Read) for expr in leaf.index),
        *(leaf.expr for leaf in leaves if isinstance(leaf, Position)),
    ]
    return not any(loop in varying and loop.size != 1 for loop in loops_in(*positions))
