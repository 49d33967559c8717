"""What a compilation did, as data and as versioned JSON."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import asdict, dataclass, field

from iree_fusion_ext.engine.log import Decision

VERSION = 1


@dataclass
class Report:
    target: str
    decisions: list[Decision] = field(default_factory=list)
    iree_flags: list[str] = field(default_factory=list)
    data_tiling: bool = False
    """Whether IREE packs the operands of contractions that are in no kernel."""
    dispatch_count: int | None = None
    peak_bytes: int | None = None
    module_bytes: int | None = None
    skipped: list[tuple[str, str]] = field(default_factory=list)
    disabled: list[str] = field(default_factory=list)
    fallbacks: list[str] = field(default_factory=list)
    """Why each attempt before the last one failed, and what was left out in response."""

    @property
    def applied(self) -> list[Decision]:
        return [decision for decision in self.decisions if decision.outcome == "applied"]

    @property
    def rewrites_by_kind(self) -> Counter[tuple[str, str]]:
        return Counter((decision.rule, decision.code) for decision in self.applied)

    def to_json(self) -> str:
        groups: dict[str, Counter[int]] = {}
        for decision in self.applied:
            if decision.members > 1:
                groups.setdefault(decision.rule, Counter())[decision.members] += 1
        summary = {
            "rewrites_by_rule": Counter(decision.rule for decision in self.applied),
            "groups_by_size": {rule: dict(sorted(sizes.items())) for rule, sizes in groups.items()},
        }
        text = json.dumps({"version": VERSION, **summary, **asdict(self)}, indent=2, ensure_ascii=False) + "\n"
        return text.encode(errors="backslashreplace").decode()  # A file name's surrogates become JSON's escapes.
