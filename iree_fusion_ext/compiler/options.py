"""What the user asks of a compilation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import iree_fusion_ext.rules  # noqa: F401  (it registers the built-in rules)
from iree_fusion_ext.compiler import targets
from iree_fusion_ext.compiler.source import check_nesting
from iree_fusion_ext.compiler.versions import TRANSFORMS
from iree_fusion_ext.engine.driver import Driver
from iree_fusion_ext.engine.rule import REGISTRY, Plan, Rule, Stage, is_built_in, rule_named
from iree_fusion_ext.engine.script import Script, forcing
from iree_fusion_ext.errors import FusionError, UsageError
from iree_fusion_ext.ir.bindings import mlir
from iree_fusion_ext.target.costs import Costs
from iree_fusion_ext.target.hints import SizeHint

PRECISIONS = ("f32", "bf16")


@dataclass(frozen=True)
class Options:
    """Their `repr` is part of the cache's key."""

    target: str | None = None
    script: Path | None = None
    rules: Sequence[str] | None = None
    """Just these, in order, whatever they cost."""
    disable: Sequence[str] = ()
    flags: Sequence[str] = ()
    """For `iree-compile`."""
    fallback: bool = True
    timeout: float | None = None
    """Seconds after which a call to IREE on rewritten IR counts as hung."""
    max_rewrites: int | None = None
    skipped: Sequence[tuple[str, str]] = ()
    on_plan: Callable[[int, Plan], None] = field(default=lambda number, plan: None, repr=False)
    progress: Callable[[str], None] = field(default=lambda step: None, repr=False)
    device: str | None = None
    """The device to compile for, where the target leaves that open."""
    sizes: Sequence[SizeHint] = ()
    cache: bool = True
    prefer_size: bool = False
    """No rewrite stores weights in a larger form."""
    precision: str | None = None
    """A type to which products may round their operands."""

    def __post_init__(self) -> None:
        if self.script is not None and self.rules is not None:
            raise UsageError("--script and --rules each give the whole pipeline; use one of them")
        if self.precision not in (None, *PRECISIONS):
            raise UsageError(f"the precision must be {' or '.join(PRECISIONS)}, not '{self.precision}'")
        for name in [*(self.rules or ()), *self.disable]:
            rule_named(name)

    @cached_property
    def resolved_target(self) -> targets.Target:
        return targets.resolve(self.target, self.flags, self.device)

    @property
    def has_only_default_rules(self) -> bool:
        """A user's script or rule sees every layer, as the model has it."""
        plugins = (name for name, rule in REGISTRY.items() if rule.by_default or not is_built_in(name))
        return self.script is None and self.rules is None and not any(plugins)

    def on_cpu(self) -> Options:
        flags = [flag for flag in self.flags if not targets.is_target_flag(flag)]
        return replace(self, target=None, device=None, flags=flags)

    def load_script(self, context: mlir.Context, *, staged: bool) -> Script:
        """With `staged`, forced rules run at the stage that they are meant for, and otherwise all at once."""
        if self.rules is not None:
            stages: dict[Stage, list[Rule]] = {"graph": []}
            for rule in map(rule_named, self.rules):
                stages.setdefault("dispatch" if staged and rule.stage == "dispatch" else "graph", []).append(rule)
            return Script(forcing(stages), "--rules", context, TRANSFORMS)
        path = self.script or self.resolved_target.script
        try:
            text = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise FusionError(f"{path}: a script must be UTF-8 text") from None
        check_nesting(text.encode(), str(path))
        return Script(text, str(path), context, TRANSFORMS)

    def driver(self, costs: Costs) -> Driver:
        return Driver(
            costs,
            self.disable,
            self.max_rewrites,
            self.skipped,
            on_plan=self.on_plan,
            on_rewrite=lambda decision: self.progress(f"{decision.rule}: rewrite {decision.number}"),
        )
