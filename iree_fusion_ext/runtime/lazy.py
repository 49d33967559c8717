"""Packages that take a second to import, and that compiling does not need. Each loads when it is first used."""

import importlib
from typing import TYPE_CHECKING, Any


class _Lazy:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(importlib.import_module(self._name), attribute)


if TYPE_CHECKING:
    import iree.runtime as rt
    import ml_dtypes
else:
    rt, ml_dtypes = _Lazy("iree.runtime"), _Lazy("ml_dtypes")

__all__ = ["ml_dtypes", "rt"]
