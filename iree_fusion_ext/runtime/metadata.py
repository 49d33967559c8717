"""What a model's file says about itself, as its module keeps it."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

METADATA = "iree_fusion.metadata"
"""The entry of a function's reflection data that holds it."""
_VERSION = 1


@dataclass(frozen=True)
class Metadata:
    producer_name: str = ""
    producer_version: str = ""
    domain: str = ""
    model_version: int = 0
    description: str = ""
    graph_name: str = ""
    graph_description: str = ""
    properties: Mapping[str, str] = field(default_factory=dict)
    """ONNX's `metadata_props`, where a model may keep its labels or its alphabet."""

    def to_json(self) -> str:
        return json.dumps({"version": _VERSION, **asdict(self)}, default=lambda text: text.decode(errors="replace"))

    @staticmethod
    def from_json(text: str) -> Metadata:
        """Empty if it is of a later version."""
        fields = json.loads(text)
        return Metadata(**fields) if fields.pop("version", None) == _VERSION else Metadata()
