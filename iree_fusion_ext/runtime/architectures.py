"""The GPU architectures that IREE 3.14 compiles for, and which of them suits a device."""

from __future__ import annotations

import re

from iree_fusion_ext.errors import FusionError, UsageError
from iree_fusion_ext.runtime import devices

KNOWN = {
    "cuda": ["sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_87", "sm_89", "sm_120", "sm_121"],
    "rocm": [
        "gfx908",
        "gfx90a",
        "gfx942",
        "gfx950",
        "gfx1100",
        "gfx1101",
        "gfx1103",
        "gfx1150",
        "gfx1151",
        "gfx1200",
        "gfx1201",
        "gfx1250",
    ],
    "vulkan": [
        "rdna1",
        "rdna2",
        "rdna3",
        "rdna4",
        "pascal",
        "volta",
        "turing",
        "ampere",
        "ada",
        "valhall4",
        "adreno",
        "vp_android_baseline_2022",
    ],
}
# IREE knows these by name, with their numbers of multiprocessors.
PRODUCTS = {
    "cuda": "a100 rtx3070 rtx3070ti rtx3080 rtx3080ti rtx3090 rtx3090ti rtx4060 rtx4070 rtx4080 rtx4090",
    "rocm": "mi100 mi210 mi250 mi250x mi300a mi300x mi308x mi325x mi350x mi355x rx7700xt rx7800xt rx7900xt rx7900xtx "
    "rx9060xt rx9070 rx9070xt r9700 v710 w7700 w7800 w7900 phoenix strix-point strix-halo",
}
_DRIVER = {"cuda": "cuda", "rocm": "hip", "vulkan": "vulkan"}


def driver_of(family: str) -> str:
    return _DRIVER.get(family, "local-task" if family == "cpu" else family)


def choices(family: str) -> list[str]:
    return [*KNOWN[family], *PRODUCTS.get(family, "").split()]


def nearest(family: str, architecture: str) -> str:
    if architecture in choices(family):
        return architecture
    # A module holds PTX, which the driver compiles for any newer GPU. AMD's code runs on its own architecture only.
    if family == "cuda" and (version := re.fullmatch(r"sm_(\d+)[af]?", architecture)):
        wanted = int(version[1])
        if older := [number for known in KNOWN[family] if (number := int(known[3:])) <= wanted]:
            # The late members of an older generation can need a newer driver than this GPU does.
            return f"sm_{older[-1] if older[-1] // 10 == wanted // 10 else older[-1] // 10 * 10}"
    raise UsageError(
        f"IREE has no {family} architecture '{architecture}'; the choices are {', '.join(choices(family))}"
    )


def require_device(family: str, uri: str | None = None) -> devices.Device:
    """The family's default device, unless `uri` names another of that family."""
    driver = driver_of(family)
    if not devices.devices_of(driver):
        raise FusionError(
            f"there is no {driver} device to ask ({devices.DRIVERS[driver]}); to "
            f"cross-compile, give {family}:ARCH, one of {', '.join(KNOWN[family])}"
        )
    return devices.find(uri if uri and devices.driver_in(uri) == driver else driver)


def of_device(family: str, uri: str | None = None) -> str:
    """The architecture of a CUDA or ROCm device."""
    device = require_device(family, uri)
    return installed(family)[devices.devices_of(device.driver).index(device)]


def installed(family: str) -> list[str]:
    """The architecture of each CUDA or ROCm device, in the driver's order."""
    return parse_dump(family, devices.run_tool("iree-run-module", f"--dump_devices={driver_of(family)}"))


def parse_dump(family: str, dump: str) -> list[str]:
    if family == "rocm":
        return re.findall(r"gpu-arch-name: (gfx[0-9a-f]+)", dump)
    return [f"sm_{major}{minor}" for major, minor in re.findall(r"gpu-compute-capability: (\d+)\.(\d+)", dump)]
