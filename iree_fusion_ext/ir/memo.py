"""Results that are remembered for as long as they hold, since each question to the bindings takes microseconds."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, Generic, TypeVar, cast

from iree_fusion_ext.ir.bindings import Attribute, Type

Table = dict[Hashable, Any]
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class Memo:
    """Decorates functions of hashable arguments. Outside `scope` it remembers nothing."""

    def __init__(self) -> None:
        self._table: ContextVar[Table | None] = ContextVar("table", default=None)

    @contextmanager
    def scope(self, table: Table | None = None) -> Iterator[None]:
        token = self._table.set({} if table is None else table)
        try:
            yield
        finally:
            self._table.reset(token)

    def __call__(self, function: F) -> F:
        current = self._table.get

        @wraps(function)
        def remembering(*arguments: Hashable) -> Any:
            if (table := current()) is None:
                return function(*arguments)
            if (result := table.get(key := (function, arguments), table)) is table:
                result = table[key] = function(*arguments)
            return result

        return cast(F, remembering)


class lazy(Generic[T]):
    """`functools.cached_property` without its lock, which takes longer than most of our properties."""

    def __init__(self, function: Callable[[Any], T]) -> None:
        self._function = function

    def __get__(self, instance: object, owner: type) -> T:
        value = instance.__dict__[self._function.__name__] = self._function(instance)
        return value


of_context = Memo()
"""For functions of types and attributes, which last as long as their context."""
of_unchanged_ir = Memo()
"""For functions of ops and values. Its scope is a stretch in which no op is changed or erased."""


@of_context
def spelled(thing: Type | Attribute) -> str:
    return str(thing)
