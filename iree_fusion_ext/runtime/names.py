"""The names of a function's inputs and results, and of their axes."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from difflib import get_close_matches
from functools import cached_property
from typing import Any, TypeVar

from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.runtime.signature import DTYPES

NAMES = "iree_fusion.names"
"""The attribute of an imported module that holds them, and the entry of a function's reflection data."""
_VERSION = 1
_MOST_LISTED = 6

T = TypeVar("T")


@dataclass(frozen=True)
class Named:
    name: str
    axes: Sequence[str] = ()
    """Empty where an axis has no name."""
    is_cache: bool = False
    """The call appends to it, in place."""

    @cached_property
    def named_axes(self) -> list[tuple[int, str]]:
        """Some exporters call every open axis `?` or `None`, which ties none to another."""
        return [(axis, name) for axis, name in enumerate(self.axes) if name != "None" and any(map(str.isalpha, name))]


@dataclass(frozen=True)
class Names:
    inputs: Sequence[Named] = field(default_factory=list)
    outputs: Sequence[Named] = field(default_factory=list)

    def to_json(self) -> str:
        return json.dumps({"version": _VERSION, **asdict(self)})

    @staticmethod
    def from_json(text: str) -> Names:
        """Empty if they are of a later version."""
        fields = json.loads(text)
        if fields.get("version") != _VERSION:
            return Names()
        return Names(*([Named(**entry) for entry in fields[side]] for side in ("inputs", "outputs")))

    @cached_property
    def ties_axes(self) -> bool:
        """Whether two axes of the inputs have one name."""
        names = [name for named in self.inputs for _, name in named.named_axes]
        return len(set(names)) < len(names)

    def check_axes(self, shapes: Sequence[Sequence[int]]) -> None:
        seen: dict[str, tuple[int, str]] = {}
        for named, shape in zip(self.inputs, shapes, strict=False):
            for axis, name in named.named_axes if len(shape) == len(named.axes) else ():
                size, owner = seen.setdefault(name, (shape[axis], named.name))
                if size != shape[axis]:
                    raise FusionError(f"the axis '{name}' is {size} in '{owner}', but {shape[axis]} in '{named.name}'")


class Results(list[T]):
    """A function's results in order, which can also be had by name. `dict(results)` has them all."""

    def __init__(self, values: Iterable[T], names: Sequence[str]) -> None:
        self += values
        self._names = names

    def keys(self) -> Sequence[str]:
        return self._names

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) and key not in self._names:
            raise FusionError(unknown(key, "result", self._names))
        return super().__getitem__(self._names.index(key) if isinstance(key, str) else key)


def split_named(texts: Sequence[T], names: Sequence[str]) -> tuple[list[T], dict[str, str]]:
    """Takes apart the values of a command line, some of which start with `NAME=`."""
    first, by_name = [], {}
    for text in texts:
        name = next((name for name in names if isinstance(text, str) and text.startswith(f"{name}=")), None)
        if name is None or name in DTYPES:
            first.append(text)
        elif name in by_name:
            raise FusionError(f"'{name}' is given twice")
        else:
            by_name[name] = str(text).removeprefix(f"{name}=")
    return first, by_name


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(f"'{name}'" for name in names[:_MOST_LISTED]) + more


def unknown(name: str, kind: str, known: Sequence[str]) -> str:
    close = get_close_matches(name, known, 1)
    advice = f"did you mean '{close[0]}'?" if close else f"there are {listed(known)}" if known else "none has a name"
    return f"there is no {kind} '{name}'; {advice}"


def in_order(names: Sequence[str], first: Sequence[T], by_name: Mapping[str, T], kind: str = "input") -> list[T]:
    """Values that are given by position, and then by name, as one list."""
    if not by_name:
        return list(first)
    rest = names[len(first) :]
    if list(by_name) == rest:
        return [*first, *by_name.values()]
    for name in by_name.keys() - set(rest):
        raise FusionError(f"the {kind} '{name}' is given twice" if name in names else unknown(name, kind, names))
    if missing := [name for name in rest if name not in by_name]:
        raise FusionError(f"no value is given for the {kind}{'s' * (len(missing) > 1)} {listed(missing)}")
    return [*first, *(by_name[name] for name in rest)]
