"""How each input of a function reaches the device, and how each result comes back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from threading import Lock
from typing import Any, TypeAlias

import iree.runtime as rt
import numpy as np

from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.runtime.brief_calls import Pace
from iree_fusion_ext.runtime.elements import scalar_argument
from iree_fusion_ext.runtime.loaded import Loaded
from iree_fusion_ext.runtime.names import Names
from iree_fusion_ext.runtime.resident import ALIGNMENT, Resident, as_array, copier, dtype_of, is_on_a_gpu
from iree_fusion_ext.runtime.sharing import Sharing
from iree_fusion_ext.runtime.signature import ValueType, type_name

# Fewer are copied in less time than it takes to share them.
_MIN_BYTES_TO_SHARE = 1 << 14
Invoke: TypeAlias = Callable[[rt.VmVariantList, Pace | None], rt.VmVariantList]


@dataclass
class Input:
    label: str
    kind: ValueType | None
    is_cache: bool
    is_read_only: bool
    is_unaligned: bool
    _last_accepted: tuple[np.dtype, tuple[int, ...]] | None = None

    def placed(self, argument: Any, loaded: Loaded, lends: bool) -> Resident | int | float:
        if type(array := argument) is not np.ndarray:
            if isinstance(argument, Resident):
                return argument
            if is_on_a_gpu(argument):
                return Resident.imported(argument, loaded.device, loaded.device_name)
            array = as_array(argument)
        if (kind := self.kind) is not None and (array.dtype, array.shape) != self._last_accepted:
            if kind.shape is None and not kind.is_any_array and array.ndim == 0:
                return (int if kind.dtype.kind in "iub" else float)(scalar_argument(array, kind, self.label))  # type: ignore[arg-type]
            if not kind.accepts(array):
                raise FusionError(f"{self.label} must be {kind}, but is {type_name(array)}")
            self._last_accepted = array.dtype, array.shape
        if self.is_cache and lends and not array.flags.writeable:
            raise FusionError(f"{self.label} is a cache, which the call writes to, but the array is read-only")
        if not lends or not (self.is_cache or (self.is_read_only and array.nbytes >= _MIN_BYTES_TO_SHARE)):
            return loaded.to_device(array)
        # Our kernels may read bytes four at a time.
        return loaded.lend(array, max(4, array.itemsize) if self.is_unaligned else ALIGNMENT)


def inputs_of(function: str, kinds: Sequence[ValueType | None], names: Names, sharing: Sharing) -> list[Input]:
    def one(number: int, kind: ValueType | None) -> Input:
        named = next(iter(names.inputs[number:]), None)
        label = f"input {number}{f' ({named.name})' if named else ''} of {function}"
        is_cache = named is not None and named.is_cache
        return Input(label, kind, is_cache, number in sharing.read_only, number in sharing.unaligned)

    return [one(number, kind) for number, kind in enumerate(kinds)]


class Repeat:
    """Puts small arrays on a CPU without any check, if they are like those of a call that passed every check."""

    def __init__(
        self, arrays: Sequence[np.ndarray], placed: Sequence[Resident], pace: Pace | None, *, are_only_read: bool
    ) -> None:
        self._forms = [(array.dtype, array.shape) for array in arrays]
        self._copiers = [copier(resident) for resident in placed]
        self._pace = pace
        # Buffers that a call only reads can serve the next, unless another thread has them.
        self._spare = variants_of(placed) if are_only_read else None
        kept = zip(placed, arrays, strict=True) if are_only_read else ()
        self._buffers = [own.shared().view(array.dtype) for own, array in kept]
        self._in_use = Lock()

    @staticmethod
    def can_follow(arguments: Sequence[Any], placed: Sequence[Any]) -> bool:
        is_small = all(type(array) is np.ndarray and array.nbytes < _MIN_BYTES_TO_SHARE for array in arguments)
        return is_small and all(isinstance(value, Resident) for value in placed)

    def results(self, arguments: Sequence[Any], invoke: Invoke) -> rt.VmVariantList | None:
        if [type(array) is np.ndarray and (array.dtype, array.shape) for array in arguments] != self._forms:
            return None
        if self._spare is not None and self._in_use.acquire(blocking=False):
            try:
                for number, array in enumerate(arguments):
                    self._buffers[number][...] = array
                return invoke(self._spare, self._pace)
            finally:
                self._in_use.release()
        variants = rt.VmVariantList(len(arguments))
        for copy, array in zip(self._copiers, arguments, strict=True):
            variants.push_ref(copy(array))
        return invoke(variants, self._pace)


@dataclass
class Output:
    number: int
    kind: ValueType | None = None
    is_fresh: bool = False

    @cached_property
    def _dtype(self) -> np.dtype | None:
        return None if self.kind is None or self.kind.is_any_array else self.kind.dtype

    @cached_property
    def _is_a_tensor(self) -> bool:
        return self.kind is not None and self.kind.shape is not None

    def _is_as_declared(self, view: rt.HalBufferView) -> bool:
        return self._dtype is not None and dtype_of(view.element_type).itemsize == self._dtype.itemsize

    def on_the_device(self, results: rt.VmVariantList, loaded: Loaded) -> Any:
        value = results.get_variant(self.number)
        if not isinstance(value, rt.VmRef):
            return value
        return Resident(value.deref(rt.HalBufferView), loaded.device, loaded.device_name, transfers=loaded.transfers)

    def on_the_host(self, results: rt.VmVariantList, loaded: Loaded) -> np.ndarray:
        if self._is_a_tensor and loaded.is_host:
            view = results.get_as_object(self.number, rt.HalBufferView)
            if 0 < view.byte_length < _MIN_BYTES_TO_SHARE and self._is_as_declared(view):
                return np.ndarray(view.shape, self._dtype, view.map()).copy()
        result, dtype = self.on_the_device(results, loaded), self._dtype
        if not isinstance(result, Resident):
            return np.asarray(result) if dtype is None else np.asarray(result).astype(dtype)
        is_shared = self.is_fresh and result.view.byte_length >= _MIN_BYTES_TO_SHARE
        array = result.shared() if is_shared else result.to_host()
        # The runtime's integers have no sign.
        return array if dtype is None or array.dtype == dtype or array.itemsize != dtype.itemsize else array.view(dtype)


def outputs_of(kinds: Sequence[ValueType | None], sharing: Sharing) -> list[Output]:
    return [Output(number, kind, number in sharing.fresh) for number, kind in enumerate(kinds)]


def variants_of(values: Sequence[Any]) -> rt.VmVariantList:
    variants = rt.VmVariantList(len(values))
    for value in values:
        if isinstance(value, Resident):
            variants.push_ref(value.view)
        else:
            {int: variants.push_int, float: variants.push_float}.get(type(value), variants.push_ref)(value)
    return variants
