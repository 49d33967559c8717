"""A tensor in each of its forms: constant, listed element by element, stored by an op, or a formula to be inlined."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from math import prod
from typing import Any, TypeAlias

import numpy as np

from iree_fusion_ext.frontends.tensors import broadcasting, proofs, sizes
from iree_fusion_ext.frontends.tensors.arithmetic import Arithmetic
from iree_fusion_ext.frontends.tensors.dtypes import BOOL, FLOAT32, HALVES, INT64, can_be_stored, type_of
from iree_fusion_ext.frontends.tensors.elements import Element
from iree_fusion_ext.frontends.tensors.errors import ensure, expect
from iree_fusion_ext.frontends.tensors.scope import current
from iree_fusion_ext.ir import build, build_linalg, scalars, withheld
from iree_fusion_ext.ir.bindings import Value, mlir
from iree_fusion_ext.ir.expr import Expr, Index, Loop, loops_in, static, terms
from iree_fusion_ext.ir.facts import SIZE
from iree_fusion_ext.ir.memo import lazy
from iree_fusion_ext.ir.nest import Nest, Output
from iree_fusion_ext.ir.scalars import Apply, Outer, Read

Place: TypeAlias = tuple[Element, ...]
MAX_LISTED = 64
"""Up to this many elements are computed one by one while the model is read."""
MAX_FOLDED = 1 << 16
"""A constant that is computed from smaller ones may have this many elements."""


class Tensor(Arithmetic):
    is_free_to_read = True
    """False for a formula with arithmetic in it, which every reader would repeat."""

    def __init__(self, shape: Sequence[Expr], dtype: np.dtype) -> None:
        self._shape, self.dtype = tuple(shape), dtype
        self._scope, self._location = current(), mlir.Location.current

    @property
    def shape(self) -> Index:
        return tuple(map(proofs.normal, self._shape))

    @property
    def rank(self) -> int:
        return len(self._shape)

    @property
    def value(self) -> Value:
        """The tensor in the IR. It is built when first needed, in the block where the tensor was defined."""
        return build.cast(self._built, build.tensor_type(self.shape, type_of(self.dtype)))

    @lazy
    def _built(self) -> Value:
        with self._scope.entered(), self._location:
            return build.empty(self.shape, type_of(self.dtype)) if 0 in self.shape else self._build()

    def _build(self) -> Value:
        loops = new_loops(self.shape)
        element = self._element(tuple(map(Element.of, loops)))
        if element.constant is not None:
            return build.fill(self.shape, element.node)
        return build_linalg.generic(Nest(loops, (Output(element.node, loops),)))[0]

    def __getitem__(self, index: Any) -> Element:
        place = tuple(map(Element.of, index if isinstance(index, tuple | list) else [index]))
        ensure(len(place) == self.rank, "an operand has the wrong rank")
        return Element.of(0, self.dtype) if 0 in self._shape else self._element(place)

    def _element(self, place: Place) -> Element:
        return self._read(place)

    def _read(self, place: Place) -> Element:
        """An operand of the op if linalg's maps can say where it is, and otherwise a look-up."""
        index = tuple(expr for coordinate in place if (expr := coordinate.expr) is not None)
        used = [loop for expr in index for loop in loops_in(expr)]
        if len(index) == self.rank and len(set(used)) == len(used) and all(map(_is_mapped, index, self.shape)):
            return Element(self.dtype, Read(self.value, index), is_on_host=False)
        operands = (Outer(self.value), *(coordinate.position for coordinate in place))
        return Element(self.dtype, Apply("tensor.extract", operands, type_of(self.dtype)), is_on_host=False)

    def stored(self) -> Tensor:
        """The tensor as something that is read from memory."""
        return self

    def settled(self) -> Tensor:
        """The tensor as something that can be read many times without repeating any work."""
        return self if self.is_free_to_read else self.stored()

    def elements(self, what: str = "operand") -> list[Element]:
        """All of them, in row-major order."""
        expect(all(isinstance(size, int) for size in self.shape), f"the length of its {what} must be known")
        # The host lacks halves and most functions, so the device computes what is not listed.
        source = self if isinstance(self, Listed) else Stored(self.value, self.shape, self.dtype)
        return [source[place] for place in places_in(self.shape)]

    def item(self, what: str = "operand") -> Element:
        for size in self.shape:
            sizes.require_equal(size, 1, f"its {what} must have one element")
        return self.elements()[0]

    def apply(self, primitive: str, *operands: Any) -> Tensor:
        chooser = next(number for number, operand in enumerate(operands) if operand is self)
        return elementwise(lambda *elements: elements[chooser].apply(primitive, *elements), *operands)

    def cast(self, dtype: np.dtype) -> Tensor:
        if dtype == self.dtype:
            return self
        if self.dtype in HALVES and dtype == FLOAT32 and not (isinstance(self, Constant) and is_small(self.shape)):
            return Widened(self.settled())
        return elementwise(lambda element: element.cast(dtype), self)


def _is_mapped(coordinate: Expr, size: Expr) -> bool:
    if isinstance(coordinate, int):
        return coordinate == 0 and size == 1
    if isinstance(coordinate, Loop):
        return proofs.is_equal(coordinate.size, size)
    is_linear = all(len(loops) == 1 and isinstance(loops[0], Loop) and step > 0 for loops, step in terms(coordinate))
    return is_linear and sorted(loop.reduction for loop in loops_in(coordinate)) == [False, True]  # A sliding window.


def new_loops(shape: Sequence[Expr], reduction: bool = False) -> tuple[Loop, ...]:
    loops = tuple(Loop(proofs.normal(size), reduction) for size in shape)
    for loop in loops:
        current().facts.ranges[loop] = (0, max(0, loop.size - 1)) if isinstance(loop.size, int) else SIZE
    return loops


def count_of(shape: Sequence[Expr]) -> int | None:
    """The number of elements, if it is static."""
    return prod(numbers(shape)) if all(isinstance(size, int) for size in shape) else None


def numbers(sizes: Iterable[Expr]) -> tuple[int, ...]:
    """Sizes that the caller knows to be static."""
    return tuple(map(static, sizes))


def places_in(shape: Sequence[Expr]) -> list[Place]:
    """Those of a static shape, in row-major order."""
    return [tuple(map(Element.of, index)) for index in np.ndindex(numbers(shape))]


def arranged(elements: Sequence[Element], shape: Sequence[Expr]) -> np.ndarray:
    return np.array(elements, object).reshape(numbers(shape))


def is_small(shape: Sequence[Expr], limit: int = MAX_LISTED) -> bool:
    return (count := count_of(shape)) is not None and count <= limit


def is_worth_folding(shape: Sequence[Expr], dtype: np.dtype) -> bool:
    """Of a broadcast constant. Positions and masks go on to be computed with, but other numbers are best left small."""
    return dtype in (BOOL, INT64) and is_small(shape, MAX_FOLDED)


class Stored(Tensor):
    def __init__(self, value: Value, shape: Sequence[Expr], dtype: np.dtype) -> None:
        super().__init__(shape, dtype)
        self._built = build.cast(value, build.tensor_type(self.shape, type_of(dtype)))


class Listed(Tensor):
    """A few elements that are each known for themselves, as those of a shape are."""

    def __init__(self, array: np.ndarray, dtype: np.dtype) -> None:
        super().__init__(array.shape, dtype)
        self.array = array

    def with_array(self, array: np.ndarray) -> Listed:
        return listed(array, self.dtype)

    def _item_at(self, index: tuple[int, ...]) -> Element:
        return self.array[index]

    def _element(self, place: Place) -> Element:
        index = [coordinate.expr for coordinate in place]
        if len(known := tuple(at for at in index if isinstance(at, int))) == self.rank:
            is_inside = all(0 <= at < size for at, size in zip(known, self.array.shape, strict=True))
            ensure(is_inside, "a position is outside a tensor")
            return self._item_at(known)
        is_single = self.array.size == 1 and None not in index
        return self._item_at((0,) * self.rank) if is_single else self._read(place)

    def _build(self) -> Value:
        def chosen(array: np.ndarray | Element, loops: Sequence[Loop]) -> scalars.Scalar:
            if isinstance(array, Element):
                return array.node
            return scalars.chosen_by(loops[0], [chosen(row, loops[1:]) for row in array])

        loops = new_loops(self.shape)
        return build_linalg.generic(Nest(loops, (Output(chosen(self.array[()], loops), loops),)))[0]


class Constant(Listed):
    def __init__(self, array: np.ndarray) -> None:
        super().__init__(array, array.dtype)
        self._scope = self._scope.root

    def with_array(self, array: np.ndarray) -> Constant:
        return Constant(np.asarray(array))

    def _item_at(self, index: tuple[int, ...]) -> Element:
        return Element(self.dtype, np.asarray(self.array[index]))

    def _build(self) -> Value:
        return withheld.constant(self.array, type_of(self.dtype))


class Formula(Tensor):
    """Its elements are computed by whatever reads them, until something needs it in memory."""

    def __init__(
        self,
        shape: Sequence[Expr],
        dtype: np.dtype,
        formula: Callable[..., Element],
        *,
        is_free_to_read: bool = False,
        builder: Callable[[], Value] | None = None,
    ) -> None:
        super().__init__(shape, dtype)
        self._formula, self.is_free_to_read, self._builder = formula, is_free_to_read, builder
        self._last: tuple[Sequence[object], Element] | None = None

    def _element(self, place: Place) -> Element:
        if "_built" in vars(self) and not self.is_free_to_read:
            return self._read(place)
        # A formula that names an operand twice must not double the work at each level.
        key = [current(), *(coordinate if (at := coordinate.expr) is None else at for coordinate in place)]
        if self._last is None or self._last[0] != key:
            self._last = key, self._formula(*place)
        return self._last[1]

    def _build(self) -> Value:
        return self._builder() if self._builder else super()._build()

    def stored(self) -> Tensor:
        return Stored(self.value, self.shape, self.dtype)


class Widened(Tensor):
    """Halves as f32. They stay narrow in memory, and each reader widens what it reads."""

    def __init__(self, narrow: Tensor) -> None:
        super().__init__(narrow.shape, FLOAT32)
        self.narrow = narrow

    def _element(self, place: Place) -> Element:
        return self.narrow[place].cast(FLOAT32)

    def stored(self) -> Tensor:
        return Widened(self.narrow.stored())

    def cast(self, dtype: np.dtype) -> Tensor:
        return self.narrow if dtype == self.narrow.dtype else super().cast(dtype)


def listed(elements: Any, dtype: np.dtype = INT64) -> Listed:
    """A tensor of one element, or of a list or an array of them. Numbers and sizes take the type."""
    given = elements if isinstance(elements, np.ndarray) else np.array(elements, object)
    typed = [Element.of(element, dtype) for element in given.flat]
    if all(element.constant is not None for element in typed):
        return Constant(np.array([element.constant for element in typed], dtype).reshape(given.shape))
    return Listed(np.array(typed, object).reshape(given.shape), dtype)


def tabulate(shape: Sequence[Expr], formula: Callable[..., Element], **options: Any) -> Tensor:
    """The tensor that holds `formula(i, j, ...)` at each place. A small one is computed now if the host can."""
    shape = tuple(map(proofs.normal, shape))
    is_candidate = is_small(shape) and 0 not in shape
    first = formula(*map(Element.of, [0] * len(shape) if is_candidate else new_loops(shape)))
    if count_of(shape) == 0:
        return Constant(np.zeros(numbers(shape), first.dtype))
    if is_candidate and first.is_on_host:
        elements = [formula(*place) for place in places_in(shape)]
        if all(element.is_on_host for element in elements):
            return listed(arranged(elements, shape), first.dtype)
    return Formula(shape, first.dtype, formula, **options)


def full(shape: Sequence[Expr], number: Any, dtype: np.dtype) -> Tensor:
    element, shape = Element.of(number, dtype), tuple(map(proofs.normal, shape))
    if element.constant is not None and is_worth_folding(shape, dtype):
        return Constant(np.broadcast_to(element.constant, numbers(shape)))
    return tabulate(shape, lambda *place: element, is_free_to_read=element.is_on_host)


def arange(count: Expr) -> Tensor:
    if is_small([count := proofs.normal(count)], MAX_FOLDED):
        return Constant(np.arange(static(count), dtype=np.int64))
    return tabulate([count], lambda position: position, is_free_to_read=True)


def stretched(x: Tensor, shape: Sequence[Expr]) -> Tensor:
    """`x` with each axis as long as that of `shape` or of the static size 1. It may have fewer axes."""
    own, wanted = x.shape, tuple(shape)[len(shape) - x.rank :]
    target = [1 if size == 1 else other for size, other in zip(own, wanted, strict=True)]
    if all(map(proofs.is_equal, own, target)):
        return x
    if isinstance(x, Widened):
        return Widened(stretched(x.narrow, shape))
    return Stored(broadcasting.repeated(x.value, own, target), target, x.dtype)


def at_end_of(place: Place, x: Tensor) -> Element:
    """The element of a stretched tensor that is broadcast to `place`."""
    pairs = zip(place[len(place) - x.rank :], x.shape, strict=True)
    # A loop of one iteration stays, so that the rules see an operand that is read whole.
    return x[[0 if size == 1 != getattr(at.expr, "size", None) else at for at, size in pairs]]


def elementwise(formula: Callable[..., Element], *operands: Any) -> Tensor:
    """The formula on each element of tensors that broadcast together. Other operands are passed as they are."""
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    shape = broadcasting.common_shape([tensor.shape for tensor in tensors])
    if (folded := _folded(formula, operands, shape)) is not None:
        return folded

    def prepared(x: Tensor) -> Tensor:
        is_repeated = [size for size in x.shape if size != 1] != [size for size in shape if size != 1]
        return stretched(x.settled() if is_repeated else x, shape)

    given = [prepared(operand) if isinstance(operand, Tensor) else operand for operand in operands]
    return tabulate(
        shape, lambda *place: formula(*(at_end_of(place, x) if isinstance(x, Tensor) else x for x in given))
    )


def _folded(formula: Callable[..., Element], operands: Sequence[Any], shape: Index) -> Constant | None:
    """None unless all operands are constant. Weights in a narrow type are left as they are, for kernels to widen."""
    arrays = [operand.array for operand in operands if isinstance(operand, Constant)]
    others = [operand for operand in operands if not isinstance(operand, Constant)]
    if not all(isinstance(other, int | float | np.generic) for other in others) or count_of(shape) == 0:
        return None

    def result(take: Callable[[np.ndarray], np.ndarray]) -> np.ndarray | None:
        given = (Element(x.dtype, take(x.array)) if isinstance(x, Constant) else x for x in operands)
        return formula(*given).constant

    largest = max(arrays, key=lambda array: array.size)
    if not is_small(shape):
        sample = result(lambda array: np.asarray(array[(0,) * array.ndim]))
        widens = sample is None or (largest.itemsize < min(4, sample.itemsize) and largest.dtype != BOOL)
        if (widens and can_be_stored(largest.dtype)) or not is_small(shape, max(MAX_FOLDED, largest.size)):
            return None
    array = result(lambda array: array)
    return None if array is None else Constant(np.broadcast_to(array, numbers(shape)))
