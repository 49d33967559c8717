"""Checks the modules of a bundle, then times them."""

from __future__ import annotations

import json
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from iree_fusion_ext.errors import FusionError
from iree_fusion_ext.runtime import bundle, devices, exports, timing
from iree_fusion_ext.runtime.compare import mismatches
from iree_fusion_ext.runtime.function import Function
from iree_fusion_ext.runtime.invocation import Invocation
from iree_fusion_ext.runtime.program import Program

VERSION = 1
_PROFILED_CALLS = 10


@dataclass(frozen=True)
class DispatchTime:
    kernel: str
    location: str | None
    calls: float
    milliseconds: float
    """For each call of the model."""


@dataclass(frozen=True)
class Measurement:
    name: str
    median_ms: float | None
    """None when the device is absent."""
    spread: float | None
    dispatches: int | None
    peak_bytes: int | None
    resources: dict[str, int]
    profile: list[DispatchTime] = field(default_factory=list)
    module_bytes: int | None = None
    load_ms: float | None = None


@dataclass(frozen=True)
class Benchmark:
    model: str
    device: str | None
    """The device's own name, or None when it is absent."""
    checked: bool
    results: list[Measurement]


@dataclass(frozen=True)
class Settings:
    device: str | None = None
    parameters: Sequence[str] = ()
    seconds: float = 1
    """For each contender."""
    profile: bool = False


def bundle_module(path: Path, invocation: Invocation, folder: Path) -> bundle.Case:
    function = invocation.load(path, str(path))
    inputs, input_files = bundle.array_files(f"{path.stem}.input", invocation.inputs_for(function))
    expected, expected_files = bundle.array_files(f"{path.stem}.expected", invocation.expected_for(function))
    locations = exports.kernel_locations(function.loaded.module)
    case = bundle.Case(
        path.stem,
        invocation.device,
        function.name,
        inputs,
        expected,
        [bundle.Contender(path.name, f"{path.stem}.0.vmfb", locations=locations)],
    )
    bundle.add(folder, case, {f"{path.stem}.0.vmfb": path, **input_files, **expected_files})
    return case


def without_device(case: bundle.Case) -> Benchmark:
    return Benchmark(
        case.name,
        None,
        False,
        [
            Measurement(contender.name, None, None, contender.dispatches, contender.peak_bytes, contender.resources)
            for contender in case.contenders
        ],
    )


def measure(folder: Path, case: bundle.Case, settings: Settings) -> Benchmark:
    inputs, expected = bundle.load_arrays(folder, case.inputs), bundle.load_arrays(folder, case.expected)
    device, functions, loading = settings.device or case.device, {}, {}
    devices.open_device(device or "local-task")  # Starting the driver is no part of loading a module.
    for contender in case.contenders:
        start = time.perf_counter()
        functions[contender.name] = Program(
            folder / contender.file, device, settings.parameters, contender.file
        ).function(case.function)
        loading[contender.name] = (time.perf_counter() - start) * 1e3
    for name, function in functions.items():
        if wrong := mismatches(function(*inputs), expected, function.is_rounded):
            raise FusionError(
                f"{case.name}: nothing was timed, since '{name}' differs from --expected_output, or without that "
                f"from stock IREE: {wrong[0]}"
            )
    timings = timing.interleaved(
        {name: partial(function.seconds, function.bind(inputs)) for name, function in functions.items()},
        settings.seconds,
    )
    results = [
        Measurement(
            contender.name,
            timings[contender.name].median * 1e3,
            timings[contender.name].spread,
            contender.dispatches,
            contender.peak_bytes,
            contender.resources,
            profile(
                folder / contender.file,
                functions[contender.name],
                bundle.located(folder, case.inputs),
                settings,
                contender.locations,
            )
            if settings.profile and can_profile(functions[contender.name].loaded.device_name)
            else [],
            (folder / contender.file).stat().st_size,
            loading[contender.name],
        )
        for contender in case.contenders
    ]
    return Benchmark(
        case.name, devices.describe(next(iter(functions.values())).loaded.device_name), bool(expected), results
    )


def can_profile(device: str) -> bool:
    """IREE's CUDA and HIP drivers record no dispatches."""
    return devices.driver_in(device) not in ("cuda", "hip")


def profile(
    module: Path, function: Function, inputs: Sequence[str], settings: Settings, locations: Mapping[str, str]
) -> list[DispatchTime]:
    device = function.loaded.device_name
    mode = "host-execution" if device.startswith("local") else "dispatch-events"
    with tempfile.TemporaryDirectory(prefix="iree-fusion-") as scratch:
        trace = Path(scratch) / "trace.ireeprof"
        devices.run_tool(
            "iree-benchmark-module",
            *(f"--parameters={parameter}" for parameter in settings.parameters),
            f"--module={module}",
            f"--device={device}",
            f"--function={function.name}",
            *(f"--input={given}" for given in inputs),
            *devices.thread_flags(),
            f"--benchmark_min_time={_PROFILED_CALLS}x",
            f"--device_profiling_mode={mode},executable-metadata",
            f"--device_profiling_output={trace}",
        )
        rows = map(json.loads, devices.run_tool("iree-profile", "dispatch", "--format=jsonl", str(trace)).splitlines())
    times = [
        DispatchTime(
            row["key"],
            locations.get(row["key"]),
            row["count"] / _PROFILED_CALLS,
            row.get("total_ns", 0) / _PROFILED_CALLS / 1e6,
        )
        for row in rows
        if row["type"].endswith("dispatch_group")
    ]
    return sorted(times, key=lambda row: -row.milliseconds)
