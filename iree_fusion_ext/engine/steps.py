"""Calls back after each step of a script.

The interpreter has no hook for that, and the wheel cannot define an op. So each step is followed by a `transform.yield`
that Python implements. A real terminator is never applied, and no model holds one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial

from iree_fusion_ext.ir import build
from iree_fusion_ext.ir.bindings import Operation, mlir, transform

_callbacks: ContextVar[Sequence[Callable[[], None]]] = ContextVar("callbacks")


@dataclass(frozen=True)
class Step:
    op: str
    rules: Sequence[str]
    location: str

    def __str__(self) -> str:
        return f"{', '.join(self.rules) or self.op} ({self.location})"


class _Pause(transform.TransformOpInterface):
    @staticmethod
    def apply(op: Operation, rewriter: object, results: object, state: object) -> object:
        _callbacks.get()[op.attributes["step"].value]()
        return transform.DiagnosedSilenceableFailure.Success

    @staticmethod
    def allow_repeated_handle_operands(op: Operation) -> bool:
        return False


@contextmanager
def watching(
    context: mlir.Context, steps: Sequence[tuple[Operation, Step]], after: Callable[[Step], None]
) -> Iterator[None]:
    """`after` is called from C++, so it must not raise."""
    _Pause.attach("transform.yield", context=context)
    pauses = []
    for number, (op, _) in enumerate(steps):
        with context, op.location, mlir.InsertionPoint.after(op):
            pauses.append(build.create("transform.yield", [], [], step=build.integer(number)))
    token = _callbacks.set([partial(after, step) for _, step in steps])
    try:
        yield
    finally:
        _callbacks.reset(token)
        for pause in pauses:
            pause.erase()
