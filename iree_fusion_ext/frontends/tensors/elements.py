"""One number of a tensor: a constant, a polynomial in sizes and loops, or a graph of scalar ops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from iree_fusion_ext.frontends.tensors import proofs, sizes
from iree_fusion_ext.frontends.tensors.arithmetic import Arithmetic
from iree_fusion_ext.frontends.tensors.dtypes import (
    BOOL,
    FLOAT32,
    INT32,
    INT64,
    is_float,
    is_signed,
    kind_of,
    type_of,
)
from iree_fusion_ext.frontends.tensors.errors import ensure
from iree_fusion_ext.frontends.tensors.primitives import COMPARISONS, PRIMITIVES
from iree_fusion_ext.frontends.tensors.scope import current
from iree_fusion_ext.ir import scalars
from iree_fusion_ext.ir.bindings import mlir
from iree_fusion_ext.ir.expr import Expr, loops_in
from iree_fusion_ext.ir.facts import ANY, SIZE
from iree_fusion_ext.ir.scalars import Apply, Position, Scalar

_KEEP_THE_SIGN = ("add", "mul", "div", "min", "max", "floor", "ceil", "roundeven", "sqrt")


@dataclass(frozen=True, eq=False)
class Element(Arithmetic):
    dtype: np.dtype
    content: np.ndarray | Expr | Scalar
    """An array may have any shape, so that one formula also computes whole constant tensors."""
    is_on_host: bool = True
    """Whether it depends on nothing but constants and sizes."""
    is_natural: bool = False
    """Of a graph: it is made of sizes and positive numbers, and so is not negative."""

    @staticmethod
    def of(number: Any, dtype: np.dtype = INT64) -> Element:
        """An element as it is, or a number or a size in the given type."""
        if isinstance(number, Element):
            return number
        if isinstance(number, int | float | np.generic | np.ndarray):
            with np.errstate(all="ignore"):
                return Element(dtype, np.asarray(number).astype(dtype, copy=False))
        if isinstance(size := proofs.normal(number), int):
            return Element.of(size, dtype)
        return Element(INT64, size, not loops_in(size)).cast(dtype)

    @property
    def constant(self) -> np.ndarray | None:
        return self.content if isinstance(self.content, np.ndarray) else None

    @property
    def expr(self) -> Expr | None:
        if isinstance(self.content, np.ndarray):
            return int(self.content) if self.dtype in (INT32, INT64) and not self.content.ndim else None
        return None if isinstance(self.content, Scalar) else proofs.normal(self.content)

    @property
    def node(self) -> Scalar:
        element = type_of(self.dtype)
        if isinstance(self.content, Scalar):
            return self.content
        if not isinstance(self.content, np.ndarray):
            return Apply("arith.index_cast", (Position(self.content),), element)
        if is_float(self.dtype) or self.dtype == BOOL:
            return scalars.number(float(self.content), element)
        half = 1 << element.width - 1
        return scalars.number((int(self.content) + half) % (2 * half) - half, element)

    @property
    def position(self) -> Scalar:
        """As an index, to look an element up with."""
        if (expr := self.expr) is not None:
            return Position(expr)
        return Apply("arith.index_cast", ((self if self.dtype == INT32 else self.cast(INT64)).node,), Position(0).type)

    @property
    def size(self) -> Expr:
        """The host's copy of an integer that depends on no loop."""
        if (expr := self.cast(INT64).expr) is not None:
            return expr
        return sizes.unknown(current().scalar(self.position), SIZE if self.is_natural else ANY)

    @property
    def cannot_be_negative(self) -> bool:
        if self.constant is not None:
            return bool((self.constant >= 0).all())
        return self.is_natural if (expr := self.expr) is None else sizes.is_at_most(0, expr)

    def apply(self, primitive: str, *operands: Any) -> Element:
        if primitive == "where":
            return _selected(self, *_of_one_type(operands[1:]))
        elements = _of_one_type(operands)
        dtype = BOOL if primitive in COMPARISONS or primitive == "isnan" else self.dtype
        if all(element.constant is not None for element in elements):
            with np.errstate(all="ignore"):
                return Element.of(PRIMITIVES[primitive].evaluate(*(element.content for element in elements)), dtype)
        return _on_sizes(primitive, elements) or _composed(primitive, *elements) or _op(primitive, elements, dtype)

    def cast(self, dtype: np.dtype) -> Element:
        """A float is truncated toward zero, and an integer wraps around."""
        if dtype == self.dtype:
            return self
        if self.constant is not None:
            is_plain = self.dtype.isbuiltin == dtype.isbuiltin == 1
            return Element.of(self.constant if is_plain else self.constant.astype(np.float64), dtype)
        if dtype == BOOL:
            return ~self.equals(0)
        if (expr := self.expr) is not None and (dtype == INT64 or (dtype == INT32 and proofs.is_bounded(expr))):
            return Element(dtype, self.content, self.is_on_host)
        to = type_of(dtype)
        if is_float(self.dtype) and is_float(dtype) and self.node.type.width == to.width:
            return self.cast(FLOAT32).cast(dtype)
        if is_float(self.dtype) and not is_float(dtype) and to.width < 32:  # What is out of range wraps, as in NumPy.
            return self.cast(INT32).cast(dtype)
        node = _converted(self.node, self.dtype, dtype)
        result = Element(dtype, node, self.is_on_host, self.cannot_be_negative and to.width >= 32)
        if self.is_on_host and is_float(self.dtype) and dtype == INT64:  # A size that went through floats is one again.
            known = SIZE if result.is_natural else (-SIZE[1], SIZE[1])
            return Element.of(sizes.unknown(current().scalar(result.position), known))
        return result

    def marked(self, attribute: str) -> Element:
        """With a unit attribute on the op that makes it, if that is not folded."""
        if not isinstance(node := self.content, Apply):
            return self
        return replace(self, content=replace(node, attributes=(*node.attributes, (attribute, mlir.UnitAttr.get()))))

    def bitcast(self, dtype: np.dtype) -> Element:
        ensure(dtype.itemsize == self.dtype.itemsize, f"{self.dtype} and {dtype} differ in width")
        if self.constant is not None:
            return Element(dtype, self.constant.view(dtype))
        if BOOL in (dtype, self.dtype) or not (is_float(dtype) or is_float(self.dtype)):
            return self.cast(dtype)
        return Element(dtype, Apply("arith.bitcast", (self.node,), type_of(dtype)), self.is_on_host)


def _of_one_type(operands: Sequence[Any]) -> list[Element]:
    dtypes = list(dict.fromkeys(operand.dtype for operand in operands if isinstance(operand, Element))) or [INT64]
    if len(dtypes) > 1:
        ensure(False, f"its operands have the types {dtypes[0]} and {dtypes[1]}")
    return [Element.of(operand, dtypes[0]) for operand in operands]


def _op(primitive: str, elements: Sequence[Element], dtype: np.dtype) -> Element:
    kind, nodes = kind_of(elements[0].dtype), [element.node for element in elements]
    if not (name := getattr(PRIMITIVES[primitive], kind)):
        ensure(False, f"it is not defined on {elements[0].dtype}")
    if primitive in COMPARISONS:
        node = (scalars.compare_floats if kind == "float" else scalars.compare)(name, *nodes)
    else:
        node = scalars.apply(name, *nodes)
    is_on_host = all(element.is_on_host for element in elements)
    is_natural = primitive in _KEEP_THE_SIGN and all(element.cannot_be_negative for element in elements)
    return Element(dtype, node, is_on_host, is_natural)


def _selected(condition: Element, then: Element, otherwise: Element) -> Element:
    ensure(condition.dtype == BOOL, "its condition is not boolean")
    if condition.constant is not None:
        if then.constant is not None and otherwise.constant is not None:
            return Element(then.dtype, np.where(condition.constant, then.constant, otherwise.constant))
        return then if condition.constant else otherwise
    is_on_host = condition.is_on_host and then.is_on_host and otherwise.is_on_host
    if is_on_host and (a := then.expr) is not None and (b := otherwise.expr) is not None:
        return Element.of(sizes.select(condition.node, a, b), then.dtype)
    return Element(then.dtype, scalars.apply("arith.select", condition.node, then.node, otherwise.node), is_on_host)


def _compared(primitive: str, a: Expr, b: Expr) -> bool | None:
    """None unless it is proved either way."""
    if primitive == "eq":
        holds = proofs.is_equal(a, b)
        return holds if holds or sizes.is_at_most(a + 1, b) or sizes.is_at_most(b + 1, a) else None
    least = a + (primitive == "lt")
    holds = sizes.is_at_most(least, b)
    return holds if holds or sizes.is_at_most(b + 1, least) else None


def _converted(node: Scalar, source: np.dtype, dtype: np.dtype) -> Scalar:
    """In one op."""
    to = type_of(dtype)
    if is_float(source) and is_float(dtype):
        return Apply("arith.extf" if to.width > node.type.width else "arith.truncf", (node,), to)
    if is_float(dtype):
        return Apply("arith.sitofp" if is_signed(source) else "arith.uitofp", (node,), to)
    if is_float(source):
        return Apply("arith.fptosi" if is_signed(dtype) else "arith.fptoui", (node,), to)
    return scalars.resized(node, to, is_signed(source))


def _on_sizes(primitive: str, elements: Sequence[Element]) -> Element | None:
    """The result as a polynomial or a truth value, if the operands are polynomials and that is possible."""
    if len(elements) != 2 or (a := elements[0].expr) is None or (b := elements[1].expr) is None:
        return None
    dtype, is_on_host = elements[0].dtype, all(element.is_on_host for element in elements)
    result: Expr
    match primitive:
        case "add" | "sub" | "mul":
            result = a + b if primitive == "add" else a - b if primitive == "sub" else a * b
        case "lt" | "le" | "eq":
            return None if (holds := _compared(primitive, a, b)) is None else Element.of(holds, BOOL)
        case "min" | "max" if is_on_host or sizes.is_at_most(a, b) or sizes.is_at_most(b, a):
            result = (sizes.minimum if primitive == "min" else sizes.maximum)(a, b)
        case "floordiv" if is_on_host:
            result = sizes.floordiv(a, b)
        case "div" if is_on_host and sizes.is_at_most(0, b) and proofs.is_bounded(a):
            result = sizes.truncdiv(a, b)
        case "mod" | "rem" if is_on_host:
            return elements[0] - elements[0].apply("floordiv" if primitive == "mod" else "div", *elements) * elements[1]
        case _:
            return None
    return Element.of(result, dtype)


def _composed(primitive: str, a: Element, b: Element | None = None) -> Element | None:
    """The result in terms of other primitives, where MLIR has no op for it or its op could trap."""
    kind = kind_of(a.dtype)
    if b is None:
        match primitive:
            case "isnan" if kind == "float":
                return Element(BOOL, scalars.compare_floats("uno", a.node, a.node), a.is_on_host)
            case "isnan":
                return Element.of(False, BOOL)
            case "neg" if kind != "float":
                return 0 - a
            case "abs" if kind != "float":
                return a if kind == "unsigned" else a.maximum(-a)
        return None
    if primitive in ("and", "or") and a.dtype == BOOL:
        for known, other in ((a, b), (b, a)):
            if known.constant is not None:
                return other if bool(known.constant) == (primitive == "and") else known
    if primitive in ("floordiv", "mod"):
        return _floored(primitive, a, b)
    if primitive in ("div", "rem") and kind != "float" and not (b.constant is not None and b.constant > 0):
        is_minus_one = b.equals(-1) if kind == "signed" else Element.of(False, BOOL)
        result = _op(primitive, [a, (b.equals(0) | is_minus_one).where(Element.of(1, a.dtype), b)], a.dtype)
        return is_minus_one.where(-result, result)
    return None


def _floored(primitive: str, a: Element, b: Element) -> Element:
    remainder = a.apply("rem", a, b)
    if kind_of(a.dtype) == "unsigned" or (a.cannot_be_negative and b.cannot_be_negative):
        return remainder if primitive == "mod" else a / b
    is_off = ~remainder.equals(0) & ((remainder < 0) ^ (b < 0))
    if primitive == "floordiv":
        return a / b - is_off.cast(a.dtype)
    result = is_off.where(remainder + b, remainder)
    return a.apply("copysign", result, b) if is_float(a.dtype) else result
