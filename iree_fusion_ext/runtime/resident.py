"""Arrays on a device, and the ways in and out of it, with a copy or without."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import iree.runtime as rt
import numpy as np

from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.runtime import forks, gpu_drivers
from iree_fusion_ext.runtime.devices import RUNTIME_ERRORS, driver_in, number_of, status_of
from iree_fusion_ext.runtime.signature import type_name
from iree_fusion_ext.runtime.transfers import Transfers

ALIGNMENT = 64
"""IREE's own kernels may load whole vectors from a buffer's start with aligned instructions."""
_HOST_MEMORY = int(rt.MemoryType.HOST_LOCAL | rt.MemoryType.DEVICE_LOCAL)
_HOST_USAGE = int(rt.BufferUsage.DEFAULT | rt.BufferUsage.MAPPING)
_DEVICE_MEMORY, _DEVICE_USAGE = int(rt.MemoryType.DEVICE_LOCAL), int(rt.BufferUsage.DEFAULT)
_DLPACK_CPU = 1
_DLPACK_GPUS = {"cuda": 2, "hip": 10}


def is_host(device_name: str) -> bool:
    return device_name.startswith("local")


@dataclass(eq=False)
class Resident:
    """An array that stays on the device between calls."""

    view: rt.HalBufferView
    device: rt.HalDevice
    device_name: str
    owner: object = None
    """Whose memory it is, if not the device's."""
    transfers: Transfers | None = None
    """Those of its program, on a GPU."""

    def __post_init__(self) -> None:
        if not is_host(self.device_name):
            forks.leave_to_the_parent(self)

    @staticmethod
    def copied(array: np.ndarray, device: rt.HalDevice, device_name: str, transfers: Transfers | None) -> Resident:
        array, element = np.asarray(array, order="C"), _element_type(array.dtype)
        try:
            with gpu_drivers.using(device_name):
                if transfers is None or not array.size:
                    view = device.allocator.allocate_buffer_copy(_DEVICE_MEMORY, _DEVICE_USAGE, device, array, element)
                else:
                    buffer = device.allocator.allocate_buffer(_DEVICE_MEMORY, _DEVICE_USAGE, array.nbytes)
                    transfers.upload(array, buffer)
                    view = rt.HalBufferView(buffer, array.shape, int(element))
        except RUNTIME_ERRORS as error:
            raise FusionError(f"{type_name(array)} cannot be put on {device_name}: {status_of(error)}") from None
        return Resident(view, device, device_name, transfers=transfers)

    @staticmethod
    def borrowed(array: np.ndarray, device: rt.HalDevice, device_name: str, alignment: int) -> Resident | None:
        """In the array's own memory, if the device can use that."""
        is_plain = array.size and array.flags.c_contiguous and array.flags.writeable
        if not (is_host(device_name) and is_plain and array.ctypes.data % alignment == 0):
            return None
        buffer = device.allocator.import_host_allocation(array.reshape(-1).view(np.uint8), _HOST_MEMORY, _HOST_USAGE)
        return Resident(
            rt.HalBufferView(buffer, array.shape, int(_element_type(array.dtype))), device, device_name, array
        )

    @staticmethod
    def imported(tensor: Any, device: rt.HalDevice, device_name: str) -> Resident:
        """Another library's tensor on a GPU, through DLPack."""
        if (place := tuple(map(int, tensor.__dlpack_device__()))) != _dlpack_device(device_name):
            raise FusionError(f"a tensor on DLPack's device {place} cannot be used on {device_name}")
        try:
            with gpu_drivers.using(device_name):
                view = device.from_dlpack_capsule(gpu_drivers.finished_capsule(tensor, device_name))
            return Resident(view, device, device_name)
        except RUNTIME_ERRORS as error:
            raise FusionError(f"a tensor cannot be used on {device_name}: {status_of(error)}") from None

    @property
    def dtype(self) -> np.dtype:
        return dtype_of(self.view.element_type)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.view.shape)

    def to_host(self) -> np.ndarray:
        """A copy of its own. The runtime's `to_host` gives a view that can outlive its memory, and fails on Vulkan."""
        if self.view.byte_length == 0:
            return np.empty(self.shape, self.dtype)
        if is_host(self.device_name):
            return self.view.map().asarray(self.view.shape, self.dtype).copy()
        array = np.empty(self.shape, self.dtype)
        with gpu_drivers.using(self.device_name):
            (self.transfers or Transfers(self.device)).download(self.view.get_buffer(), array)
        return array

    def shared(self) -> np.ndarray:
        """On a CPU an array in the same memory, which it keeps alive. Elsewhere a copy."""
        if not is_host(self.device_name) or self.view.byte_length == 0:
            return self.to_host()
        mapping = _Mapping(self.view.map().asarray([self.view.byte_length], np.dtype(np.uint8)), self)
        return np.asarray(mapping).view(self.dtype).reshape(self.shape)

    def __dlpack_device__(self) -> tuple[int, int]:
        if (place := _dlpack_device(self.device_name)) is None:
            raise BufferError(f"DLPack cannot share the memory of {self.device_name}")
        return place

    def __dlpack__(self, *, stream: object = None, **options: Any) -> object:
        """A call has finished when it returns, so no stream need wait."""
        if is_host(self.device_name):
            return self.shared().__dlpack__(**options)
        return self.device.create_dlpack_capsule(self.view, *self.__dlpack_device__())


@dataclass(frozen=True)
class _Mapping:
    """The base of a shared array. The device must outlive its buffers."""

    contents: np.ndarray
    resident: Resident

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return self.contents.__array_interface__


def copier(like: Resident) -> Callable[[np.ndarray], rt.HalBufferView]:
    """`Resident.copied` for a CPU, for arrays of the type that `like` has."""
    device, element = like.device, rt.HalElementType(like.view.element_type)
    copy = partial(device.allocator.allocate_buffer_copy, _DEVICE_MEMORY, _DEVICE_USAGE, device)
    return lambda array: copy(np.asarray(array, order="C"), element)


def is_on_a_gpu(tensor: object) -> bool:
    return hasattr(tensor, "__dlpack_device__") and tensor.__dlpack_device__()[0] in _DLPACK_GPUS.values()


def as_array(value: object) -> np.ndarray:
    is_dlpack_only = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
    return np.from_dlpack(value) if is_dlpack_only else np.asarray(value)  # type: ignore[arg-type]


def _dlpack_device(device_name: str) -> tuple[int, int] | None:
    if (kind := _DLPACK_GPUS.get(driver_in(device_name))) is not None:
        return kind, number_of(device_name)
    return (_DLPACK_CPU, 0) if is_host(device_name) else None


@cache
def dtype_of(element: int) -> np.dtype:
    return np.dtype(rt.HalElementType.map_to_dtype(element))


@cache
def _element_type(dtype: np.dtype) -> rt.HalElementType:
    if (element := rt.dtypes.map_dtype_to_hal_element_type(dtype)) is None:
        raise FusionError(f"IREE has no element type for {dtype}")
    return element
