"""A compiled module on a device, called with NumPy arrays."""

from __future__ import annotations

import json
import os
import re
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import iree.runtime as rt
import numpy as np

from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.runtime import exports, forks, gpu_drivers
from iree_fusion_ext.runtime.caches import check_caches_are_apart
from iree_fusion_ext.runtime.devices import RUNTIME_ERRORS, canonical, open_device, status_of, target_for
from iree_fusion_ext.runtime.elements import scalar_argument
from iree_fusion_ext.runtime.metadata import METADATA, Metadata
from iree_fusion_ext.runtime.names import NAMES, Names, Results, in_order
from iree_fusion_ext.runtime.parameters import providers
from iree_fusion_ext.runtime.requirements import REQUIREMENTS, Requirements
from iree_fusion_ext.runtime.resident import ALIGNMENT, Resident, as_array, is_host, is_on_a_gpu
from iree_fusion_ext.runtime.sharing import SHARING, Sharing
from iree_fusion_ext.runtime.signature import Signature, ValueType, type_name
from iree_fusion_ext.runtime.waiting import WithoutPreempting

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
        self._name, self._made_for = name, made_for
        self._instance = rt.VmInstance()
        self._module = exports.load(contents, name, self._instance)
        self._requirements = Requirements.from_json(exports.entry(self._module, REQUIREMENTS))
        usual = "local-sync" if self._requirements.is_brief else made_for or "local-task"
        self.device_name = canonical(device or usual)
        self._device = open_device(self.device_name)
        if lacking := self._requirements.lacking_on(self.device_name):
            raise FusionError(f"{name} needs {', '.join(lacking)}, which {self.device_name} lacks{self._remedy}")
        self._parameters = providers(parameters)
        self._exports: dict[str | None, _Export] = {}
        self._start()

    def _start(self) -> None:
        """Runs the module's initializers on the device."""
        modules = [
            rt.create_io_parameters_module(self._instance, *self._parameters),
            rt.create_hal_module(self._instance, self._device),
        ]
        try:
            with gpu_drivers.using(self.device_name):
                self._context = rt.VmContext(self._instance, [*modules, self._module])
        except RUNTIME_ERRORS as error:
            cause = status_of(error)
            hint = "; give its weights with --parameters" if "parameter" in cause else self._remedy
            raise FusionError(f"{self._name} cannot be loaded on {self.device_name}: {cause}{hint}") from None
        self._process, self._was_called = os.getpid(), False
        forks.leave_to_the_parent(self)
        self._turn: AbstractContextManager[object] = nullcontext()
        # The calls of `local-task` share its threads anyway, so they lose little by taking turns.
        keeper = self._module.lookup_function(exports.KEEP_WORKSPACES) if self.device_name == "local-task" else None
        if keeper is not None:
            self._context.invoke(keeper, rt.VmVariantList(0), rt.VmVariantList(0))
            self._turn = threading.Lock()

    def turn(self) -> AbstractContextManager[object]:
        """To be held from the start of a call until the device has finished."""
        self._follow_a_fork()
        return self._turn

    @property
    def _remedy(self) -> str:
        origin = " ".join(filter(None, [self._made_for, self._requirements.architecture]))
        target = target_for(self.device_name) or "cpu"
        return f"; it was compiled for {origin}, so compile it with --target={target} on this machine" * bool(origin)

    @property
    def device(self) -> rt.HalDevice:
        self._follow_a_fork()
        return self._device

    def _follow_a_fork(self) -> None:
        """A child starts the module again, on a CPU device of its own."""
        if self._process == os.getpid():
            return
        device = open_device(self.device_name)
        if self._was_called and self._requirements.keeps_state:
            raise FusionError(
                f"{self._name} may hold state from its calls before this process was forked, which a child cannot "
                "take over; load it again, or fork before the first call"
            )
        self._device = device
        self._start()

    @property
    def function_names(self) -> list[str]:
        return exports.function_names(self._module)

    @property
    def metadata(self) -> Metadata:
        """What an ONNX file says about its model. It is empty for other models."""
        return Metadata.from_json(exports.entry(self._module, METADATA))

    @property
    def kernel_locations(self) -> dict[str, str]:
        """Where each of our kernels first comes from in the model."""
        nodes = (exports.explanation(self._module) or {}).get("nodes", [])
        return {node["kernel"]: node["location"] for node in reversed(nodes) if node["kernel"]}

    def function(self, name: str | None = None) -> Function:
        """Without a name, the only function, or `main`."""
        if name not in self._exports:
            self._exports[name] = _Export.of(self._module.lookup_function(self._chosen(name)))
        return Function(self, self._exports[name])

    def _chosen(self, name: str | None) -> str:
        names = self.function_names
        chosen = name or (names[0] if len(names) == 1 else "main")
        if chosen not in names:
            problem = f"there is no function '{name}'" if name else "choose a function with --function"
            raise FusionError(f"{problem}; the module has {', '.join(names) or 'none'}")
        return chosen

    def __call__(self, /, *arguments: Any, **by_name: Any) -> Results[np.ndarray]:
        return self.function()(*arguments, **by_name)

    def to_device(self, array: np.ndarray) -> Resident:
        return Resident.copied(array, self.device, self.device_name)

    def lend(self, array: np.ndarray, alignment: int = ALIGNMENT) -> Resident:
        """As `to_device`, but without a copy where the device can use the array's memory."""
        return Resident.borrowed(array, self.device, self.device_name, alignment) or self.to_device(array)

    def invoke(self, function: rt.VmFunction, arguments: rt.VmVariantList) -> rt.VmVariantList:
        """For the holder of the turn. Returns once the device has finished, unless the function takes fences."""
        results, self._was_called = rt.VmVariantList(1), True
        try:
            with WithoutPreempting() if is_host(self.device_name) else gpu_drivers.using(self.device_name):
                self._context.invoke(function, arguments, results)
        except (RuntimeError, ValueError, IndexError) as error:
            raise FusionError(f"calling {function.name} failed: {status_of(error)}") from None
        return results


@dataclass(frozen=True)
class _Export:
    """What a module says about a function. It is read once, since that takes longer than a small call."""

    function: rt.VmFunction
    signature: Signature | None
    names: Names
    sharing: Sharing
    takes_fences: bool
    input_limits: dict[int, int]

    @staticmethod
    def of(function: rt.VmFunction) -> _Export:
        entries = exports.reflection(function)
        declaration, limits = entries.get("iree.abi.declaration"), entries.get("iree_fusion.input_limits", "{}")
        return _Export(
            function,
            Signature.parse(declaration) if declaration else None,
            Names.from_json(entries.get(NAMES, "{}")),
            Sharing.from_json(entries.get(SHARING, "{}")),
            entries.get("iree.abi.model") == "coarse-fences",
            {int(number): limit for number, limit in json.loads(limits).items()},
        )


class Function:
    def __init__(self, program: Program, export: _Export) -> None:
        self.program, self._function = program, export.function
        self.name: str = export.function.name
        self.signature, self.names, self.input_limits = export.signature, export.names, export.input_limits
        self._sharing, self._takes_fences = export.sharing, export.takes_fences

    @property
    def input_names(self) -> list[str]:
        return [given.name for given in self.names.inputs]

    @property
    def output_names(self) -> list[str]:
        return [output.name for output in self.names.outputs]

    def __call__(self, /, *arguments: Any, **by_name: Any) -> Results[np.ndarray]:
        """Takes the inputs by position, by name, or as one dict."""
        results = [
            (result.shared() if number in self._sharing.fresh else result.to_host())
            if isinstance(result, Resident)
            else result
            for number, result in enumerate(self.on_device(*arguments, **by_name))
        ]
        if self.signature is None:
            return Results(map(np.asarray, results), self.output_names)
        return Results(map(_as_declared, results, self.signature.outputs), self.output_names)

    def declare_like(self, other: Function) -> None:
        """Takes the signature of another build of the same function, as stock IREE may leave it out."""
        self.signature, self.input_limits, self.names = other.signature, other.input_limits, other.names

    def on_device(self, /, *arguments: Any, **by_name: Any) -> Results[Any]:
        """Takes arrays or residents, and leaves the results on the device."""
        if len(arguments) == 1 and isinstance(feed := arguments[0], Mapping):
            arguments, by_name = (), {**feed, **by_name}
        given = in_order(self.input_names, arguments, by_name)
        placed = self._placed(given, lends=True)
        check_caches_are_apart(self.names.inputs, given)
        results = self._invoke(_variants(placed))
        for named, argument, resident in zip(self.names.inputs, given, placed, strict=False):
            if named.is_cache and resident is not argument and resident.owner is None and not is_on_a_gpu(argument):
                as_array(argument)[...] = resident.to_host()
        device = self.program.device, self.program.device_name
        values = map(results.get_variant, range(len(results)))
        return Results(
            (
                Resident(value.deref(rt.HalBufferView), *device) if isinstance(value, rt.VmRef) else value
                for value in values
            ),
            self.output_names,
        )

    def seconds(self, bound: rt.VmVariantList) -> float:
        """The time of one call, without transfers."""
        start = time.perf_counter()
        self._invoke(bound)
        return time.perf_counter() - start

    def _invoke(self, bound: rt.VmVariantList) -> rt.VmVariantList:
        with self.program.turn():
            return self._with_fences(bound) if self._takes_fences else self.program.invoke(self._function, bound)

    def _with_fences(self, bound: rt.VmVariantList) -> rt.VmVariantList:
        timeline = self.program.device.create_semaphore(0)
        ready, done = (rt.HalFence.create_at(timeline, point) for point in (0, 1))
        fenced = _variants([*map(bound.get_variant, range(len(bound))), ready, done])
        results = self.program.invoke(self._function, fenced)
        try:
            done.wait()
        except RUNTIME_ERRORS as error:
            raise FusionError(f"calling {self.name} failed: {status_of(error)}") from None
        return results

    def bind(self, arguments: Sequence[Any]) -> rt.VmVariantList:
        """Copies of the arguments, for many calls of `seconds`."""
        return _variants(self._placed(arguments, lends=False))

    def _placed(self, arguments: Sequence[Any], lends: bool) -> list[Any]:
        """Residents and plain numbers."""
        kinds: Sequence[ValueType | None] = self.signature.inputs if self.signature else [None] * len(arguments)
        if len(arguments) != len(kinds):
            raise FusionError(
                f"{self.name} takes {len(kinds)} inputs ({', '.join(map(str, kinds))}), but was given {len(arguments)}"
            )
        placed = [self._place(number, *pair, lends) for number, pair in enumerate(zip(arguments, kinds, strict=True))]
        if self.names.ties_axes:
            self.names.check_axes([value.shape if isinstance(value, Resident) else () for value in placed])
        return placed

    def _place(self, number: int, argument: Any, kind: ValueType | None, lends: bool) -> Any:
        program = self.program
        if isinstance(argument, Resident):
            return argument
        if is_on_a_gpu(argument):
            return Resident.imported(argument, program.device, program.device_name)
        array, named = as_array(argument), next(iter(self.names.inputs[number:]), None)
        label = f"input {number}{f' ({named.name})' if named else ''} of {self.name}"
        if kind is not None and kind.shape is None and not kind.is_any_array and array.ndim == 0:
            return (int if kind.dtype.kind in "iub" else float)(scalar_argument(array, kind, label))  # type: ignore[arg-type]
        if kind is not None and not kind.accepts(array):
            raise FusionError(f"{label} must be {kind}, but is {type_name(array)}")
        is_cache = named is not None and named.is_cache
        if is_cache and lends and not array.flags.writeable:
            raise FusionError(f"{label} is a cache, which the call writes to, but the array is read-only")
        if not lends or not (is_cache or number in self._sharing.read_only):
            return program.to_device(array)
        # Our kernels may read bytes four at a time.
        return program.lend(array, max(4, array.itemsize) if number in self._sharing.unaligned else ALIGNMENT)


def _variants(values: Sequence[Any]) -> rt.VmVariantList:
    variants = rt.VmVariantList(len(values))
    for value in values:
        push = {int: variants.push_int, float: variants.push_float}.get(type(value), variants.push_ref)
        push(value.view if isinstance(value, Resident) else value)
    return variants


def _as_declared(result: Any, kind: ValueType) -> np.ndarray:
    if kind.is_any_array:
        return result
    if not isinstance(result, np.ndarray):
        return np.asarray(result).astype(kind.dtype)
    return result.view(kind.dtype) if result.itemsize == kind.dtype.itemsize else result
