"""What a module says about its functions. The runtime's bindings fail on any of it that is not UTF-8."""

from __future__ import annotations

import iree.runtime as rt

from iree_fusion_ext.errors import FusionError


def function_names(module: rt.VmModule) -> list[str]:
    try:
        return [name for name in module.function_names if not name.startswith("__") and not name.endswith("$async")]
    except RuntimeError:
        raise FusionError(
            "a public function's name is not UTF-8, so IREE's Python runtime cannot call this module; "
            "rename the function, or make it private"
        ) from None


def reflection(function: rt.VmFunction) -> dict[str, str]:
    """Empty if unreadable: a function can be called without it."""
    try:
        return function.reflection
    except RuntimeError:
        return {}
