"""Notices any write to a weight that is compiled in, at the price of comparing one address.

A tensor's version does not count writes through `.data`. So we hold a copy-on-write clone of it instead: PyTorch then
moves the weight to new memory before it lets anything write to it.
"""

from __future__ import annotations

import gc
import weakref
from collections.abc import Sequence
from pathlib import Path

import torch

_MAPS = Path("/proc/self/maps")


def adopt_mapped(weights: Sequence[torch.Tensor]) -> None:
    """Moves weights out of a mapped checkpoint, where `from_pretrained` leaves them, so that they can be watched."""
    storages = [weight.untyped_storage() for weight in weights if not can_be_watched(weight)]
    files = _private_mappings() if storages and _MAPS.exists() else []
    for storage in storages:
        if not storage.resizable() and any(storage.data_ptr() in mapping for mapping in files):
            storage._swap_data_ptr_(mapped := storage.clone())
            weakref.finalize(storage, id, mapped)  # A NumPy array may still point there.


def _private_mappings() -> list[range]:
    """Of files."""
    lines = (line.split(maxsplit=5) for line in _MAPS.read_bytes().splitlines())
    ends = (span.split(b"-") for span, mode, _, _, inode, *_ in lines if mode.endswith(b"p") and int(inode))
    return [range(int(start, 16), int(end, 16)) for start, end in ends]


def can_be_watched(weight: torch.Tensor) -> bool:
    """Not if NumPy or another process may write to it behind PyTorch's back."""
    storage = weight.untyped_storage()
    return storage.resizable() and not storage.is_shared()


def lent(weights: Sequence[torch.Tensor]) -> set[int]:
    """The positions of those that another library may have taken through DLPack, which leaves no mark on them.

    Such a library holds a tensor of the same memory, from outside Python. So does autograd, but DLPack's protocol
    refuses a tensor that needs gradients.
    """
    storages = [weight.untyped_storage()._cdata for weight in weights]
    # A storage is used by its weight and by its own Python object.
    has_aliases = any(torch._C._storage_Use_Count(storage) > 2 for storage in storages)
    tensors = [x for x in gc.get_objects() if type(x) in (torch.Tensor, torch.nn.Parameter)] if has_aliases else weights
    held = (x for x in tensors if x._use_count() > 1 and not x.requires_grad and torch._C._has_storage(x))
    taken = {tensor.untyped_storage()._cdata for tensor in held}
    return {position for position, storage in enumerate(storages) if storage in taken}


def snapshot(weight: torch.Tensor) -> torch.Tensor:
    """It has the weight's address until that is written to."""
    return torch._lazy_clone(weight.detach())


def have_equal_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    return torch.equal(*(tensor.detach().contiguous().view(-1).view(torch.uint8) for tensor in (a, b)))
