"""Faults in the way that IREE's Vulkan driver keeps command buffers."""

from __future__ import annotations

from iree_fusion_ext.engine.legalization import Changes, needs_flag
from iree_fusion_ext.ir.bindings import Module
from iree_fusion_ext.ir.module import functions_of


@needs_flag("--iree-hal-memoization=false")
def record_commands_on_each_call(module: Module) -> Changes:
    """IREE's Vulkan driver replays a command buffer that only fills and copies with the buffers of its first call.

    Which submissions those are is not known yet. It records the others again in any case.
    """
    for function in functions_of(module):
        if "iree.abi.stub" in function.attributes:
            yield function, "no command buffer is kept from call to call"
