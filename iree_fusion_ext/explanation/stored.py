"""The explanation that a compiled module carries in its reflection data, as versioned JSON."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from iree_fusion_ext.explanation.boundaries import Boundary
from iree_fusion_ext.explanation.dataflow import Dataflow, Edge, Node
from iree_fusion_ext.runtime.exports import EXPLANATION_VERSION


@dataclass(frozen=True)
class Stored:
    target: str
    rewrites: Counter[tuple[str, str]]
    flow: Dataflow
    reasons: dict[Edge, Boundary]

    def to_json(self) -> str:
        # The nodes on each side are in the graph already.
        reasons = (replace(self.reasons[edge], producer_nodes=(), consumer_nodes=()) for edge in self.flow.edges)
        fields = {
            "version": EXPLANATION_VERSION,
            "target": self.target,
            "rewrites": [[*kind, count] for kind, count in self.rewrites.items()],
            "nodes": self.flow.nodes,
            "edges": list(zip(self.flow.edges, reasons, strict=True)),
        }
        return json.dumps(fields, default=vars, separators=(",", ":"))

    @staticmethod
    def of(fields: Mapping[str, Any]) -> Stored:
        nodes = [Node(**{**node, "ops": tuple(map(tuple, node["ops"]))}) for node in fields["nodes"]]
        reasons = {
            Edge(**edge): replace(
                Boundary(**why),
                producer_nodes=tuple(nodes[edge["source"]].places),
                consumer_nodes=tuple(nodes[edge["target"]].places),
            )
            for edge, why in fields["edges"]
        }
        rewrites = Counter({(rule, code): count for rule, code, count in fields["rewrites"]})
        return Stored(fields["target"], rewrites, Dataflow(nodes, list(reasons)), reasons)
