"""A compiled module that has been started on a device."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from time import perf_counter

import iree.runtime as rt
import numpy as np

from iree_fusion_ext.errors import FusionError, UsageError
from iree_fusion_ext.runtime import exports, forks, gpu_drivers
from iree_fusion_ext.runtime.devices import RUNTIME_ERRORS, canonical, open_device, status_of, target_for
from iree_fusion_ext.runtime.parameters import providers
from iree_fusion_ext.runtime.requirements import REQUIREMENTS, Requirements
from iree_fusion_ext.runtime.resident import ALIGNMENT, Resident, is_host
from iree_fusion_ext.runtime.transfers import Transfers
from iree_fusion_ext.runtime.waiting import WithoutPreempting

_MAX_SECONDS_TO_START_TWICE = 0.1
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


class Loaded:
    def __init__(
        self, module: Path | bytes, device: str | None, parameters: Sequence[str], name: str, threads: int | None
    ) -> None:
        if threads is not None and not (isinstance(threads, int) and threads > 0):
            raise UsageError(f"the number of threads must be a whole number from 1 on, not {threads!r}")
        contents = module if isinstance(module, bytes) else module.read_bytes()
        if not is_module(contents):
            raise FusionError(f"{name} is not a compiled IREE module")
        made_for = next(
            (driver for pattern, driver in _DRIVER_OF_FORMAT.items() if re.search(pattern, contents[: 1 << 22])), None
        )
        self._name, self._made_for = name, made_for
        self._instance = rt.VmInstance()
        self.module = exports.load(contents, name, self._instance)
        self._requirements = Requirements.from_json(exports.entry(self.module, REQUIREMENTS))
        self.device_name = canonical(device or made_for or "local-task")
        self.is_host = is_host(self.device_name)
        is_open = device in (None, "cpu") and self.device_name == "local-task"
        # The one thread that a program may use is the caller's.
        self._is_on_the_callers_thread = (is_open and threads == 1) or self.device_name == "local-sync"
        self._open = partial(open_device, "local-sync" if self._is_on_the_callers_thread else self.device_name, threads)
        self._device = self._open()
        self.transfers = None if self.is_host else Transfers(self._device)
        if lacking := self._requirements.lacking_on(self.device_name):
            raise FusionError(f"{name} needs {', '.join(lacking)}, which {self.device_name} lacks{self._remedy}")
        self._parameters = providers(parameters)
        start = perf_counter()
        self._start()
        is_light = not parameters and perf_counter() - start < _MAX_SECONDS_TO_START_TWICE
        self.may_run_inline = is_open and threads != 1 and is_light and not self._requirements.keeps_state
        """Whether a second start of the module, which has no worker threads, may take some of the calls."""

    def _started_on(self, device: rt.HalDevice) -> rt.VmContext:
        """Runs the module's initializers."""
        modules = [
            rt.create_io_parameters_module(self._instance, *self._parameters),
            rt.create_hal_module(self._instance, device),
        ]
        try:
            with gpu_drivers.using(self.device_name):
                return rt.VmContext(self._instance, [*modules, self.module])
        except RUNTIME_ERRORS as error:
            cause = status_of(error)
            hint = "; give its weights with --parameters" if "parameter" in cause else self._remedy
            raise FusionError(f"{self._name} cannot be loaded on {self.device_name}: {cause}{hint}") from None

    def _start(self) -> None:
        self._context = self._started_on(self._device)
        self._inline: rt.VmContext | None = None
        self._process, self._was_called = os.getpid(), False
        forks.leave_to_the_parent(self)
        self._turn: AbstractContextManager[object] | None = None
        # The calls of `local-task` share its threads anyway, so they lose little by taking turns.
        keeper = self.module.lookup_function(exports.KEEP_WORKSPACES) if self.device_name == "local-task" else None
        if keeper is not None:
            self._context.invoke(keeper, rt.VmVariantList(0), rt.VmVariantList(0))
            self._turn = threading.Lock()

    def turn(self) -> AbstractContextManager[object] | None:
        """To be held from the start of a call until the device has finished. None if calls may overlap."""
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
        device = self._open()
        if self._was_called and self._requirements.keeps_state:
            raise FusionError(
                f"{self._name} may hold state from its calls before this process was forked, which a child cannot "
                "take over; load it again, or fork before the first call"
            )
        self._device = device
        self._start()

    def to_device(self, array: np.ndarray) -> Resident:
        return Resident.copied(array, self.device, self.device_name, self.transfers)

    def lend(self, array: np.ndarray, alignment: int = ALIGNMENT) -> Resident:
        """As `to_device`, but without a copy where the device can use the array's memory."""
        return Resident.borrowed(array, self.device, self.device_name, alignment) or self.to_device(array)

    def invoke(self, function: rt.VmFunction, arguments: rt.VmVariantList, is_inline: bool = False) -> rt.VmVariantList:
        """Returns once the device has finished, unless the function takes fences. An inline call needs no turn."""
        results, self._was_called = rt.VmVariantList(1), True
        try:
            if is_inline:
                self._inline = self._inline or self._started_on(open_device("local-sync"))
                self._inline.invoke(function, arguments, results)
                return results
            if self._is_on_the_callers_thread:
                self._context.invoke(function, arguments, results)
                return results
            with WithoutPreempting() if self.is_host else gpu_drivers.using(self.device_name):
                self._context.invoke(function, arguments, results)
        except RUNTIME_ERRORS as error:
            raise FusionError(f"calling {function.name} failed: {status_of(error)}") from None
        return results
