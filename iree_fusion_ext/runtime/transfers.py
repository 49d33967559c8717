"""Copies between the host and a GPU, through one staging buffer that is kept.

IREE makes a buffer for each transfer, and a driver takes longer to pin and free it than most models take to run.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator

import iree.runtime as rt
import numpy as np

from iree_fusion_ext.runtime import forks

_MIN_BYTES, _MAX_BYTES = 1 << 16, 1 << 26
_MEMORY = int(rt.MemoryType.HOST_LOCAL | rt.MemoryType.DEVICE_VISIBLE)
_CACHED_MEMORY = _MEMORY | int(rt.MemoryType.HOST_CACHED)
_USAGE = int(rt.BufferUsage.TRANSFER | rt.BufferUsage.MAPPING)
_ALLOCATABLE = int(rt.BufferCompatibility.ALLOCATABLE)


class Transfers:
    def __init__(self, device: rt.HalDevice) -> None:
        # In the order in which they must be freed.
        self._contents = np.empty(0, np.uint8)
        self._staging: rt.HalBuffer | None = None
        self._device, self._lock = device, threading.Lock()
        forks.leave_to_the_parent(self)

    def upload(self, array: np.ndarray, target: rt.HalBuffer) -> None:
        with self._lock:
            for start, part in self._parts(array):
                self._contents[: part.size] = part
                self._copy(self._staging, 0, target, start, part.size)

    def download(self, source: rt.HalBuffer, array: np.ndarray) -> None:
        with self._lock:
            for start, part in self._parts(array):
                self._copy(source, start, self._staging, 0, part.size)
                part[:] = self._contents[: part.size]

    def _parts(self, array: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Of a contiguous array, as bytes. The staging buffer grows to hold each."""
        if self._contents.size < min(array.nbytes, _MAX_BYTES):
            size = min(max(_MIN_BYTES, 1 << (array.nbytes - 1).bit_length()), _MAX_BYTES)
            allocator = self._device.allocator
            # The host reads other memory very slowly, but Vulkan does not promise this kind.
            has_cached = allocator.query_buffer_compatibility(_CACHED_MEMORY, _USAGE, _USAGE, size) & _ALLOCATABLE
            self._staging = allocator.allocate_buffer(_CACHED_MEMORY if has_cached else _MEMORY, _USAGE, size)
            self._contents = self._staging.map().asarray([size], np.dtype(np.uint8))
        contents = array.reshape(-1).view(np.uint8)
        return ((start, contents[start : start + _MAX_BYTES]) for start in range(0, contents.size, _MAX_BYTES))

    def _copy(self, source: rt.HalBuffer, start: int, target: rt.HalBuffer, to: int, length: int) -> None:
        commands, done = rt.HalCommandBuffer(self._device), self._device.create_semaphore(0)
        commands.copy(source, target, start, to, length, end=True)
        self._device.queue_execute(commands, wait_semaphores=[], signal_semaphores=[(done, 1)])
        rt.HalFence.create_at(done, 1).wait()
