"""Which function to call, where, and with what."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from iree_fusion_ext.errors import UsageError
from iree_fusion_ext.runtime.program import Function, Program
from iree_fusion_ext.runtime.values import parse_values, seeded_inputs


@dataclass(frozen=True)
class Invocation:
    function: str | None = None
    inputs: Sequence[str | np.ndarray] = ()
    """Arrays, or IREE's spellings of them. Seeded ones are made if there are none."""
    expected: Sequence[str | np.ndarray] = ()
    device: str | None = None
    parameters: Sequence[str] = ()
    seed: int = 0
    dims: Sequence[int] = ()

    def load(self, module: Path, name: str = "the module") -> Function:
        return Program(module, self.device, self.parameters, name).function(self.function)

    def inputs_for(self, function: Function) -> list[np.ndarray]:
        if self.inputs:
            return parse_values(self.inputs, function.signature.inputs if function.signature else ())
        if function.signature is None:
            raise UsageError(
                f"the module does not declare the types of {function.name}'s inputs; give them with --input"
            )
        return seeded_inputs(function.signature, self.seed, self.dims, function.input_limits)

    def expected_for(self, function: Function) -> list[np.ndarray]:
        return parse_values(self.expected, function.signature.outputs if function.signature else ())
