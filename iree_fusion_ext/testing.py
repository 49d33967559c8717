"""A helper for the tests of your own rules."""

from __future__ import annotations

from typing import Any

from iree_fusion_ext import api

__all__ = ["check_rule"]


def check_rule(rule: str, model: api.Model, **keywords: Any) -> None:
    """Fails unless the rule, forced, applies and gives stock IREE's result. Keywords are those of `verify`."""
    outcome = api.verify(model, rules=[rule], fallback=False, **keywords)
    if not outcome.report.applied:
        refusals = "".join(
            f"\n  {decision.location}: [{decision.code}] {decision.message}" for decision in outcome.report.decisions
        )
        raise AssertionError(f"{rule} did not apply{refusals}")
    if not outcome.ok:
        wrong = list(map(str, outcome.mismatches))
        raise AssertionError("\n".join([*wrong, outcome.fault.explanation if outcome.fault else ""]))
