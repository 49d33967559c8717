"""Transform-dialect scripts that call Python rules.

The wheel cannot define new ops, so a rule is spelled as a `func.call` inside `transform.apply_patterns`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from typing import Any

from iree_fusion_ext.engine.driver import Driver
from iree_fusion_ext.engine.rule import REGISTRY, Rule, Stage
from iree_fusion_ext.errors import FusionError, UsageError
from iree_fusion_ext.ir import graph
from iree_fusion_ext.ir.bindings import Module, Operation, interpreter, mlir, rewrite, transform
from iree_fusion_ext.ir.module import all_ops, describe, explain
from iree_fusion_ext.ir.scalars import attributes_of

ENTRY_POINTS: dict[Stage, str] = {"graph": "__transform_main", "schedule": "schedule", "dispatch": "dispatch"}
# No script of real rules comes near this many rewrites for each op.
_REWRITES_PER_OP = 20

_driver: ContextVar[Driver] = ContextVar("driver")


class _RuleCall(transform.PatternDescriptorOpInterface):
    @staticmethod
    def populate_patterns(op: Operation, patterns: rewrite.RewritePatternSet) -> None:
        driver = _driver.get()
        with driver.holding_failures():
            driver.populate(patterns, _called_rule(op), _options(op))


def _called_rule(call: Operation) -> Rule:
    symbol = call.attributes["callee"].value
    rules = {rule.symbol: rule for rule in REGISTRY.values()}
    if symbol not in rules:
        raise UsageError(f"{describe(call.location)}: there is no rule @{symbol}; the rules are @{', @'.join(sorted(rules))}")
    return rules[symbol]


def _options(call: Operation) -> dict[str, Any]:
    return {name: getattr(attribute, "value", True) for name, attribute in attributes_of(call) if name != "callee"}


class Script:
    def __init__(self, text: str, name: str, context: mlir.Context) -> None:
        """A context takes one script, since the interface can be attached to it only once."""
        self.name = name
        _RuleCall.attach("func.call", context=context)
        try:
            self._module = mlir.Operation.parse(text, source_name=name, context=context).operation
        except mlir.MLIRError as error:
            raise FusionError(explain(error, name)) from None
        self._sequences = {
            op.attributes["sym_name"].value: op for op in graph.nested(self._module) if op.name == "transform.named_sequence"
        }
        if not any(map(self.has, ENTRY_POINTS)):
            raise FusionError(f"{name}: a script needs a transform.named_sequence @{ENTRY_POINTS['graph']}")

    def has(self, stage: Stage) -> bool:
        return ENTRY_POINTS[stage] in self._sequences

    def apply(self, stage: Stage, payload: Module, driver: Driver) -> None:
        if not self.has(stage):
            return
        sequence = self._sequences[ENTRY_POINTS[stage]]
        driver.give_up_after = driver.rewrites + 1000 + _REWRITES_PER_OP * len(all_ops(payload))
        token = _driver.set(driver)
        try:
            interpreter.apply_named_sequence(payload, sequence, sequence.parent)
            driver.raise_failure()
            payload.operation.verify()
        except ValueError as error:
            driver.raise_failure()
            raise FusionError(f"{self.name}: {str(error).strip()}") from None
        except mlir.MLIRError as error:
            raise FusionError(f"{self.name} left invalid IR: {explain(error, self.name)}") from None
        finally:
            _driver.reset(token)


def forcing(stages: Mapping[Stage, Iterable[Rule]]) -> str:
    """The script that applies rules one after another, wherever they are legal."""
    lines = ["module attributes {transform.with_named_sequence} {"]
    lines += [f"func.func private @{rule.symbol}()" for rule in REGISTRY.values()]
    for stage, rules in stages.items():
        lines.append(f"transform.named_sequence @{ENTRY_POINTS[stage]}(%model: !transform.any_op {{transform.readonly}}) {{")
        for rule in rules:
            lines += [
                "transform.apply_patterns to %model {",
                f"  func.call @{rule.symbol}() {{forced}} : () -> ()",
                "  transform.apply_patterns.tensor.fold_tensor_empty",
                "} : !transform.any_op",
            ]
        lines += ["transform.yield", "}"]
    return "\n".join([*lines, "}"])
