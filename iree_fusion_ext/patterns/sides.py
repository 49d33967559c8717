"""The two terms that a pattern's function gives."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from itertools import islice

from iree_fusion_ext.errors import UsageError
from iree_fusion_ext.ir.expr import Loop
from iree_fusion_ext.patterns.terms import AXES_OF, Operand, Term, Weights


class Sides:
    def __init__(self, function: Callable[..., tuple[Term, Term] | Iterator[Term]]) -> None:
        parameters = inspect.signature(function, eval_str=True).parameters.values()
        self._operands = [(Weights if given.annotation is Weights else Operand)(given.name) for given in parameters]
        self._function, name = function, function.__name__
        given = function(*self._operands)
        first = list(islice(given, 1)) if isinstance(given, Iterator) else given
        count = 1 if isinstance(given, Iterator) else 2
        if not (isinstance(first, tuple | list) and len(first) == count and all(isinstance(x, Term) for x in first)):
            raise UsageError(f"the pattern {name} must return two terms, or yield them: before, after")
        self.before: Term = first[0]
        if isinstance(self.before, Operand) or not {*self._operands} <= {*self.before.walk()}:
            raise UsageError(f"the first term of {name} must compute something of all its parameters")

    def after(self, axes_of: Callable[[Term], list[Loop]]) -> Term | None:
        """For one match. None if the function ends without a second term."""
        token = AXES_OF.set(axes_of)
        try:
            after = next(islice(self._function(*self._operands), 1, None), None)
        finally:
            AXES_OF.reset(token)
        if not isinstance(after, Term | None):
            raise TypeError(f"the second term is a {type(after).__name__}")
        return after
