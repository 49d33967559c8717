"""`tune`: measures what the cost model can only guess, and writes the winner as a script."""

from __future__ import annotations

import json
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

from iree_fusion_ext.compiler import pipeline
from iree_fusion_ext.compiler.iree import IreeError
from iree_fusion_ext.compiler.options import Options
from iree_fusion_ext.compiler.report import Report
from iree_fusion_ext.compiler.source import Source
from iree_fusion_ext.engine.rule import rule_named
from iree_fusion_ext.errors import FusionError, RuleError, UsageError
from iree_fusion_ext.ir.module import new_context
from iree_fusion_ext.runtime import timing
from iree_fusion_ext.runtime.compare import mismatches
from iree_fusion_ext.runtime.invocation import Invocation
from iree_fusion_ext.workflows import tune_kernels
from iree_fusion_ext.workflows.reference import stock_function

# These apply at hundreds of places, almost always for the better, so they are tried as a whole only.
_BULK_RULES = (
    "fuse-elementwise",
    "fuse-reductions",
    "hoist-layouts",
    "propagate-reshapes",
    "hoist-encodings",
    "form-kernels",
)
_SETTINGS: Mapping[str, Sequence[Mapping[str, Any]]] = {
    "conv-to-gemm": [{"forced": True, "form": "explicit"}, {"forced": True, "form": "implicit"}],
    "winograd": [{"tile": 2}, {"tile": 4}],
    "form-kernels": [{"cache_bytes": 2 << 20}, {"cache_bytes": 1 << 17}, {"block": 12}],
}
_GPU_SETTINGS: Mapping[str, Sequence[Mapping[str, Any]]] = {
    **_SETTINGS,
    "form-kernels": [
        {"threads": 128},
        {"tile": [64, 64]},
        {"split": 1},
        {"team": 1},
        {"tile": [32, 32]},
        {"block": 32},
        {"chunk": 32},
    ],
}
# What stands inside braces, with up to two more levels of them.
_NESTED = r"(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*"
_MIN_WIN = 0.02
_SECONDS_PER_TIMING = 0.5


@dataclass(frozen=True)
class Change:
    """Options for one rule, or for the whole script when `rule` is None."""

    rule: str | None
    options: Mapping[str, Any]

    def __str__(self) -> str:
        return f"{self.rule or 'script'} {_spelled(self.options)}"


@dataclass(frozen=True)
class Trial:
    change: str
    outcome: str
    speedup: float | None = None


@dataclass
class Tuning:
    script: str
    speedup: float = 1
    trials: list[Trial] = field(default_factory=list)


def tune(
    source: Source,
    options: Options,
    invocation: Invocation,
    seconds: float,
    scratch: Path,
    on_best: Callable[[Tuning], None] = lambda best: None,
) -> Tuning:
    """`on_best` hears of the default and of each improvement, so that an interrupted search loses nothing."""
    if options.rules is not None:
        raise UsageError("tune starts from a script, so --rules does not apply")
    deadline = time.monotonic() + seconds
    base = options.load_script(new_context(), staged=True).text
    kept = [Change(rule, {"disabled": True}) for rule in options.disable]
    tuning = Tuning(_script(base, kept, options.resolved_target.name))
    on_best(tuning)
    reference = stock_function(source, options, invocation, scratch)
    inputs = invocation.inputs_for(reference)
    expected = invocation.expected_for(reference) or reference(*inputs)
    imported = pipeline.import_model(source, options, scratch)

    def build(script: str) -> tuple[Callable[[], float], Report, bytes]:
        (scratch / "candidate.mlir").write_text(script, encoding="utf-8")
        report, module = Report(""), scratch / "candidate.vmfb"
        pipeline.compile_imported(
            imported, module, replace(options, script=scratch / "candidate.mlir", progress=lambda step: None), report
        )
        function = invocation.load(module)
        if wrong := mismatches(function(*inputs), expected, function.is_rounded):
            raise _WrongError(str(wrong[0]))
        return partial(function.seconds, function.bind(inputs)), report, module.read_bytes()

    start = time.monotonic()
    best, report, best_module = build(tuning.script)
    trial_seconds = time.monotonic() - start + 2 * _SECONDS_PER_TIMING
    changes = list(_changes(report, base))
    if "form-kernels" in {decision.rule for decision in report.applied} and options.resolved_target.family == "cpu":

        def module_with(kernels: tune_kernels.ByName) -> bytes | None:
            options.progress(f"timing each kernel with {_spelled(next(iter(kernels.values())))}")
            with suppress(IreeError, RuleError, _WrongError):
                return build(_script(base, [*kept, Change("form-kernels", {"kernels": kernels})], ""))[2]
            return None

        # Half of the time is left for the changes to the graph.
        count = int((deadline - time.monotonic()) / 2 / trial_seconds)
        found = tune_kernels.search(best_module, module_with, tune_kernels.Profiler(invocation, inputs, scratch), count)
        changes[:0] = [Change("form-kernels", {"kernels": found})] if found else []
    for number, change in enumerate(changes, 1):
        if time.monotonic() + trial_seconds > deadline:
            break
        options.progress(f"trying {number} of {len(changes)}: {change}; best so far {tuning.speedup:.2f}x")
        script = _script(base, [*kept, change], options.resolved_target.name)
        try:
            candidate, _, module = build(script)
        except (IreeError, RuleError, _WrongError) as error:
            tuning.trials.append(
                Trial(
                    str(change),
                    f"{'wrong' if isinstance(error, _WrongError) else 'failed'}: {str(error).splitlines()[0]}",
                )
            )
            continue
        speedup, wins = (1, False) if module == best_module else _race(best, candidate)
        tuning.trials.append(Trial(str(change), "kept" if wins else "no faster", speedup))
        if wins:
            kept.append(change)
            best, best_module, tuning.script, tuning.speedup = candidate, module, script, tuning.speedup * speedup
            on_best(tuning)
    return tuning


class _WrongError(FusionError):
    """The module's results differ from the reference."""


def _race(best: Callable[[], float], candidate: Callable[[], float]) -> tuple[float, bool]:
    """A candidate must win twice, by more than half the spread of the timings."""
    for _ in range(2):
        old, new = timing.interleaved({"best": best, "candidate": candidate}, _SECONDS_PER_TIMING).values()
        if old.median / new.median < 1 + max(_MIN_WIN, (old.spread + new.spread) / 4):
            return old.median / new.median, False
    return old.median / new.median, True


def _changes(report: Report, script: str) -> Iterator[Change]:
    """Takes each kind of choice in turn, so that a short budget sees some of all."""
    active = {decision.rule for decision in report.decisions}
    toggles = Counter(
        (decision.rule, "never" if decision.outcome == "applied" else "always", decision.site)
        for decision in report.decisions
        if decision.outcome in ("applied", "unprofitable") and decision.rule not in _BULK_RULES
    )
    all_settings = _SETTINGS if report.target.startswith("cpu") else _GPU_SETTINGS
    kinds = [
        [Change(rule, {verb: [site]}) for (rule, verb, site), _ in toggles.most_common()],
        [Change(rule, setting) for rule, settings in all_settings.items() if rule in active for setting in settings],
        [
            Change(None, {"fusion.data_tiling": not report.data_tiling}),
            *(Change(rule, {"disabled": True}) for rule in dict.fromkeys(decision.rule for decision in report.applied)),
        ],
    ]
    return (change for turn in zip_longest(*kinds) for change in turn if change is not None)


def _spelled(options: Mapping[str, Any]) -> str:
    def spelled(value: Any) -> str:
        return f"{{{_spelled(value)}}}" if isinstance(value, Mapping) else json.dumps(value)

    return ", ".join(f"{name} = {spelled(value)}" for name, value in options.items())


def _script(base: str, changes: Sequence[Change], target: str) -> str:
    settings: dict[str | None, dict[str, Any]] = {}
    for change in changes:
        known = settings.setdefault(change.rule, {})
        known |= {
            name: known.get(name, []) + value if name in ("always", "never") else value
            for name, value in change.options.items()
        }
    settings.setdefault(None, {})["fusion.version"] = 1

    def with_options(match: re.Match[str], options: Mapping[str, Any]) -> str:
        earlier = re.findall(rf'[\w.]+(?: = (?:\[[^\]]*\]|"[^"]*"|\{{{_NESTED}\}}|[^,]+))?', match[2] or "")
        kept = [option for option in earlier if option.partition(" ")[0] not in options]
        return f"{match[1]} {{{', '.join([*kept, _spelled(options)])}}}"

    for rule, options in settings.items():
        head = r"module attributes" if rule is None else rf"func\.call @{re.escape(rule_named(rule).symbol)}\(\)"
        base = re.sub(rf"({head})(?: \{{({_NESTED})\}})?", partial(with_options, options=options), base)
    notes = [
        f"Tuned for the target {target}. Replay it with `compile --script`.",
        *(f"  {change}" for change in changes),
    ]
    return "".join(f"// {note}\n" for note in notes) + "\n" + base
