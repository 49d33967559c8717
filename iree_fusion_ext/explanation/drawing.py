"""A dataflow graph as SVG. Graphviz lays it out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from html import escape
from itertools import pairwise

import pygraphviz

from iree_fusion_ext.explanation.boundaries import Boundary
from iree_fusion_ext.explanation.dataflow import Dataflow, Edge, Node
from iree_fusion_ext.explanation.repeats import runs_in

_COLD, _HOT = (0xF4, 0xF7, 0xFA), (0xF0, 0x8A, 0x4B)


def svg(flow: Dataflow, reasons: Mapping[Edge, Boundary]) -> str:
    """A repeated layer is drawn once, with the time of all its copies."""
    drawing = _new_drawing()
    runs = runs_in(flow.nodes)
    drawn_as = [run.start + (at - run.start) % run.period for run in runs for at in range(run.start, run.stop)]
    times = dict.fromkeys(drawn_as, 0.0)
    for at, node in zip(drawn_as, flow.nodes, strict=True):
        times[at] += node.microseconds
    whole, most = sum(times.values()) or 1, max(times.values(), default=0) or 1
    for run in runs:
        frame = {"label": f"{run.times} times", "style": "dashed", "color": "#555555", "labeljust": "l"}
        layer = drawing.add_subgraph(name=f"cluster_layer{run.start}", **frame) if run.times > 1 else drawing
        for at in range(run.start, run.start + run.period):
            _add_node(layer, at, flow.nodes[at], times[at] / whole, times[at] / most)
    edges = {
        replace(edge, source=drawn_as[edge.source], target=drawn_as[edge.target]): edge for edge in flow.edges[::-1]
    }
    for edge, original in reversed(edges.items()):
        if edge.source < edge.target:  # The others lead from one copy of a layer to the next.
            _add_edge(drawing, flow, edge, reasons.get(original))
    drawing.layout("dot")
    text = drawing.draw(format="svg").decode()
    return text[text.index("<svg") :]


def _new_drawing() -> pygraphviz.AGraph:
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
    return drawing


def _add_node(parent: pygraphviz.AGraph, number: int, node: Node, share: float, heat: float) -> None:
    if node.ops:
        shade = "".join(f"{round(cold + (hot - cold) * heat):02x}" for cold, hot in zip(_COLD, _HOT, strict=True))
        frame = {"label": _text(f"{node.label}  {share:.0%}"), "fillcolor": f"#{shade}", "labeljust": "c"}
        parent = parent.add_subgraph(name=f"cluster{number}", style="rounded,filled", color="#1b6ca8", **frame)
    ops = node.ops or ((node.label, node.location),)
    names = [f"n{number}_{position}" for position in range(len(ops))]
    for name, (label, location) in zip(names, ops, strict=True):
        parent.add_node(name, label=_text(label, "…"[: len(location) > 40] + location[-40:]), tooltip=_text(location))
    parent.add_edges_from(pairwise(names), style="invis")


def _add_edge(drawing: pygraphviz.AGraph, flow: Dataflow, edge: Edge, why: Boundary | None) -> None:
    source, target = flow.nodes[edge.source], flow.nodes[edge.target]
    labels = (
        {"label": _text(f" {why.outcome}: {why.code}", f" {edge.type}"), "labeltooltip": _text(why.reason)}
        if why
        else {}
    )
    drawing.add_edge(
        f"n{edge.source}_{max(len(source.ops) - 1, 0)}",
        f"n{edge.target}_0",
        ltail=f"cluster{edge.source}" if source.ops else "",
        lhead=f"cluster{edge.target}" if target.ops else "",
        **labels,
    )


def _text(*lines: str) -> str:
    """Graphviz reads backslashes, entities, and a label in angle brackets as markup."""
    printable = ("".join(character if character.isprintable() else "\ufffd" for character in line) for line in lines)
    return "\\n".join(escape(line).replace("\\", "&#92;&#92;") for line in printable)
