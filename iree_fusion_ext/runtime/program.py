"""A compiled module on a device, called with NumPy arrays."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import iree.runtime as rt
import numpy as np

from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.runtime import exports
from iree_fusion_ext.runtime.devices import RUNTIME_ERRORS, canonical, open_device, status_of
from iree_fusion_ext.runtime.elements import scalar_argument
from iree_fusion_ext.runtime.parameters import providers
from iree_fusion_ext.runtime.signature import Signature, ValueType, type_name

_DRIVER_OF_FORMAT = {
    rb"embedded-elf-|vmvx-bytecode|system-elf": "local-task",
    rb"vulkan-spirv-": "vulkan",
    rb"cuda-nvptx-": "cuda",
    rb"rocm-hsaco-|amdgcn-amd": "hip",
}


def is_module(module: Path | bytes) -> bool:
    """A module is a flatbuffer, alone or at the head of a zip archive."""
    if isinstance(module, Path):
        with module.open("rb") as file:
            module = file.read(12)
    return module[:4] == b"PK\x03\x04" or module[8:12] == b"IREE"


@dataclass(frozen=True)
class Resident:
    """An array that stays on the device between calls."""

    view: rt.HalBufferView
    device: rt.HalDevice

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(rt.HalElementType.map_to_dtype(self.view.element_type))

    def to_host(self) -> np.ndarray:
        """A copy of its own. The runtime's `to_host` gives a view that can outlive its memory, and fails on Vulkan."""
        source = self.view.get_buffer()
        if self.view.byte_length == 0:
            return np.empty(self.view.shape, self.dtype)
        staging = self.device.allocator.allocate_buffer(
            memory_type=rt.MemoryType.HOST_LOCAL | rt.MemoryType.DEVICE_VISIBLE,
            allowed_usage=rt.BufferUsage.TRANSFER_TARGET | rt.BufferUsage.MAPPING_SCOPED,
            allocation_size=source.byte_length(),
        )
        done = self.device.create_semaphore(0)
        self.device.queue_copy(source, staging, wait_semaphores=[], signal_semaphores=[(done, 1)])
        rt.HalFence.create_at(done, 1).wait()
        return np.array(staging.map().asarray(self.view.shape, self.dtype))


class Program:
    def __init__(
        self, module: Path | bytes, device: str | None = None, parameters: Sequence[str] = (), name: str = "the module"
    ) -> None:
        """`parameters` are `.irpa`, `.safetensors` or `.gguf` files, each as `FILE` or `SCOPE=FILE`."""
        contents = module if isinstance(module, bytes) else module.read_bytes()
        if not is_module(contents):
            raise FusionError(f"{name} is not a compiled IREE module")
        made_for = next(
            (driver for pattern, driver in _DRIVER_OF_FORMAT.items() if re.search(pattern, contents[: 1 << 22])), None
        )
        self.device_name = canonical(device or made_for or "local-task")
        self.device = open_device(self.device_name)
        instance = rt.VmInstance()
        self._module = exports.load(contents, name, instance)
        modules = [
            rt.create_io_parameters_module(instance, *providers(parameters)),
            rt.create_hal_module(instance, self.device),
        ]
        try:
            self._context = rt.VmContext(instance, [*modules, self._module])
        except RUNTIME_ERRORS as error:
            cause = status_of(error)
            hint = (
                "; give its weights with --parameters"
                if "parameter" in cause
                else f"; it was compiled for {made_for}"
                if made_for
                else ""
            )
            raise FusionError(f"{name} cannot be loaded on {self.device_name}: {cause}{hint}") from None

    @property
    def function_names(self) -> list[str]:
        return exports.function_names(self._module)

    @property
    def kernel_locations(self) -> dict[str, str]:
        """Where each of our kernels first comes from in the model."""
        nodes = (exports.explanation(self._module) or {}).get("nodes", [])
        return {node["kernel"]: node["location"] for node in reversed(nodes) if node["kernel"]}

    def function(self, name: str | None = None) -> Function:
        """Without a name, the only function, or `main`."""
        names = self.function_names
        chosen = name or (names[0] if len(names) == 1 else "main")
        if chosen not in names:
            problem = f"there is no function '{name}'" if name else "choose a function with --function"
            raise FusionError(f"{problem}; the module has {', '.join(names) or 'none'}")
        return Function(self, self._module.lookup_function(chosen))

    def __call__(self, *arguments: Any) -> list[np.ndarray]:
        return self.function()(*arguments)

    def to_device(self, array: np.ndarray) -> Resident:
        array = np.asarray(array, order="C")
        element = rt.dtypes.map_dtype_to_hal_element_type(array.dtype)
        if element is None:
            raise FusionError(f"IREE has no element type for {array.dtype}")
        try:
            view = self.device.allocator.allocate_buffer_copy(
                memory_type=rt.MemoryType.DEVICE_LOCAL,
                allowed_usage=rt.BufferUsage.DEFAULT,
                device=self.device,
                buffer=array,
                element_type=element,
            )
        except RUNTIME_ERRORS as error:
            raise FusionError(f"{type_name(array)} cannot be put on {self.device_name}: {status_of(error)}") from None
        return Resident(view, self.device)

    def invoke(self, function: rt.VmFunction, arguments: rt.VmVariantList) -> rt.VmVariantList:
        """Returns once the device has finished, unless the function takes fences."""
        results = rt.VmVariantList(1)
        try:
            self._context.invoke(function, arguments, results)
        except (RuntimeError, ValueError, IndexError) as error:
            raise FusionError(f"calling {function.name} failed: {status_of(error)}") from None
        return results


class Function:
    def __init__(self, program: Program, function: rt.VmFunction) -> None:
        self.program = program
        self.name: str = function.name
        self._function = function
        declaration = exports.reflection(function).get("iree.abi.declaration")
        self.signature = Signature.parse(declaration) if declaration else None
        self._takes_fences = exports.reflection(function).get("iree.abi.model") == "coarse-fences"
        limits = json.loads(exports.reflection(function).get("iree_fusion.input_limits", "{}"))
        self.input_limits = {int(number): limit for number, limit in limits.items()}

    def __call__(self, *arguments: Any) -> list[np.ndarray]:
        results = [each.to_host() if isinstance(each, Resident) else each for each in self.on_device(*arguments)]
        if self.signature is None:
            return [np.asarray(result) for result in results]
        return [_as_declared(result, kind) for result, kind in zip(results, self.signature.outputs, strict=True)]

    def declare_like(self, other: Function) -> None:
        """Takes the signature of another build of the same function, as stock IREE may leave it out."""
        self.signature, self.input_limits = other.signature, other.input_limits

    def on_device(self, *arguments: Any) -> list[Any]:
        """Takes arrays or residents, and leaves the results on the device."""
        results = self._invoke(self.bind(arguments))
        values = [results.get_variant(number) for number in range(len(results))]
        return [
            Resident(each.deref(rt.HalBufferView), self.program.device) if isinstance(each, rt.VmRef) else each
            for each in values
        ]

    def seconds(self, bound: rt.VmVariantList) -> float:
        """The time of one call, without transfers."""
        start = time.perf_counter()
        self._invoke(bound)
        return time.perf_counter() - start

    def _invoke(self, bound: rt.VmVariantList) -> rt.VmVariantList:
        if not self._takes_fences:
            return self.program.invoke(self._function, bound)
        timeline = self.program.device.create_semaphore(0)
        ready, done = (rt.HalFence.create_at(timeline, point) for point in (0, 1))
        fenced = rt.VmVariantList(len(bound) + 2)
        for each in (*map(bound.get_variant, range(len(bound))), ready, done):
            {int: fenced.push_int, float: fenced.push_float}.get(type(each), fenced.push_ref)(each)
        results = self.program.invoke(self._function, fenced)
        try:
            done.wait()
        except RUNTIME_ERRORS as error:
            raise FusionError(f"calling {self.name} failed: {status_of(error)}") from None
        return results

    def bind(self, arguments: Sequence[Any]) -> rt.VmVariantList:
        kinds: Sequence[ValueType | None] = self.signature.inputs if self.signature else [None] * len(arguments)
        if len(arguments) != len(kinds):
            raise FusionError(
                f"{self.name} takes {len(kinds)} inputs ({', '.join(map(str, kinds))}), but was given {len(arguments)}"
            )
        bound = rt.VmVariantList(len(arguments))
        for number, (argument, kind) in enumerate(zip(arguments, kinds, strict=True)):
            if isinstance(argument, Resident):
                bound.push_ref(argument.view)
                continue
            array = np.asarray(argument)
            if kind is not None and kind.shape is None and not kind.is_any_array and array.ndim == 0:
                value = scalar_argument(array, kind, f"input {number} of {self.name}")
                (bound.push_int if kind.dtype.kind in "iub" else bound.push_float)(value)
                continue
            if kind is not None and not kind.accepts(array):
                raise FusionError(f"input {number} of {self.name} must be {kind}, but is {type_name(array)}")
            bound.push_ref(self.program.to_device(array).view)
        return bound


def _as_declared(result: Any, kind: ValueType) -> np.ndarray:
    if kind.is_any_array:
        return result
    if not isinstance(result, np.ndarray):
        return np.asarray(result).astype(kind.dtype)
    return result.view(kind.dtype) if result.itemsize == kind.dtype.itemsize else result
