"""Which function to call, where, and with what."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from iree_fusion_ext.errors import UsageError
from iree_fusion_ext.runtime.function import Function
from iree_fusion_ext.runtime.names import in_order, split_named, unknown
from iree_fusion_ext.runtime.program import Program
from iree_fusion_ext.runtime.signature import DTYPES, ValueType
from iree_fusion_ext.runtime.values import parse_values, seeded_inputs


@dataclass(frozen=True)
class Invocation:
    function: str | None = None
    inputs: Sequence[str | np.ndarray] = ()
    """Arrays, or IREE's spellings of them, which may follow `NAME=`. Seeded ones are made if there are none."""
    expected: Sequence[str | np.ndarray] = ()
    device: str | None = None
    parameters: Sequence[str] = ()
    seed: int = 0
    dims: Sequence[int] = ()

    def load(self, module: Path, name: str = "the module") -> Function:
        return Program(module, self.device, self.parameters, name).function(self.function)

    def inputs_for(self, function: Function) -> list[np.ndarray]:
        if self.inputs:
            arrays = _parsed(
                self.inputs, function.input_names, function.signature.inputs if function.signature else (), "input"
            )
            caches = {number for number, named in enumerate(function.names.inputs) if named.is_cache}
            return [array.copy() if number in caches else array for number, array in enumerate(arrays)]
        if function.signature is None:
            raise UsageError(
                f"the module does not declare the types of {function.name}'s inputs; give them with --input"
            )
        return seeded_inputs(function.signature, self.seed, self.dims, function.input_limits, function.names)

    def expected_for(self, function: Function) -> list[np.ndarray]:
        kinds = function.signature.outputs if function.signature else ()
        return _parsed(self.expected, function.output_names, kinds, "result")


def _parsed(
    texts: Sequence[str | np.ndarray], names: Sequence[str], kinds: Sequence[ValueType], what: str
) -> list[np.ndarray]:
    first, by_name = split_named(texts, names)
    for text in first:
        if (
            names
            and isinstance(text, str)
            and (found := re.match(r"(?!\d|tensor<)([^=@*+]+)=", text.strip()))
            and found[1] not in DTYPES
        ):
            raise UsageError(unknown(found[1], what, names))
    named = {name: parse_values([text], kinds[names.index(name) :])[0] for name, text in by_name.items()}
    return in_order(names, parse_values(first, kinds), named, what)
