"""The types of a function's arguments and results."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from iree_fusion_ext.errors import FusionError

_OF_NUMPY = {
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "i1": "bool",
    **{f"{sign}i{bits}": f"{'u' * (sign == 'u')}int{bits}" for sign in ("", "s", "u") for bits in (8, 16, 32, 64)},
    "index": "int64",
    "complex<f32>": "complex64",
    "complex<f64>": "complex128",
}
_OF_ML_DTYPES = {
    "bf16": "bfloat16",
    **{f"f8{form}": f"float8_{form.lower()}" for form in ("E4M3FN", "E4M3FNUZ", "E5M2", "E5M2FNUZ", "E8M0FNU")},
}


class _Dtypes(Mapping[str, np.dtype]):
    def __getitem__(self, name: str) -> np.dtype:
        if name in _OF_NUMPY:
            return np.dtype(_OF_NUMPY[name])
        import ml_dtypes  # It is slow to import, and most compilations need none of its types.

        return np.dtype(getattr(ml_dtypes, _OF_ML_DTYPES[name]))

    def __iter__(self) -> Iterator[str]:
        return iter([*_OF_NUMPY, *_OF_ML_DTYPES])

    def __len__(self) -> int:
        return len(_OF_NUMPY) + len(_OF_ML_DTYPES)


DTYPES = _Dtypes()


@lru_cache
def element_name(dtype: np.dtype) -> str:
    return next((name for name, known in DTYPES.items() if known == dtype), str(dtype))


def type_name(array: np.ndarray) -> str:
    return "x".join([*map(str, array.shape), element_name(array.dtype)])


@dataclass(frozen=True)
class ValueType:
    element: str
    shape: tuple[int | None, ...] | None
    """None for a plain scalar; a None within it is a dynamic size."""

    @staticmethod
    def parse(text: str) -> ValueType:
        tensor = re.fullmatch(r"tensor<((?:(?:\d+|\?)x)*)([^,]+)(?:,.*)?>", text)
        if tensor is None:
            return ValueType(text, None)
        return ValueType(tensor[2], tuple(None if size == "?" else int(size) for size in tensor[1].split("x")[:-1]))

    @property
    def is_any_array(self) -> bool:
        """IREE's Torch importer forgets the type of an input that is never read."""
        return self.element == "!hal.buffer_view"

    @property
    def dtype(self) -> np.dtype:
        if self.element not in DTYPES:
            raise FusionError(f"NumPy has no type for {self.element}")
        return DTYPES[self.element]

    def accepts(self, array: np.ndarray) -> bool:
        if self.is_any_array:
            return True
        shape = self.shape or ()
        fits = len(shape) == array.ndim and all(
            want in (None, have) for want, have in zip(shape, array.shape, strict=True)
        )
        # MLIR's plain integers have no sign, so either kind of NumPy integer will do.
        signless = {array.dtype.kind, self.dtype.kind} <= set("iu") and array.itemsize == self.dtype.itemsize
        return fits and (array.dtype == self.dtype or signless)

    def __str__(self) -> str:
        return "x".join([*("?" if size is None else str(size) for size in self.shape or ()), self.element])


@dataclass(frozen=True)
class Signature:
    inputs: tuple[ValueType, ...]
    outputs: tuple[ValueType, ...]

    @staticmethod
    @lru_cache
    def parse(declaration: str) -> Signature:
        """Reads the `iree.abi.declaration` of a function."""
        inputs, _, outputs = declaration.rpartition(") -> (")

        def types(text: str) -> tuple[ValueType, ...]:
            found = re.findall(r"[(,] ?%[^:]*: (tensor<(?:[^<>]|<[^<>]*>)*>|[\w!.]+)", text)
            return tuple(map(ValueType.parse, found))

        return Signature(types(inputs), types("(" + outputs))
