"""Recognizes a schedule that has been written out before, as those of repeated layers have."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

from iree_fusion_ext.backends.executable import Executable
from iree_fusion_ext.ir import memo
from iree_fusion_ext.ir.bindings import Attribute, Type, Value
from iree_fusion_ext.ir.expr import Dynamic, Polynomial

_PLAIN = (int, float, str, type(None), Type, Attribute)
_NAMED = (Value, Dynamic)


@cache
def _field_names(kind: type) -> list[str]:
    return [each.name for each in reversed(fields(kind))]


def _fingerprint(root: object) -> tuple[Hashable, list[Any]]:
    """Equal for data that differ only in which values, loops and nodes they name. Also those, in the order met."""
    words: list[Any] = []
    numbers: dict[Any, int] = {}
    pending: list[Any] = [root]
    while pending:
        each = pending.pop()
        kind: Any = type(each)
        if isinstance(each, _PLAIN):
            words += kind, each
        elif isinstance(each, Polynomial | tuple | list | Mapping):
            parts = each.terms if isinstance(each, Polynomial) else each.items() if isinstance(each, Mapping) else each
            words += kind, len(parts)
            pending += parts
        else:
            if isinstance(each, _NAMED) or kind.__eq__ is object.__eq__:
                if each in numbers:
                    words += "again", numbers[each]
                    continue
                numbers[each] = len(numbers)
            if isinstance(each, _NAMED):
                words += ("size", each.usual) if isinstance(each, Dynamic) else ("value", each.type)
            else:
                assert is_dataclass(each)
                words.append(kind)
                pending += [getattr(each, name) for name in _field_names(kind)]
    return tuple(words), list(numbers)


@memo.of_context
def _slot(fingerprint: Hashable) -> list[Executable]:
    return []


def written_once(source: object, write: Callable[[], Executable]) -> Executable:
    """`write` must depend on `source` alone."""
    fingerprint, named = _fingerprint(source)
    slot = _slot(fingerprint)
    if not slot:
        slot.append(_renamed(write(), {each: number for number, each in enumerate(named)}.__getitem__))
    return _renamed(slot[0], named.__getitem__)


def _renamed(executable: Executable, name: Callable[[Any], Any]) -> Executable:
    operands = (executable.workload, executable.inputs, executable.scalars, executable.sizes)
    return Executable(executable.text, *(list(map(name, each)) for each in operands))
