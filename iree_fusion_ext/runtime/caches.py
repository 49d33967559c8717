"""A call writes to its caches, so no other input may be in the memory of one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.runtime.names import Named
from iree_fusion_ext.runtime.resident import Resident, as_array, is_on_a_gpu


def check_caches_are_apart(inputs: Sequence[Named], arguments: Sequence[Any]) -> None:
    if any(named.is_cache for named in inputs):
        for first, second in _sharing(arguments):
            if inputs[first].is_cache or inputs[second].is_cache:
                names = f"'{inputs[first].name}' and '{inputs[second].name}'"
                raise FusionError(f"{names} share memory, but the call writes to a cache; give each its own")


def _sharing(arguments: Sequence[Any]) -> Iterator[tuple[int, int]]:
    """Pairs of arguments in the same memory. A step has dozens of caches, so not every pair is compared."""
    on_device: dict[int, int] = {}
    on_host: dict[int, np.ndarray] = {}
    for number, argument in enumerate(arguments):
        memory = argument.owner if isinstance(argument, Resident) and argument.owner is not None else argument
        if not (isinstance(memory, Resident) or is_on_a_gpu(memory)):
            on_host[number] = as_array(memory)
        elif (first := on_device.setdefault(id(memory), number)) != number:
            yield first, number
    reaching: list[tuple[int, int]] = []
    for (start, end), number in sorted((byte_bounds(array), number) for number, array in on_host.items()):
        reaching = [(limit, other) for limit, other in reaching if limit > start]
        yield from ((other, number) for _, other in reaching if np.shares_memory(on_host[other], on_host[number]))
        reaching.append((end, number))
