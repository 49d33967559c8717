"""An explanation as one self-contained HTML page. Graphviz lays the graphs out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from itertools import pairwise

import pygraphviz

from iree_fusion_ext.workflows.dataflow import Dataflow, Edge
from iree_fusion_ext.workflows.explain import Boundary, Explanation

_STYLE = """
body { font: 14px system-ui, sans-serif; margin: 1.5em; color: #222; }
table { border-collapse: collapse; margin-bottom: 1.5em; }
th, td { text-align: left; padding: 3px 10px; border-bottom: 1px solid #ddd; vertical-align: top; }
td:last-child { overflow-wrap: anywhere; }
.graphs { display: grid; grid-template-columns: 2fr 3fr; gap: 1.5em; }
.graphs section { min-width: 0; }
.graphs div { height: 75vh; overflow: auto; border: 1px solid #ccc; text-align: center; }
.graphs svg { max-width: 100%; height: auto; }
"""


def page(explanation: Explanation) -> str:
    title = escape(explanation.model)
    boundaries = _table(
        ["bytes", "times", "from", "to", "value", "why", "where"],
        (
            [f"{b.bytes:,}", b.count, b.producer, b.consumer, b.type, f"{b.outcome} [{b.code}]: {b.reason}", b.location]
            for b in explanation.boundaries
        ),
    )
    rewrites = _table(
        ["rule", "rewrite", "times"], ([*key, count] for key, count in explanation.report.rewrites_by_kind.items())
    )
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><title>{title}</title><style>{_STYLE}</style>
<h1>{title}</h1>
<div class="graphs">
<section><h2>Before: {len(explanation.before.nodes)} ops</h2>
<div id="before">{_svg(explanation.before, {})}</div></section>
<section><h2>After: {len(explanation.after.nodes)} dispatches</h2>
<div id="after">{_svg(explanation.after, explanation.reasons)}</div></section>
</div>
<h2>Boundaries between dispatches</h2>{boundaries}
<h2>Rewrites</h2>{rewrites}
</html>
"""


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    body = "".join(f"<tr>{''.join(f'<td>{escape(str(cell))}</td>' for cell in row)}</tr>" for row in rows)
    return f"<table><tr>{''.join(f'<th>{name}</th>' for name in header)}</tr>{body}</table>"


def _text(*lines: str) -> str:
    """Graphviz reads backslashes, entities, and a label in angle brackets as markup."""
    printable = ("".join(each if each.isprintable() else "\ufffd" for each in line) for line in lines)
    return "\\n".join(escape(line).replace("\\", "&#92;&#92;") for line in printable)


def _svg(flow: Dataflow, reasons: Mapping[Edge, Boundary]) -> str:
    drawing = pygraphviz.AGraph(
        directed=True,
        strict=False,
        compound="true",
        fontname="sans-serif",
        fontsize="11",
        ranksep="0.25",
        nslimit="2",
        mclimit="0.3",
    )
    drawing.node_attr.update(
        shape="box", style="rounded,filled", fillcolor="white", fontname="sans-serif", fontsize="10", height="0.3"
    )
    drawing.edge_attr.update(fontname="sans-serif", fontsize="9", color="#666666", fontcolor="#b3451e")
    ends = []
    for number, node in enumerate(flow.nodes):
        ops = node.ops or ((node.label, node.location),)
        names = [f"n{number}_{position}" for position in range(len(ops))]
        for name, (label, location) in zip(names, ops, strict=True):
            drawing.add_node(
                name, label=_text(label, "…"[: len(location) > 40] + location[-40:]), tooltip=_text(location)
            )
        drawing.add_edges_from(pairwise(names), style="invis")
        if node.ops:
            drawing.add_subgraph(
                names,
                name=f"cluster{number}",
                label=_text(node.label),
                style="rounded,filled",
                fillcolor="#e3eff8",
                color="#1b6ca8",
            )
        ends.append((names[0], names[-1], f"cluster{number}" if node.ops else ""))
    for edge in flow.edges:
        why = reasons.get(edge)
        labels = (
            {}
            if why is None
            else {"label": _text(f" {why.outcome}: {why.code}", f" {edge.type}"), "labeltooltip": _text(why.reason)}
        )
        drawing.add_edge(
            ends[edge.source][1], ends[edge.target][0], ltail=ends[edge.source][2], lhead=ends[edge.target][2], **labels
        )
    drawing.layout("dot")
    svg = drawing.draw(format="svg").decode()
    return svg[svg.index("<svg") :]
