"""Reorders constant weights with NumPy, into the order in which their kernel reads them."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import as_strided

from iree_fusion_ext.ir.bindings import mlir
from iree_fusion_ext.ir.expr import offset, static, stride
from iree_fusion_ext.kernel import nibbles
from iree_fusion_ext.schedule.schedule import Packing


def packed_contents(packing: Packing, array: np.ndarray) -> np.ndarray:
    """The address of the original must be static."""
    source, address, panels = packing.original.buffer, packing.original.address, packing.panels
    if not nibbles.is_nibble(source.element) and isinstance(source.element, mlir.IntegerType):
        array = array.ravel().view(f"int{source.element.width}")  # Bytes that are loaded as words, or bf16 as bits.
    loops = [*packing.outer, *packing.depth, *panels.loops]
    steps = [static(stride(address, loop)) * array.itemsize for loop in loops]
    *sizes, columns = (static(loop.size) for loop in loops)
    used = as_strided(array.ravel()[offset(address) :], [*sizes, columns], steps, writeable=False)
    width, count = panels.step, len(packing.outer)
    starts = range(0, columns, width)
    packed = np.zeros([*sizes[:count], len(starts), *sizes[count:], width], array.dtype)
    for panel, start in zip(np.moveaxis(packed, count, 0), starts, strict=True):
        part = used[..., min(start, columns - width) if panels.tail == "overlap" else start :][..., :width]
        panel[..., : part.shape[-1]] = part
    flat = nibbles.interleaved(packed) if packing.packed.buffer.is_interleaved else packed.reshape(-1)
    return nibbles.packed(flat) if nibbles.is_nibble(source.element) else flat
