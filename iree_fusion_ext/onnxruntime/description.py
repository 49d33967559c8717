"""What a session says about its model, in ONNX Runtime's terms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from iree_fusion_ext.runtime.metadata import Metadata
from iree_fusion_ext.runtime.names import Named
from iree_fusion_ext.runtime.signature import ValueType

_ONNX_NAMES = {"float32": "float", "float64": "double"}


@dataclass(frozen=True)
class NodeArg:
    name: str
    shape: list[int | str | None]
    """Each size is a number, the name of a dynamic axis, or None for one without a name."""
    type: str


def node_args(names: Sequence[Named], kinds: Sequence[ValueType]) -> list[NodeArg]:
    def described(named: Named, kind: ValueType) -> NodeArg:
        sizes = kind.shape or ()
        axes = named.axes if len(named.axes) == len(sizes) else [""] * len(sizes)
        element = _ONNX_NAMES.get(kind.dtype.name, kind.dtype.name.replace("_", ""))
        shape = [(axis or None) if size is None else size for size, axis in zip(sizes, axes, strict=True)]
        return NodeArg(named.name, shape, f"tensor({element})")

    return list(map(described, names, kinds))


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: Mapping[str, str]

    @staticmethod
    def of(found: Metadata) -> ModelMetadata:
        texts = found.producer_name, found.graph_name, found.domain, found.description, found.graph_description
        return ModelMetadata(*texts, found.model_version, dict(found.properties))
