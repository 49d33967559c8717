"""Runs rules as patterns of upstream's greedy driver: it prices plans, applies them and logs the outcome."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

from iree_fusion_ext.engine.legalization import Legalization
from iree_fusion_ext.engine.log import Decision, Log, Outcome
from iree_fusion_ext.engine.rule import Gain, NearMiss, Pattern, Plan, Refusal, Rule
from iree_fusion_ext.errors import FusionError, RuleError, UsageError
from iree_fusion_ext.ir import graph, memo, rewriter, stand_ins
from iree_fusion_ext.ir.bindings import Module, Operation, mlir, rewrite
from iree_fusion_ext.ir.labels import is_copy, label_of, work_of
from iree_fusion_ext.ir.module import describe


class NotConvergingError(FusionError):
    """The script's rules keep undoing each other."""


class Pricing(Protocol):
    def nanoseconds(self, gain: Gain) -> float: ...


@dataclass(frozen=True)
class _Attempt:
    driver: Driver
    rule: Rule
    options: Mapping[str, Any]
    op: Operation | None = None


@dataclass
class _Visit:
    """The greedy driver offers an op to each rule in turn until something changes, so they share what they read."""

    key: object = None
    offers: set[int] = field(default_factory=set)
    facts: memo.Table = field(default_factory=dict)

    def note(self, op: Operation, attempt: _Attempt) -> None:
        """A rule's second offer starts a new visit, even at the same address."""
        if (key := (op.name, op)) != self.key or id(attempt) in self.offers:
            self.key, self.offers, self.facts = key, set(), {}
        self.offers.add(id(attempt))


_attempt: ContextVar[_Attempt] = ContextVar("attempt")


def pricing() -> Pricing:
    return _attempt.get().driver.pricing


def option(name: str) -> Any:
    """Of the running rule, whichever of its patterns declares it."""
    return _attempt.get().options.get(name)


def is_forced() -> bool:
    return bool(option("forced"))


def prefer(condition: object, code: str, reason: str) -> None:
    """Declines a legal rewrite that would not pay, unless the rule is forced."""
    if not condition and not is_forced():
        raise Refusal(code, reason, legal=True)


def prefer_gain(gain: Gain, code: str, reason: str) -> None:
    saved = pricing().nanoseconds(gain)
    prefer(saved > 0, code, f"{reason}: about {-saved / 1000:.3g} us slower")


@contextmanager
def considering(op: Operation) -> Iterator[None]:
    """Logs a refusal inside the block against `op` and carries on, for rules that weigh several ops in one plan."""
    attempt = _attempt.get()
    try:
        yield
    except Refusal as refusal:
        outcome: Outcome = "unprofitable" if refusal.legal else "illegal"
        decision = Decision(attempt.rule.name, outcome, refusal.code, refusal.reason, describe(op.location), _site(op))
        forcing_site = _site(attempt.op) if refusal.legal and attempt.op is not None else ""
        members = refusal.matched if isinstance(refusal, NearMiss) else 1
        if (decision := replace(decision, matched_site=forcing_site, members=members)) not in attempt.driver.log:
            for places in stand_ins.places_of(attempt.op or op):
                attempt.driver.log.record(decision.renamed(places))


@dataclass
class Driver:
    pricing: Pricing
    disabled: Collection[str] = ()
    max_rewrites: int | None = None
    """Rewrites after this many are left out, so that a bad one can be found by bisection."""
    skipped: Collection[tuple[str, str]] = ()
    """Rules and locations to leave alone."""
    on_rewrite: Callable[[Decision], None] = lambda decision: None
    on_plan: Callable[[int, Plan], None] = lambda number, plan: None
    """Sees the IR just before each rewrite."""
    log: Log = field(default_factory=Log)
    flags: list[str] = field(default_factory=list)
    """Those that IREE needs for the legalizations so far to hold."""
    rewrites: int = 0
    give_up_after: int = 1_000_000
    _failure: BaseException | None = None
    _visit: _Visit = field(default_factory=_Visit)

    def populate(self, patterns: rewrite.RewritePatternSet, rule: Rule, options: Mapping[str, Any]) -> None:
        """Adds a rule. docs/scripts.md describes the options that every rule takes."""
        known = [
            "forced",
            "disabled",
            "only",
            "always",
            "never",
            *(name for pattern in rule.patterns.values() for name in pattern.options),
        ]
        if unknown := [name for name in options if name not in known]:
            raise UsageError(
                f"rule '{rule.name}' has no option '{unknown[0]}'; it takes {', '.join(dict.fromkeys(known))}"
            )
        if rule.name in self.disabled or options.get("disabled"):
            return
        attempt, self._visit = _Attempt(self, rule, options), _Visit()
        for root in dict.fromkeys(root for pattern in rule.patterns.values() for root in pattern.on.ROOTS):
            patterns.add(root, partial(self._offer, attempt))

    def legalize(self, module: Module, legalizations: Iterable[Legalization]) -> None:
        """Logs each change, and verifies the module after each rule that made one."""
        for legalization in legalizations:
            before = len(self.log.decisions)
            with module.context, module.operation.location as location, _blaming(legalization.name, location):
                for op, message in legalization.function(module):
                    self.log.record(
                        Decision(
                            legalization.name, "required", legalization.code, message, describe(op.location), _site(op)
                        )
                    )
                if len(self.log.decisions) > before:
                    module.operation.verify()
                    self.flags += [legalization.flag] if legalization.flag else []

    @contextmanager
    def holding_failures(self) -> Iterator[None]:
        """For callbacks from C++, which an exception must not cross. `raise_failure` delivers it afterwards."""
        try:
            yield
        except BaseException as failure:
            self._failure = self._failure or failure

    def raise_failure(self) -> None:
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def _offer(self, attempt: _Attempt, candidate: Operation, changes: rewrite.PatternRewriter) -> bool:
        """Returns False for a match, as the bindings want it."""
        before = self.rewrites
        op = candidate.operation
        self._visit.note(op, attempt)
        if "always" in attempt.options and _site(op) in attempt.options["always"]:
            attempt = replace(attempt, options={**attempt.options, "forced": True})
        token = _attempt.set(_Attempt(self, attempt.rule, attempt.options, op))
        with self.holding_failures():
            if self._failure is None and before != self.max_rewrites and _is_open(op, attempt):
                with op.context, op.location, _blaming(attempt.rule.name, op.location):
                    if (found := self._first_plan(attempt, op)) is not None:
                        self._apply(attempt.rule, *found, op, changes)
        _attempt.reset(token)
        return self.rewrites == before

    def _first_plan(self, attempt: _Attempt, op: Operation) -> tuple[Pattern, Plan] | None:
        if self.skipped and any((attempt.rule.name, place) in self.skipped for place in _places(op)):
            return None
        with rewriter.guarded(), memo.of_unchanged_ir.scope(self._visit.facts):
            for pattern in attempt.rule.patterns.values():
                if op.name not in pattern.on.ROOTS:
                    continue
                with considering(op):
                    view = pattern.on.match(op)
                    plan = view and pattern.function(
                        view, **{name: attempt.options[name] for name in pattern.options if name in attempt.options}
                    )
                    if plan is None:
                        continue
                    if not isinstance(plan, Plan) or not any(
                        candidate in plan.replaces for candidate in (op, op.parent)
                    ):
                        raise rewriter.InvalidRewriteError(
                            "it must return None, or a Plan that replaces the matched op"
                        )
                    if plan.gain is not None:
                        prefer_gain(plan.gain, "not-worth-it", plan.summary or pattern.synopsis)
                    return pattern, plan
        return None

    def _apply(self, rule: Rule, pattern: Pattern, plan: Plan, op: Operation, changes: rewrite.PatternRewriter) -> None:
        if self.rewrites >= self.give_up_after:
            raise NotConvergingError(
                f"the rules never converge: '{rule.name}' still applies at "
                f"{describe(op.location)} after {self.rewrites} rewrites"
            )
        # In a folded run, a rewrite counts once for each layer.
        layers = stand_ins.places_of(op)
        if self.max_rewrites is not None and self.rewrites + len(layers) > self.max_rewrites:
            self.max_rewrites = self.rewrites
            return
        decision, had_a_copy = _applied(rule, pattern, plan, op), any(map(is_copy, plan.replaces))
        self.on_plan(self.rewrites + len(layers), plan)
        built = rewriter.replace(changes, plan.replaces, plan.build, plan.at or graph.in_order(plan.replaces)[-1])
        self._visit, self.give_up_after = _Visit(), self.give_up_after + len(layers) - 1
        if not had_a_copy and (copy := next(filter(is_copy, built), None)) is not None:
            decision = replace(decision, copies_at=describe(copy.location))
        for places in layers:
            self.rewrites += 1
            self.log.record(own := replace(decision.renamed(places), number=self.rewrites))
            self.on_rewrite(own)


def _applied(rule: Rule, pattern: Pattern, plan: Plan, op: Operation) -> Decision:
    message = plan.summary or pattern.synopsis or pattern.code
    with memo.of_unchanged_ir.scope():
        computes, work = tuple(map(label_of, plan.absorbs)), sum(map(work_of, plan.absorbs))
    ops = tuple((absorbed.name, describe(absorbed.location)) for absorbed in plan.absorbs)
    place = describe(op.location), _site(op)
    return Decision(rule.name, "applied", pattern.code, message, *place, None, plan.members, ops, computes, work)


@contextmanager
def _blaming(rule: str, location: mlir.Location) -> Iterator[None]:
    try:
        yield
    except rewriter.InvalidRewriteError as error:
        raise RuleError(rule, describe(location), str(error)) from error
    except (NotConvergingError, UsageError):
        raise
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        problem = f"{type(error).__name__}: {error} ({frame.filename}, line {frame.lineno})"
        raise RuleError(rule, describe(location), problem) from error


def _places(op: Operation) -> list[str]:
    place = describe(op.location)
    return [places.get(place, place) for places in stand_ins.places_of(op)]


def _site(op: Operation) -> str:
    """Equal for the same op of repeated layers."""
    return " ".join(
        [op.name, *(memo.spelled(operand.type).removeprefix("tensor<").removesuffix(">") for operand in op.operands)]
    )


def _is_open(op: Operation, attempt: _Attempt) -> bool:
    """Dispatches that are already formed are somebody's decision, and are left to the rules of that stage."""
    if "only" in attempt.options and attempt.options["only"] not in op.attributes:
        return False
    if "never" in attempt.options and _site(op) in attempt.options["never"]:
        return False
    in_dispatch = any(outer.name.startswith(("flow.", "stream.", "hal.")) for outer in graph.ancestors(op))
    return attempt.rule.stage == "dispatch" or not in_dispatch
