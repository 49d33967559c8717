"""Transform-dialect scripts that call Python rules.

The wheel cannot define new ops, so a rule is spelled as a `func.call` inside `transform.apply_patterns`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from iree_fusion_ext.engine.driver import Driver
from iree_fusion_ext.engine.rule import REGISTRY, Rule, Stage
from iree_fusion_ext.engine.steps import Step, watching
from iree_fusion_ext.errors import FusionError, UsageError
from iree_fusion_ext.filenames import readable
from iree_fusion_ext.ir import graph, memo, strings
from iree_fusion_ext.ir.bindings import Module, Operation, interpreter, mlir, rewrite, transform
from iree_fusion_ext.ir.module import all_ops, describe, explain, reporting
from iree_fusion_ext.ir.scalars import attributes_of

VERSION = 1
ENTRY_POINTS: dict[Stage, str] = {"graph": "__transform_main", "schedule": "schedule", "dispatch": "dispatch"}
_DEFAULT_PLUGINS = "plugins.by_default"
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
    [symbol] = strings.path_of(call.attributes["callee"])
    rules = {rule.symbol: rule for rule in REGISTRY.values()}
    if symbol not in rules:
        raise UsageError(
            f"{describe(call.location)}: there is no rule @{symbol}; the rules are @{', @'.join(sorted(rules))}"
        )
    return rules[symbol]


def _calls_in(op: Operation) -> list[Operation]:
    return [inner for inner in graph.nested(op) if inner.name == "func.call"]


def _options(call: Operation) -> dict[str, Any]:
    return {name: _python_value(attribute) for name, attribute in attributes_of(call) if name != "callee"}


def _python_value(attribute: mlir.Attribute) -> Any:
    match attribute:
        case mlir.ArrayAttr():
            return [_python_value(item) for item in attribute]
        case mlir.DictAttr():
            return {entry.name: _python_value(entry.attr) for entry in strings.as_utf8(attribute)}
        case mlir.StringAttr() | mlir.SymbolRefAttr() | mlir.FlatSymbolRefAttr():
            return strings.as_utf8(attribute).value
    return getattr(attribute, "value", True)


def _parse(text: str, name: str, context: mlir.Context) -> Operation:
    with reporting(name):
        return mlir.Operation.parse(text, source_name=readable(name), context=context).operation


def _sequences(module: Operation) -> dict[str, Operation]:
    return {strings.name_of(op): op for op in graph.nested(module) if op.name == "transform.named_sequence"}


def _link(module: Operation, library: Path) -> None:
    linked: set[str] = set()
    while missing := [(name, op) for name, op in _sequences(module).items() if not len(op.regions[0].blocks)]:
        name, declaration = missing[0]
        file = name.partition(".")[0]
        path = library / f"{file}.mlir"
        if file in linked or path not in library.iterdir():
            raise FusionError(
                f"{describe(declaration.location)}: the sequence @{name} has no body, and is not in {library}"
            )
        linked.add(file)
        other = _parse(path.read_text(encoding="utf-8"), str(path), module.context)
        for old, sequence in _sequences(other).items():
            if "." not in old:
                new = f"{file}.{'graph' if old == ENTRY_POINTS['graph'] else old}"
                mlir.SymbolTable.replace_all_symbol_uses(old, new, other)
                mlir.SymbolTable.set_symbol_name(sequence, new)
        try:
            interpreter.copy_symbols_and_merge_into(module, other)
        except ValueError as error:
            raise FusionError(f"{describe(declaration.location)}: {str(error).strip()}") from None


def _call_default_plugins(module: Operation) -> None:
    """Puts a call to each in the place of the marker. Without any, the step is dropped."""
    rules = [rule for rule in REGISTRY.values() if rule.by_default]
    for marker in _calls_in(module):
        if strings.path_of(marker.attributes["callee"]) != [_DEFAULT_PLUGINS]:
            continue
        symbols, step = mlir.SymbolTable(module), marker.parent
        for rule in rules:
            with module.context, mlir.InsertionPoint(marker):
                marker.clone().attributes["callee"] = mlir.FlatSymbolRefAttr.get(rule.symbol)
            if rule.symbol not in symbols:
                symbols.insert(mlir.Operation.parse(f"func.func private @{rule.symbol}()", context=module.context))
        marker.erase()
        if not len(step.regions[0].blocks[0].operations):
            step.erase()


class Script:
    def __init__(self, text: str, name: str, context: mlir.Context, library: Path) -> None:
        """A sequence declared as `@FILE.NAME`, without a body, is taken from `FILE.mlir` in `library`."""
        self.name = name
        # Attaching a second time is ignored.
        _RuleCall.attach("func.call", context=context)
        self._module = _parse(text, name, context)
        _link(self._module, library)
        _call_default_plugins(self._module)
        self._sequences = _sequences(self._module)
        for call in _calls_in(self._module):
            _called_rule(call)
        settings = {name: _python_value(attribute) for name, attribute in attributes_of(self._module)}
        self.data_tiling: bool | None = settings.get("fusion.data_tiling")
        """None leaves the choice to the IR."""
        if settings.get("fusion.version", VERSION) != VERSION:
            raise FusionError(f"{name} has version {settings['fusion.version']}, which needs a newer iree_fusion_ext")
        if not any(map(self.has, ENTRY_POINTS)):
            raise FusionError(f"{name}: a script needs a transform.named_sequence @{ENTRY_POINTS['graph']}")

    @property
    def text(self) -> str:
        """With the sequences that it includes."""
        return str(self._module)

    def has(self, stage: Stage) -> bool:
        return ENTRY_POINTS[stage] in self._sequences

    def calls(self, rule: str) -> bool:
        """Whether a stage, or a sequence that one includes, has the rule switched on."""
        pending = [name for name in ENTRY_POINTS.values() if name in self._sequences]
        for name in pending:
            for op in graph.nested(self._sequences[name]):
                if op.name == "func.call" and _called_rule(op).name == rule and not _options(op).get("disabled"):
                    return True
                named = (
                    strings.path_of(attribute)[0]
                    for _, attribute in attributes_of(op)
                    if isinstance(attribute, mlir.FlatSymbolRefAttr)
                )
                pending += [sequence for sequence in named if sequence in self._sequences and sequence not in pending]
        return False

    def watched(self, after: Callable[[Step], None], driver: Driver) -> AbstractContextManager[None]:
        """Inside it, `apply` calls back after each op of a sequence."""
        ops = (op.operation for sequence in self._sequences.values() for op in sequence.regions[0].blocks[0].operations)
        steps = [
            (op, Step(op.name, [_called_rule(call).name for call in _calls_in(op)], describe(op.location)))
            for op in ops
            if op.name not in ("transform.include", "transform.yield")
        ]
        return watching(self._module.context, steps, driver.holding_failures()(after))

    def apply(self, stage: Stage, payload: Module, driver: Driver) -> None:
        if not self.has(stage):
            return
        sequence = self._sequences[ENTRY_POINTS[stage]]
        driver.give_up_after = driver.rewrites + 1000 + _REWRITES_PER_OP * len(all_ops(payload))
        token = _driver.set(driver)
        try:
            with memo.of_context.scope():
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
    handle = "!transform.any_op"
    lines = ["module attributes {transform.with_named_sequence} {"]
    lines += [f"func.func private @{rule.symbol}()" for rule in REGISTRY.values()]
    if "dispatch" in stages:
        lines.append(f"transform.named_sequence private @regions.form({handle} {{transform.consumed}}) -> {handle}")
    for stage, rules in stages.items():
        if stage == "dispatch":
            lines.append(f"transform.named_sequence @dispatch(%plain: {handle} {{transform.consumed}}) {{")
            lines.append(
                f"%model = transform.include @regions.form failures(propagate) (%plain) : ({handle}) -> {handle}"
            )
        else:
            lines.append(f"transform.named_sequence @{ENTRY_POINTS[stage]}(%model: {handle} {{transform.readonly}}) {{")
        lines += [
            f"transform.apply_patterns to %model {{ func.call @{rule.symbol}() {{forced}} : () -> () }} : {handle}"
            for rule in rules
        ]
        lines += ["transform.yield", "}"]
    return "\n".join([*lines, "}"])
