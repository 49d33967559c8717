"""Defines a rule: a function that checks its conditions and returns a plan. Only the driver changes IR."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeAlias, TypeVar, get_args

from iree_fusion_ext.errors import UsageError
from iree_fusion_ext.ir.bindings import Operation, Value
from iree_fusion_ext.ir.tensors import View

NO_MATCH = "no-match"
Stage: TypeAlias = Literal["graph", "schedule", "dispatch"]


@dataclass(frozen=True)
class Gain:
    """What a rewrite saves on each call. Negative amounts are what it adds."""

    dispatches: float = 0
    bytes: float = 0
    operations: float = 0


@dataclass(frozen=True)
class Plan:
    replaces: Sequence[Operation]
    build: Callable[[], Sequence[Value | None] | Value]
    """Gives one value for each result of `replaces`, or None for a result that only those ops use."""
    summary: str = ""
    at: Operation | None = None
    """The op before which to build; by default the last one replaced."""
    gain: Gain | None = None
    """None for a rewrite that always pays."""
    members: int = 1
    """How many ops of the model the rewrite joins."""
    absorbs: Sequence[Operation] = ()
    """Ops that can no longer be seen in the result, for the record."""
    details: Callable[[], Sequence[str]] = tuple
    """Gives what was made of them as text, for `explain`."""


class Refusal(Exception):
    def __init__(self, code: str, reason: str, *, legal: bool = False) -> None:
        super().__init__(reason)
        self.code = code
        self.reason = reason
        self.legal = legal


class NearMiss(Refusal):
    """A pattern has matched only in part."""

    def __init__(self, reason: str, matched: int) -> None:
        super().__init__(NO_MATCH, reason)
        self.matched = matched


def require(condition: object, code: str, reason: str) -> None:
    """Refuses a rewrite that would be wrong."""
    if not condition:
        raise Refusal(code, reason)


@dataclass(frozen=True)
class Pattern:
    on: type[View]
    function: Callable[..., Plan | None]

    @property
    def code(self) -> str:
        return self.function.__name__.replace("_", "-")

    @property
    def is_built_in(self) -> bool:
        return self.function.__module__.startswith("iree_fusion_ext.rules")

    @property
    def synopsis(self) -> str:
        return (inspect.getdoc(self.function) or "").partition("\n")[0]

    @cached_property
    def options(self) -> list[str]:
        parameters = inspect.signature(self.function).parameters.values()
        return [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]


@dataclass
class Rule:
    name: str
    stage: Stage
    patterns: dict[str, Pattern] = field(default_factory=dict)
    by_default: bool = False
    """It is a plugin's, and joins the default pipelines."""

    @property
    def symbol(self) -> str:
        """What a transform script calls."""
        return "fusion." + self.name.replace("-", "_")


REGISTRY: dict[str, Rule] = {}
F = TypeVar("F", bound=Callable[..., Any])


def rule(name: str, *, on: type[View], stage: Stage = "graph", by_default: bool = False) -> Callable[[F], F]:
    """Adds the function to the rule `name`. It is called with each op that the view `on` matches.

    It returns a Plan, or None for an op that is no candidate. Its keyword-only parameters are options for scripts.
    """
    if not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", name) or name == "none":
        raise UsageError(f"'{name}' cannot name a rule: use lower-case words joined by hyphens")
    if not (isinstance(on, type) and issubclass(on, View) and on.ROOTS):
        raise UsageError(f"rule '{name}': `on` takes a view, such as Elementwise or View.named('tensor.pad')")
    if stage not in get_args(Stage) or (by_default and stage != "graph"):
        raise UsageError(f"rule '{name}': the stages are {', '.join(get_args(Stage))}; `by_default` needs the first")

    def register(function: F) -> F:
        pattern = Pattern(on, function)
        REGISTRY.setdefault(name, Rule(name, stage)).patterns[pattern.code] = pattern
        REGISTRY[name].by_default |= by_default
        return function

    return register


def is_built_in(name: str) -> bool:
    return all(pattern.is_built_in for pattern in rule_named(name).patterns.values())


def rule_named(name: str) -> Rule:
    if name not in REGISTRY:
        raise UsageError(f"there is no rule '{name}'; the rules are {', '.join(sorted(REGISTRY))}")
    return REGISTRY[name]
