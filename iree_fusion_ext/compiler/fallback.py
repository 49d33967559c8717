"""A compilation that fails is retried without the rewrite at fault, and at last without any."""

from __future__ import annotations

import logging
import time
from bisect import bisect_left
from dataclasses import replace
from functools import partial
from pathlib import Path

from iree_fusion_ext.compiler import pipeline
from iree_fusion_ext.compiler.cache import cached
from iree_fusion_ext.compiler.iree import IreeError
from iree_fusion_ext.compiler.options import Options
from iree_fusion_ext.compiler.report import Report
from iree_fusion_ext.compiler.source import Source
from iree_fusion_ext.engine.log import Decision
from iree_fusion_ext.engine.rule import REGISTRY
from iree_fusion_ext.errors import RuleError

logger = logging.getLogger("iree_fusion_ext")

# A rule that fails at this many places is left out altogether.
_FAILURES_PER_RULE = 2
_MAX_ATTEMPTS = 6


def compile_model(source: Source, output: Path, options: Options) -> Report:
    """`output`'s folder also takes the intermediate files."""
    if not pipeline.passes_through_rules(options):
        return pipeline.compile_stock(source, output, options)
    # What made it fall back may have been passing, such as a lack of memory.
    make = partial(_compile, source, output, options)
    return cached("ours", source, options, make, Report, output, keeps=lambda report: not report.fallbacks)


def _compile(source: Source, output: Path, options: Options) -> Report:
    start = time.monotonic()
    imported = pipeline.import_model(source, options, output.parent)
    if options.timeout is None and options.fallback:
        options = replace(options, timeout=300 + 100 * (time.monotonic() - start))
    notes: list[str] = []
    plain: Report | None = None
    plain_output = output.with_name("plain.vmfb")

    for _ in range(_MAX_ATTEMPTS):
        report = Report(options.resolved_target.name, fallbacks=notes)
        try:
            pipeline.compile_imported(imported, output, options, report)
            return _warned(report)
        except (RuleError, IreeError) as error:
            # A check or a workaround cannot be left out.
            if not options.fallback or (isinstance(error, RuleError) and error.rule not in REGISTRY):
                raise
            cause, culprit = str(error), (error.rule, error.location) if isinstance(error, RuleError) else None
        if culprit is None:
            if plain is None:
                start = time.monotonic()
                plain = _without_rules(source, imported, plain_output, options)  # Its failure is the model's.
                options = replace(options, timeout=min(options.timeout or 0, 30 + 10 * (time.monotonic() - start)))
            if (rewrite := _first_to_break_iree(imported, output, options, report.applied)) is None:
                break
            culprit = rewrite.rule, rewrite.location
        if sum(rule == culprit[0] for rule, _ in options.skipped) + 1 < _FAILURES_PER_RULE:
            notes.append(f"left out {culprit[0]} at {culprit[1]}, because: {cause}")
            options = replace(options, skipped=[*options.skipped, culprit])
        else:
            notes.append(f"left out {culprit[0]} everywhere, because: {cause}")
            options = replace(options, disable=[*options.disable, culprit[0]])

    plain = plain or _without_rules(source, imported, plain_output, options)
    plain_output.replace(output)
    return _warned(replace(plain, fallbacks=[*notes, f"compiled without any rule, because: {cause}"]))


def _without_rules(source: Source, imported: Source, output: Path, options: Options) -> Report:
    """The module keeps its checks, its names and the workarounds, without which it could be wrong."""
    report = Report(options.resolved_target.name)
    try:
        pipeline.compile_imported(imported, output, replace(options, max_rewrites=0, timeout=None), report)
    except IreeError:
        pipeline.compile_stock(source, output, options)  # If this fails too, its message is in the model's terms.
        raise
    return report


def _first_to_break_iree(imported: Source, output: Path, options: Options, rewrites: list[Decision]) -> Decision | None:
    """None if IREE fails without any rewrite."""

    def fails(count: int) -> bool:
        options.progress(f"looking for the rewrite that IREE fails on: trying the first {count}")
        try:
            pipeline.compile_imported(imported, output, replace(options, max_rewrites=count), Report(""))
        except IreeError:
            return True
        return False

    count = bisect_left(range(len(rewrites)), True, key=fails)
    return rewrites[count - 1] if count else None


def _warned(report: Report) -> Report:
    for note in report.fallbacks:
        logger.warning(note)
    return report
