"""`verify`: ours against stock IREE, and the search for the rewrite at fault when they differ."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np

from iree_fusion_ext.compiler import fallback, flags, pipeline
from iree_fusion_ext.compiler.iree import IreeError
from iree_fusion_ext.compiler.options import Options
from iree_fusion_ext.compiler.report import Report
from iree_fusion_ext.compiler.source import Source
from iree_fusion_ext.engine.log import Decision
from iree_fusion_ext.engine.rule import Plan
from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.ir.excerpt import excerpt
from iree_fusion_ext.runtime.compare import Difference, differences
from iree_fusion_ext.runtime.invocation import Invocation
from iree_fusion_ext.workflows.reference import stock_function

_EXCERPT_DEPTHS = (0, 1, 2, 4, 8, 16)
# IREE's portable interpreter shares no code generation with its other backends, so it can referee.
_REFEREE_FLAGS = ("--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=vmvx")
_MAX_REFEREED_BYTES = 4 << 20  # It is too slow for larger models, of which it only gets excerpts.


@dataclass(frozen=True)
class Fault:
    owner: Literal["rule", "IREE", "model"]
    explanation: str
    rewrite: Decision | None = None
    reproducer: str | None = None
    """A small function, as MLIR text."""


@dataclass(frozen=True)
class Verification:
    against_stock: list[Difference]
    against_expected: list[Difference]
    report: Report
    fault: Fault | None = None

    @property
    def ok(self) -> bool:
        return _agree([*self.against_stock, *self.against_expected])


def _agree(found: Sequence[Difference]) -> bool:
    return all(each.ok for each in found)


def verify(
    source: Source, options: Options, invocation: Invocation, scratch: Path, tolerance: float | None = None
) -> Verification:
    module = scratch / "ours.vmfb"
    report = fallback.compile_model(source, module, options)
    ours = invocation.load(module)
    inputs, expected = invocation.inputs_for(ours), invocation.expected_for(ours)
    results = ours(*inputs)
    stock = stock_function(source, options, invocation, scratch)(*inputs)
    outcome = Verification(
        differences(results, stock, tolerance), differences(results, expected, tolerance) if expected else [], report
    )
    if outcome.ok:
        return outcome
    if expected and _agree(outcome.against_expected):
        return replace(outcome, fault=Fault("IREE", "ours gives the expected output and stock IREE does not"))
    if _agree(outcome.against_stock):
        return replace(
            outcome,
            fault=Fault(
                "model", "stock IREE gives the same result, so the fault is in IREE, the model or the expected output"
            ),
        )
    search = _Search(
        source,
        replace(options, fallback=False, skipped=report.skipped, disable=report.disabled),
        replace(invocation, inputs=inputs),
        scratch,
        tolerance,
    )
    if (report.peak_bytes or 0) <= _MAX_REFEREED_BYTES and search.referee_agrees_with(results):
        return replace(outcome, fault=Fault("IREE", "IREE's interpreter agrees with ours, so stock IREE is wrong"))
    return replace(outcome, fault=search.fault(stock, report.applied))


@dataclass(frozen=True)
class _Search:
    source: Source
    options: Options
    invocation: Invocation
    scratch: Path
    tolerance: float | None

    def referee_agrees_with(self, results: Sequence[np.ndarray]) -> bool:
        reading = [flag for flag in self.options.flags if flags.name_of(flag).startswith("iree-input") and "=" in flag]
        referee = replace(self.options, target=None, device=None, flags=[*_REFEREE_FLAGS, *reading])
        try:
            interpreted = stock_function(self.source, referee, replace(self.invocation, device=None), self.scratch)
            return not self._differ(results, interpreted(*self.invocation.inputs))
        except FusionError:
            return False  # It lacks some element types and ops.

    def fault(self, stock: list[np.ndarray], rewrites: Sequence[Decision]) -> Fault:
        imported = pipeline.import_model(self.source, self.options, self.scratch)

        @cache
        def is_wrong(count: int) -> bool | None:
            """None where half a job is more than IREE takes. All the rewrites together do compile, and are wrong."""
            if count == len(rewrites):
                return True
            self.options.progress(f"bisecting: trying the first {count} of {len(rewrites)} rewrites")
            try:
                pipeline.compile_imported(
                    imported, self.scratch / "try.vmfb", replace(self.options, max_rewrites=count), Report("")
                )
            except IreeError:
                return None
            return self._differ(self.invocation.load(self.scratch / "try.vmfb")(*self.invocation.inputs), stock)

        def next_to_compile(count: int) -> int:
            return next(each for each in range(count, len(rewrites) + 1) if is_wrong(each) is not None)

        first = bisect_left(range(len(rewrites)), True, key=lambda count: bool(is_wrong(next_to_compile(count))))
        if next_to_compile(first) == 0:
            return Fault("IREE", "the results differ without any rewrite, from the flags or data tiling alone")
        for count in range(max(first, 1), next_to_compile(first) + 1):
            rewrite = rewrites[count - 1]
            blame = f"rewrite {count}, by rule '{rewrite.rule}' at {rewrite.location}, changes the result"
            excerpts = self._excerpts(imported, count)
            for text in excerpts:
                if (owner := self._owner(text, rewrite.rule)) == "IREE":
                    right = "but the rewritten IR is right: IREE miscompiles it, or the original"
                    return Fault("IREE", f"{blame}, {right}", rewrite, text)
                if owner == "rule":
                    return Fault("rule", blame, rewrite, text)
        return Fault("rule", f"{blame}; the ops around it do not show it on their own", rewrite, excerpts[-1])

    def _differ(self, results: Sequence[np.ndarray], reference: Sequence[np.ndarray]) -> bool:
        return not _agree(differences(results, reference, self.tolerance))

    def _excerpts(self, imported: Source, count: int) -> list[str]:
        texts: list[str] = []

        def observe(number: int, plan: Plan) -> None:
            if number == count:
                texts.extend(dict.fromkeys(excerpt(plan.replaces, depth) for depth in _EXCERPT_DEPTHS))

        observed = replace(self.options, max_rewrites=count, on_plan=observe)
        with suppress(IreeError):
            pipeline.compile_imported(imported, self.scratch / "try.vmfb", observed, Report(""))
        return texts

    def _owner(self, text: str, rule: str) -> Literal["rule", "IREE"] | None:
        """Whose fault the excerpt shows, if it shows one."""
        small, rewritten, module = (
            self.scratch / name for name in ("small.mlir", "small.rewritten.mlir", "small.vmfb")
        )
        small.write_text(text, encoding="utf-8")
        forced = replace(self.options, rules=[rule], script=None, max_rewrites=None, skipped=(), disable=())
        call = Invocation(device=self.invocation.device, seed=self.invocation.seed, dims=self.invocation.dims)
        try:
            fallback.compile_model(Source(small), module, forced)
            ours = call.load(module)
            inputs = call.inputs_for(ours)
            if not self._differ(ours(*inputs), stock_function(Source(small), forced, call, self.scratch)(*inputs)):
                return None
        except FusionError:
            return None  # The excerpt lacks something that the ops need; a deeper one may have it.
        referee = replace(forced, target=None, device=None, flags=_REFEREE_FLAGS)
        try:
            changed = pipeline.optimize_file(Source(small), rewritten, forced).applied
            before, after = (
                stock_function(Source(each), referee, Invocation(), self.scratch)(*inputs)
                for each in (small, rewritten)
            )
        except FusionError:
            return "rule"  # Without a referee, the rule is the one to look at.
        return "IREE" if changed and not self._differ(after, before) else "rule"
