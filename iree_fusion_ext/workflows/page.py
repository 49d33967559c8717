"""An explanation as one self-contained HTML page."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

from iree_fusion_ext.explanation.drawing import svg
from iree_fusion_ext.workflows.explain import Explanation

_STYLE = """
body { font: 14px system-ui, sans-serif; margin: 1.5em; color: #222; }
table { border-collapse: collapse; margin-bottom: 1.5em; }
th, td { text-align: left; padding: 3px 10px; border-bottom: 1px solid #ddd; vertical-align: top; }
td { overflow-wrap: anywhere; }
.graphs { display: flex; gap: 1.5em; }
.graphs section { flex: 1; min-width: 0; }
.graphs div { height: 75vh; overflow: auto; border: 1px solid #ccc; text-align: center; }
.graphs svg { max-width: 100%; height: auto; }
"""


def page(explanation: Explanation) -> str:
    title, times = escape(explanation.model), "measured" if explanation.profile else "estimated"
    kernels = _table(
        [f"{times} us", "calls", "kernel", "of"],
        ([f"{k.microseconds:,.0f}", f"{k.calls:g}", k.label, ", ".join(k.nodes)] for k in explanation.kernels),
    )
    boundaries = _table(
        ["bytes", "estimated us", "times", "from", "to", "value", "why", "where", "to change it"],
        (
            [
                f"{b.bytes:,}",
                f"{b.microseconds:,.0f}",
                b.count,
                f"{b.producer} ({', '.join(b.producer_nodes)})",
                f"{b.consumer} ({', '.join(b.consumer_nodes)})",
                b.type,
                f"{b.outcome} [{b.code}]: {b.reason}",
                b.location,
                b.remedy,
            ]
            for b in explanation.boundaries
        ),
    )
    rewrites = _table(["rule", "rewrite", "times"], ([*key, count] for key, count in explanation.rewrites.items()))
    before = f'<section><h2>Before</h2><div id="before">{svg(explanation.before, {})}</div></section>'
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><title>{title}</title><style>{_STYLE}</style>
<h1>{title}</h1>
<p>{explanation.counts}. A repeated layer is drawn once. A darker dispatch has more of the {times} time.</p>
<div class="graphs">
{before if explanation.before.nodes else ""}
<section><h2>After</h2><div id="after">{svg(explanation.after, explanation.reasons)}</div></section>
</div>
<h2>Kernels</h2>{kernels}
<h2>Boundaries between dispatches</h2>{boundaries}
<h2>Rewrites</h2>{rewrites}
</html>
"""


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    body = "".join(f"<tr>{''.join(f'<td>{escape(str(cell))}</td>' for cell in row)}</tr>" for row in rows)
    return f"<table><tr>{''.join(f'<th>{name}</th>' for name in header)}</tr>{body}</table>"
