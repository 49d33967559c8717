"""`verify`: ours against stock IREE and ONNX Runtime, and the search for the rewrite at fault when they differ."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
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
from iree_fusion_ext.ir import module as modules
from iree_fusion_ext.ir.excerpt import excerpt
from iree_fusion_ext.runtime.compare import Difference, differences
from iree_fusion_ext.runtime.invocation import Invocation
from iree_fusion_ext.workflows import onnx_runtime
from iree_fusion_ext.workflows.reference import stock_function

_EXCERPT_DEPTHS = (0, 1, 2, 4, 8, 16)
# IREE's portable interpreter shares no code generation with its other backends, so it can referee.
_REFEREE_FLAGS = ("--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=vmvx")
_MAX_REFEREED_BYTES = 4 << 20  # It is too slow for larger models, of which it only gets excerpts.


@dataclass(frozen=True)
class Fault:
    owner: Literal["rule", "IREE", "model", "unknown"]
    explanation: str
    rewrite: Decision | None = None
    reproducer: str | None = None
    """A small function, as MLIR text."""


@dataclass(frozen=True)
class Verification:
    against_stock: list[Difference]
    """Empty if stock IREE fails on a model that ONNX Runtime runs."""
    against_expected: list[Difference]
    report: Report
    fault: Fault | None = None
    against_onnx_runtime: list[Difference] = field(default_factory=list)
    """Empty unless ONNX Runtime ran the model. It then decides in place of stock IREE."""
    notes: list[str] = field(default_factory=list)
    """Which reference is missing or overruled, and why."""

    @property
    def mismatches(self) -> list[Difference]:
        """Those that count."""
        deciding = self.against_onnx_runtime or self.against_stock
        return [difference for difference in (*deciding, *self.against_expected) if not difference.ok]

    @property
    def ok(self) -> bool:
        return not self.mismatches


def _agree(found: Sequence[Difference]) -> bool:
    return all(difference.ok for difference in found)


def _on_the_interpreter(options: Options) -> Options:
    """It keeps the flags that say how the model is read, such as the one that demotes f64."""
    reading = [flag for flag in options.flags if flags.name_of(flag).startswith("iree-input")]
    return replace(
        options, target=None, device=None, flags=[*_REFEREE_FLAGS, *(f for f in reading if "=" in f or "demote" in f)]
    )


def verify(
    source: Source, options: Options, invocation: Invocation, scratch: Path, tolerance: float | None = None
) -> Verification:
    module = scratch / "ours.vmfb"
    report = fallback.compile_model(source, module, options)
    ours = invocation.load(module)
    inputs, expected = invocation.inputs_for(ours), invocation.expected_for(ours)
    results = ours(*inputs)
    kinds = ours.signature.inputs if ours.signature else ()

    notes: list[str] = []
    onnx = stock = None
    if source.onnx is not None:
        options.progress("running ONNX Runtime")
        try:
            onnx = onnx_runtime.results_of(source.onnx, inputs, kinds)
        except FusionError as error:
            notes.append(f"compared with stock IREE only, since {error}")
    try:
        stock = stock_function(source, options, invocation, scratch)(*inputs)
    except FusionError as error:
        if onnx is None:
            raise type(error)("\nnote: ".join([str(error), *notes])) from None
        notes.append(f"stock IREE is at fault, as it fails on this model: {str(error).splitlines()[0]}")

    def against(reference: Sequence[np.ndarray] | None) -> list[Difference]:
        return [] if reference is None else differences(results, reference, tolerance, is_rounded=ours.is_rounded)

    outcome = Verification(against(stock), against(expected or None), report, None, against(onnx), notes)
    if onnx is not None and _agree(outcome.against_onnx_runtime) and not _agree(outcome.against_stock):
        notes.append("stock IREE is at fault, as ours matches ONNX Runtime and it differs")
    if outcome.ok:
        return outcome
    search = _Search(
        source,
        replace(options, fallback=False, skipped=report.skipped, disable=report.disabled),
        replace(invocation, inputs=inputs),
        scratch,
        tolerance,
        ours.is_rounded,
    )
    if onnx is not None:
        return replace(outcome, fault=search.fault_against_onnx_runtime(outcome, stock, onnx))
    assert stock is not None
    return replace(outcome, fault=search.fault_against_stock(outcome, results, stock))


@dataclass(frozen=True)
class _Search:
    source: Source
    options: Options
    invocation: Invocation
    scratch: Path
    tolerance: float | None
    is_rounded: bool

    def fault_against_stock(self, outcome: Verification, ours: list[np.ndarray], stock: list[np.ndarray]) -> Fault:
        if outcome.against_expected and _agree(outcome.against_expected):
            return Fault("IREE", "ours gives the expected output and stock IREE does not")
        if _agree(outcome.against_stock):
            return Fault(
                "model", "stock IREE gives the same result, so the fault is in IREE, the model or the expected output"
            )
        if (outcome.report.peak_bytes or 0) <= _MAX_REFEREED_BYTES and self.referee_agrees_with(ours):
            return Fault("IREE", "IREE's interpreter agrees with ours, so stock IREE is wrong")
        return self.fault(stock, outcome.report.applied)

    def fault_against_onnx_runtime(
        self, outcome: Verification, stock: list[np.ndarray] | None, onnx: list[np.ndarray]
    ) -> Fault:
        if _agree(outcome.against_onnx_runtime):
            return Fault(
                "model", "ONNX Runtime gives the same result, so the fault is in the model or the expected output"
            )
        if stock is None:
            return self.fault(onnx, outcome.report.applied, stock_fails=True)
        if not self._differ(stock, onnx):
            return self.fault(onnx, outcome.report.applied)
        if _agree(outcome.against_stock):
            reason = "stock IREE gives the same result and ONNX Runtime another, so no rewrite is at fault"
            return Fault("unknown", f"{reason}: it is the reading of the ONNX file, or IREE")
        fault = self.fault(stock, outcome.report.applied)
        both = f"stock IREE differs from ONNX Runtime too; and against stock IREE, {fault.explanation}"
        return replace(fault, explanation=both)

    def referee_agrees_with(self, results: Sequence[np.ndarray]) -> bool:
        referee = _on_the_interpreter(self.options)
        try:
            interpreted = stock_function(self.source, referee, replace(self.invocation, device=None), self.scratch)
            return not self._differ(results, interpreted(*self.invocation.inputs))
        except FusionError:
            return False  # It lacks some element types and ops.

    def fault(self, reference: list[np.ndarray], rewrites: Sequence[Decision], *, stock_fails: bool = False) -> Fault:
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
            try:
                results = self.invocation.load(self.scratch / "try.vmfb")(*self.invocation.inputs)
            except FusionError:
                return None
            return self._differ(results, reference)

        def next_to_compile(count: int) -> int:
            return next(later for later in range(count, len(rewrites) + 1) if is_wrong(later) is not None)

        if stock_fails and not (rewrites and is_wrong(0) is False):
            return Fault(
                "unknown", "IREE fails or is wrong without our rewrites, so there is nothing right to bisect from"
            )
        first = bisect_left(range(len(rewrites)), True, key=lambda count: bool(is_wrong(next_to_compile(count))))
        if next_to_compile(first) == 0:
            return Fault("unknown", "the results differ without any rewrite: it is a check, a workaround or a flag")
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
                if owner == "unknown":
                    return Fault(owner, f"{blame}; no interpreter could tell which side is right", rewrite, text)
        return Fault("unknown", f"{blame}; the ops around it do not show it on their own", rewrite, excerpts[-1])

    def _differ(self, results: Sequence[np.ndarray], reference: Sequence[np.ndarray]) -> bool:
        return not _agree(differences(results, reference, self.tolerance, is_rounded=self.is_rounded))

    def _excerpts(self, imported: Source, count: int) -> list[str]:
        texts: list[str] = []

        def observe(number: int, plan: Plan) -> None:
            if number == count:
                texts.extend(dict.fromkeys(excerpt(plan.replaces, depth) for depth in _EXCERPT_DEPTHS))

        observed = replace(self.options, max_rewrites=count, on_plan=observe)
        with suppress(IreeError):
            pipeline.compile_imported(imported, self.scratch / "try.vmfb", observed, Report(""))
        return texts

    def _owner(self, text: str, rule: str) -> Literal["rule", "IREE", "unknown"] | None:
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
            results, stock = ours(*inputs), stock_function(Source(small), forced, call, self.scratch)(*inputs)
            if not self._differ(results, stock):
                return None
        except FusionError:
            return None  # The excerpt lacks something that the ops need; a deeper one may have it.
        referee = _on_the_interpreter(forced)
        try:
            linalg = pipeline.load_linalg(Source(small), forced, self.scratch)
            changed = pipeline.optimize_module(linalg, forced).applied
            modules.write(linalg, rewritten, bytecode=False)
            before, after = (
                stock_function(Source(path), referee, Invocation(), self.scratch)(*inputs)
                for path in (small, rewritten)
            )
        except FusionError:
            return "unknown"
        if changed:
            return "rule" if self._differ(after, before) else "IREE"
        # The interpreter has none of our kernels, so it can only say whose result is right.
        return "IREE" if not self._differ(results, before) else "unknown" if self._differ(stock, before) else "rule"
