"""A helper for the tests of your own rules."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from iree_fusion_ext import api
from iree_fusion_ext.compiler import plugins
from iree_fusion_ext.engine.rule import is_built_in, rule_named
from iree_fusion_ext.errors import UsageError
from iree_fusion_ext.explanation.plugins import outcome_of

__all__ = ["check_rule"]


def check_rule(
    rule: str,
    model: api.Model,
    *,
    count: int | None = None,
    refusal: str | None = None,
    forced: bool = False,
    **keywords: Any,
) -> None:
    """Compiles the model as `compile` does, and fails unless the rule applies and the result is right.

    `count` is the exact number of rewrites, and `refusal` a code that the rule must give. With a refusal and no count,
    it must not apply. `forced` runs the rule alone, whatever it costs. Other keywords are those of `verify`.
    """
    plugins.load(map(Path, keywords.pop("plugins", ())))
    with _in_the_pipeline(rule, is_needed=not forced and "script" not in keywords):
        found = api.verify(model, rules=[rule] if forced else None, **{"fallback": False, "cache": False, **keywords})
    outcome = outcome_of(rule, found.report.decisions)
    story = "".join(f"\n  {line}" for line in outcome.lines(every_place=True))
    if count is None and refusal is None and not outcome.rewrites:
        raise AssertionError(f"{rule} did not apply{story}")
    if (count, refusal) != (None, None) and outcome.rewrites != (count or 0):
        raise AssertionError(f"{rule} made {outcome.rewrites} rewrites, not {count or 0}{story}")
    if refusal is not None and not any((made.rule, made.code) == (rule, refusal) for made in found.report.decisions):
        raise AssertionError(f"{rule} never gave the code {refusal}{story}")
    if not found.ok:
        raise AssertionError("\n".join([*map(str, found.mismatches), found.fault.explanation if found.fault else ""]))


@contextmanager
def _in_the_pipeline(name: str, *, is_needed: bool) -> Iterator[None]:
    """A plugin's rule runs where those with `by_default` do."""
    rule = rule_named(name)
    joins, before = is_needed and not is_built_in(name), rule.by_default
    if joins and rule.stage != "graph":
        raise UsageError(f"no default pipeline has a place for {name}; give a `script` that calls it, or `forced=True`")
    rule.by_default = before or joins
    try:
        yield
    finally:
        rule.by_default = before
