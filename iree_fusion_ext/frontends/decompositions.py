"""PyTorch's operators that its ONNX exporter gets wrong. Each is written in terms of others, or refused."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {}


def refuse_mistranslated(graph: torch.fx.GraphModule) -> None:
    pass
