"""`bench` and `devices`."""

from __future__ import annotations

import json
import sys
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

from iree_fusion_ext.cli import files
from iree_fusion_ext.cli.running import invocation_of
from iree_fusion_ext.cli.tables import print_table, size
from iree_fusion_ext.runtime import architectures, bundle, devices, measure
from iree_fusion_ext.runtime.loaded import is_module

NO_PROFILE = "there are no times by dispatch; IREE records none on CUDA and HIP, where nsys and rocprofv3 do"
_SHOWN_DISPATCHES = 15


def bench_command(arguments: Namespace) -> None:
    files.check_outputs(arguments, arguments.json)
    invocation = invocation_of(arguments)
    settings = measure.Settings(arguments.device, arguments.parameters, arguments.seconds, arguments.profile)
    path = Path(arguments.model)
    name = "stdin" if arguments.model == "-" else path.stem
    with files.scratch() as folder:
        if path.is_dir():
            benchmarks = [measure.measure(path, case, settings) for case in bundle.read(path)]
        elif path.is_file() and is_module(path):
            destination = arguments.export or folder
            case = measure.bundle_module(path, invocation, destination)
            benchmarks = [] if arguments.export else [measure.measure(destination, case, settings)]
        else:
            from iree_fusion_ext.cli.compiling import job
            from iree_fusion_ext.workflows import bench

            with job(arguments, folder) as work:
                request = work.source, name, work.options, invocation, arguments.against
                if arguments.export:
                    bench.export(*request, arguments.export, folder)
                benchmarks = [] if arguments.export else [bench.bench(*request, settings, folder)]
    if arguments.export:
        print(f"added {name} to {arguments.export}", file=sys.stderr)
    elif arguments.json is not None:
        files.deliver_text(
            json.dumps({"version": measure.VERSION, "benchmarks": list(map(asdict, benchmarks))}, indent=2) + "\n",
            arguments.json or "-",
        )
    if arguments.json not in ("", "-"):
        for benchmark in benchmarks:
            _show(benchmark)
    if arguments.profile and any(benchmark.device and not benchmark.results[0].profile for benchmark in benchmarks):
        print(NO_PROFILE, file=sys.stderr)


def _show(benchmark: measure.Benchmark) -> None:
    if benchmark.device is None:
        print(f"{benchmark.model}: compiled only, since the device is absent")
    else:
        print(
            f"{benchmark.model} on {benchmark.device}; results "
            f"{'checked' if benchmark.checked else 'not checked, for want of --expected_output'}"
        )
    first = benchmark.results[0]
    rows = []
    for result in benchmark.results:
        timed = (
            [
                f"{result.median_ms:.3f}",
                f"{result.spread:.0%}",
                f"{result.median_ms / first.median_ms:.2f}x",
                size(result.module_bytes),
                f"{result.load_ms:.1f}",
            ]
            if result.median_ms and first.median_ms
            else []
        )
        rows.append(
            [
                result.name,
                *timed,
                "" if result.dispatches is None else str(result.dispatches),
                size(result.peak_bytes),
                *(str(result.resources.get(key, "")) for key in first.resources),
            ]
        )
    timed = ["median ms", "spread", "relative time", "module", "load ms"] if first.median_ms else []
    print_table(["", *timed, "dispatches", "peak memory", *first.resources], rows)
    for result in benchmark.results:
        if result.profile:
            print(f"\n{result.name}, by dispatch:")
            shown = result.profile[:_SHOWN_DISPATCHES]
            print_table(
                ["ms", "calls", "kernel", "location"],
                [[f"{row.milliseconds:.3f}", f"{row.calls:g}", row.kernel, row.location or ""] for row in shown],
            )
    print()


def devices_command(arguments: Namespace) -> None:
    rows = []
    for driver, advice in devices.DRIVERS.items():
        present = devices.devices_of(driver)
        family = devices.target_for(driver) or "cpu"
        targets = [family] * len(present)
        if present and family in ("cuda", "rocm"):
            targets = [f"{family}:{architecture}" for architecture in architectures.installed(family)]
        rows += [
            [device.uri, target, devices.describe(device.uri)] for device, target in zip(present, targets, strict=False)
        ] or [[driver, "", f"absent: {advice}"]]
    print_table(["--device", "--target", "name"], rows)
