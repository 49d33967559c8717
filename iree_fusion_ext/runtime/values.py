"""Arrays in the spelling of IREE's tools: `2x3xf32=1 2 3 4 5 6`, `2x3xf32=@data.bin`, `@data.npy`."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping, Sequence
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import TypeGuard

import numpy as np

from iree_fusion_ext.errors import FusionError, UsageError
from iree_fusion_ext.runtime import elements, memory
from iree_fusion_ext.runtime.names import Names
from iree_fusion_ext.runtime.signature import DTYPES, Signature, ValueType, type_name

DEFAULT_DYNAMIC_SIZE = 8
_DEFAULT_INTEGER_LIMIT = 8
_PRINTED_ELEMENTS = 1024


def parse_values(texts: Sequence[str | np.ndarray], types: Sequence[ValueType] = ()) -> list[np.ndarray]:
    """`types` tells what a bare number is, and an array that NumPy saved as plain bytes."""
    arrays: list[np.ndarray] = []
    # As in IREE's tools, `+` takes a file's next array, and `@` before it then takes only the first.
    left: dict[str, list[np.ndarray] | None] = {text[1:]: None for text in texts if _is_next_array(text)}

    def element(otherwise: str) -> str:
        return types[len(arrays)].element if len(arrays) < len(types) else otherwise

    for text in texts:
        if not isinstance(text, str):
            arrays.append(np.asarray(text))
        elif text.startswith(("@", "*")) or _is_next_array(text):
            mode, name = text[0], text[1:]
            found = _read_npy(Path(name)) if mode == "@" or left.get(name) is None else left[name]
            if not found:
                raise UsageError(f"{name} has no further array")
            if name in left:
                found, left[name] = (found, []) if mode == "*" else (found[:1], found[1:])
            for array in found:
                arrays.append(_typed(array, element("bf16"), name))
        else:
            arrays.append(_parse(text, element("i32")))
    return arrays


def is_npy(name: str) -> bool:
    return name.lower().endswith(".npy")


def _is_next_array(text: str | np.ndarray) -> TypeGuard[str]:
    return isinstance(text, str) and text.startswith("+") and is_npy(text)


def _typed(array: np.ndarray, element: str, name: str) -> np.ndarray:
    """A `.npy` file has no name for bf16 or f8, and keeps only their size."""
    if array.dtype.kind in "biufc":
        return array.astype(array.dtype.newbyteorder("="), copy=False)
    wanted = DTYPES.get(element)
    if wanted is None or wanted.isbuiltin == 1 or array.dtype != np.dtype(f"V{wanted.itemsize}"):
        raise FusionError(f"{name} holds {array.dtype}, not numbers")
    return array.view(wanted)


def file_of(text: str) -> Path | None:
    """The file that a value is read from."""
    name = text[1:] if text.startswith(("@", "*")) or _is_next_array(text) else text.strip().partition("=@")[2]
    return Path(name) if name else None


def _read_npy(path: Path) -> list[np.ndarray]:
    """IREE's tools write several arrays into one file, one after another."""
    arrays: list[np.ndarray] = []
    memory.require_room(path.stat().st_size, str(path))
    with path.open("rb") as file:
        try:
            while file.peek(1) or not arrays:
                arrays.append(np.lib.format.read_array(file))
        except (MemoryError, OverflowError):
            raise FusionError(f"{path} is damaged: its header gives a shape that is too large") from None
        except (ValueError, EOFError, TypeError, SyntaxError, TokenError) as error:
            raise FusionError(f"{path} is not a NumPy .npy file: {error}") from None
    return arrays


def _parse(text: str, bare: str) -> np.ndarray:
    typed = re.fullmatch(r"(?:tensor<)?((?:\d+x)*)([a-z]\w*(?:<\w+>)?)>?(?:=(.*))?", text.strip(), re.DOTALL)
    sizes, element, contents = typed.groups("") if typed and typed[2] not in ("inf", "nan") else ("", bare, text)
    if element not in DTYPES:
        raise UsageError(
            f"'{text[:40]}' has no known element type; write, for example, 2x3xf32=1,2,3,4,5,6 or @data.npy"
        )
    name, dtype = f"'{text[:40]}'", DTYPES[element]
    try:
        shape = tuple(map(int, sizes.split("x")[:-1]))
        size = memory.checked_size(shape, dtype, name)
        if contents.startswith("@"):
            return _read_raw(Path(contents[1:]), size, name).view(dtype).reshape(shape)
        words = re.findall(r"[^\s,\[\]]+", contents)
        flat = elements.converted([elements.parsed(word, dtype) for word in words], element)
    except (ValueError, OverflowError) as error:
        raise UsageError(f"{name} does not hold {element} numbers: {error}") from None
    if flat.size <= 1:
        # A view, so that a shape which the function refuses costs no memory.
        return np.broadcast_to(flat[0] if words else np.zeros((), dtype), shape)
    if flat.size != prod(shape):
        raise UsageError(f"{name} has {flat.size} elements, but its shape takes {prod(shape)}")
    return flat.reshape(shape)


def _read_raw(path: Path, size: int, name: str) -> np.ndarray:
    if (found := path.stat().st_size) != size:
        raise UsageError(f"{path} has {found} bytes, but the shape of {name} takes {size}")
    return np.fromfile(path, np.uint8, size)


def format_value(array: np.ndarray) -> str:
    shown = array.astype(np.int8) if array.dtype == np.bool_ else array

    def nested(part: np.ndarray) -> str:
        if part.ndim <= 1:
            return " ".join(
                f"{number:G}" if isinstance(number, float) else str(number) for number in part.reshape(-1).tolist()
            )
        return "".join(f"[{nested(row)}]" for row in part)

    if array.size <= _PRINTED_ELEMENTS:
        return f"{type_name(array)}={nested(shown)}"
    print(f"showing {_PRINTED_ELEMENTS} of {array.size} elements; --output=@FILE.npy saves them all", file=sys.stderr)
    return f"{type_name(array)}={nested(shown.reshape(-1)[:_PRINTED_ELEMENTS])}..."


def seeded_inputs(
    signature: Signature,
    seed: int = 0,
    sizes: Sequence[int] = (),
    limits: Mapping[int, int] | None = None,
    names: Names | None = None,
) -> list[np.ndarray]:
    """`sizes` are for the dynamic axes, in order, the last repeating, and then axes of one name are alike.

    Integer input `n` stays below `limits[n]`.
    """
    generator = np.random.default_rng(seed)
    remaining, last = list(sizes), sizes[-1] if sizes else DEFAULT_DYNAMIC_SIZE
    axis_names = {
        (n, axis): name for n, named in enumerate(names.inputs if names else ()) for axis, name in named.named_axes
    }
    known: dict[object, int] = {}

    def next_size(place: tuple[int, int]) -> int:
        size = remaining.pop(0) if remaining else None
        first = known.setdefault(axis_names.get(place, place), last if size is None else size)
        return first if size is None else size

    shapes = [
        [next_size((number, axis)) if size is None else size for axis, size in enumerate(kind.shape or ())]
        for number, kind in enumerate(signature.inputs)
    ]
    name = f"an input of the shapes {', '.join('x'.join(map(str, shape)) or '()' for shape in shapes)}"
    # The generator makes 64-bit numbers, whatever they become.
    memory.require_room(sum(memory.checked_size(shape, np.dtype(np.float64), name) for shape in shapes), name)

    def make(number: int, kind: ValueType) -> np.ndarray:
        if kind.is_any_array:
            return np.zeros(1, np.float32)
        shape = shapes[number]
        if kind.dtype.kind not in "iub":
            return np.asarray(generator.standard_normal(shape)).astype(kind.dtype)
        limit = (
            2
            if kind.dtype.kind == "b"
            else min((limits or {}).get(number, _DEFAULT_INTEGER_LIMIT), np.iinfo(kind.dtype).max)
        )
        return np.asarray(generator.integers(0, limit, shape)).astype(kind.dtype)

    return [make(number, kind) for number, kind in enumerate(signature.inputs)]
