"""Inputs that end at an unreadable page, so that a kernel which reads past one crashes."""

import ctypes
import mmap

import iree.runtime as rt
import numpy as np

from iree_fusion_ext.runtime.loaded import Loaded
from iree_fusion_ext.runtime.program import Program
from iree_fusion_ext.runtime.resident import Resident

# IREE's kernels need buffers that are aligned to this, so up to 63 bytes lie between an array's end and the page.
_ALIGNMENT = 64
# Wide enough that a read some rows away does not land beyond it.
_GUARD = 1 << 20
# NaN in f32, f16 and bf16.
_POISON = 0xFF
_NO_ACCESS = 0
_mprotect = ctypes.CDLL(None, use_errno=True).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class GuardedBytes:
    """A copy of an array between two unreadable ranges. Poison fills the rest of its pages."""

    def __init__(self, array):
        size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
        memory = np.frombuffer(mmap.mmap(-1, size + 2 * _GUARD, flags=mmap.MAP_PRIVATE), np.uint8)
        for guard in (0, _GUARD + size):
            if _mprotect(memory.ctypes.data + guard, _GUARD, _NO_ACCESS):
                raise OSError(ctypes.get_errno(), "cannot protect a page")
        pages = memory[_GUARD : _GUARD + size]
        pages[:] = _POISON
        start = (size - array.nbytes) // _ALIGNMENT * _ALIGNMENT
        before, self.contents, after = np.split(pages, [start, start + array.nbytes])
        self.contents[:] = np.frombuffer(array.tobytes(), np.uint8)
        self._slack = before, after

    @property
    def is_poison_intact(self):
        return all((part == _POISON).all() for part in self._slack)


class _Guarded(Loaded):
    """On a CPU, every array that it puts on the device is guarded, and stays mapped as long as the program lives."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self._imported = []

    def lend(self, array, alignment=None):
        return self.to_device(array)

    def to_device(self, array):
        copied = super().to_device(array)
        if not self.device_name.startswith("local"):
            return copied
        memory = GuardedBytes(np.asarray(array))
        buffer = self.device.allocator.import_host_allocation(
            memory.contents,
            memory_type=int(rt.MemoryType.DEVICE_LOCAL | rt.MemoryType.HOST_VISIBLE),
            allowed_usage=int(rt.BufferUsage.DEFAULT | rt.BufferUsage.MAPPING),
        )
        self._imported.append((memory, buffer))
        view = rt.HalBufferView(buffer, copied.view.shape, int(copied.view.element_type))
        return Resident(view, self.device, self.device_name)

    def invoke(self, *arguments):
        results = super().invoke(*arguments)
        assert all(memory.is_poison_intact for memory, _ in self._imported), "the call wrote outside an argument"
        return results


class GuardedProgram(Program):
    _load = _Guarded
