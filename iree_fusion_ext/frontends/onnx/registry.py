"""The table of operators. An operator is a function whose parameters are the node's inputs and attributes."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import numpy as np

from iree_fusion_ext.frontends.tensors.dtypes import FLOAT32, HALVES, is_float
from iree_fusion_ext.frontends.tensors.errors import Unsupported, expect
from iree_fusion_ext.frontends.tensors.tensor import Constant, Tensor

MICROSOFT = "com.microsoft"
ASSERT = "iree_fusion", "Assert"
"""The domain and the name of our own operator for PyTorch's assertions, which ONNX lacks."""

Operand: TypeAlias = Tensor | list[Tensor] | None
"""A list is one of ONNX's sequences. None is an input that is left out, or an optional that is empty."""
Results: TypeAlias = tuple[Operand, ...]
F = TypeVar("F", bound=Callable[..., Operand | Results])


@dataclass(frozen=True)
class Call:
    """What an operator may ask about its node."""

    op_type: str
    opset: int
    used: Sequence[bool]
    """For each output of the node, whether anything needs it."""

    def uses(self, output: int) -> bool:
        return any(self.used[output : output + 1])


_CALL: ContextVar[Call] = ContextVar("call")
this_node = _CALL.get


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Operand | Results]
    widens: bool

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @cached_property
    def _float_defaults(self) -> dict[str, float]:
        """An attribute is an f32, which shows in a model that computes in f64."""
        attributes = (
            parameter for parameter in self._signature.parameters.values() if parameter.kind == parameter.KEYWORD_ONLY
        )
        return {
            attribute.name: float(np.float32(attribute.default))
            for attribute in attributes
            if isinstance(attribute.default, float)
        }

    def bind(self, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> inspect.BoundArguments:
        """An attribute that later operator sets take as an input is passed as a constant tensor."""
        given, parameters = list(inputs), self._signature.parameters
        while given and given[-1] is None:
            given.pop()
        keywords = {**self._float_defaults, **attributes}
        for name, value in attributes.items():
            if name in parameters and parameters[name].kind == inspect.Parameter.POSITIONAL_OR_KEYWORD:
                keywords[name] = Constant(np.array(value, np.int64 if value == [] else None))
        try:
            return self._signature.bind(*given, **keywords)
        except TypeError as error:
            raise _as_refusal(error) from None

    def __call__(self, call: Call, inputs: Sequence[Operand], attributes: Mapping[str, Any]) -> Results:
        floats = [x.dtype for x in inputs if isinstance(x, Tensor) and is_float(x.dtype)]
        bound = self.bind(list(map(widened, inputs)) if self.widens else inputs, attributes)
        token = _CALL.set(call)
        try:
            found = self.function(*bound.args, **bound.kwargs)
        except TypeError as error:
            raise _as_refusal(error) from error
        finally:
            _CALL.reset(token)
        results = [*(found if isinstance(found, tuple) else [found]), *[None] * len(call.used)]
        for number, is_used in enumerate(call.used):
            result = results[number] if is_used else None
            expect(result is not None or not is_used or not number, f"its output {number} is used")
            if isinstance(result, Tensor) and self.widens and result.dtype == FLOAT32 and floats[:1] != [FLOAT32]:
                result = result.cast(floats[0]) if floats and floats[0] in HALVES else result
            results[number] = result.settled() if isinstance(result, Tensor) else result
        return tuple(results[: len(call.used)])


T = TypeVar("T", bound=Operand)


def widened(x: T) -> T:
    """Halves as f32, and anything else as it is."""
    return x.cast(FLOAT32) if isinstance(x, Tensor) and x.dtype in HALVES else x  # type: ignore[return-value]


def _as_refusal(error: TypeError) -> Exception:
    """Python's complaint about the arguments of a call, in terms of the node."""
    if found := re.search(r"unexpected keyword argument '(.*)'|multiple values for argument '(.*)'", str(error)):
        return Unsupported(f"it has the attribute {found[1] or found[2]}")
    if found := re.search(r"missing .*argument:? '(.*)'", str(error)):
        return Unsupported(f"it lacks its {found[1]}")
    return Unsupported("it has too many inputs") if "too many positional" in str(error) else error


OPERATORS: dict[tuple[str, str], Operator] = {}


def _registrar(op_types: Sequence[str], domain: str, widens: bool) -> Callable[[F], F]:
    def register(function: F) -> F:
        OPERATORS.update({(domain, op_type): Operator(function, widens) for op_type in op_types})
        return function

    return register


def computes(*op_types: str, domain: str = "") -> Callable[[F], F]:
    """Registers an operator that is given halves as f32. Its results are rounded to the type of its first float."""
    return _registrar(op_types, domain, widens=True)


def keeps_types(*op_types: str, domain: str = "") -> Callable[[F], F]:
    """Registers an operator that only moves numbers, or that chooses the types of its results."""
    return _registrar(op_types, domain, widens=False)
