"""IREE's Vulkan shaders take one subgroup size for granted, even where the driver may choose among several."""

from __future__ import annotations

import re

from iree_fusion_ext.engine.legalization import Changes, legalization
from iree_fusion_ext.ir.bindings import Module, mlir
from iree_fusion_ext.ir.module import device_globals

_SEVERAL_SIZES = re.compile(r'subgroup_size_choices = \[\d+,|arch = "adreno')
_OPERATIONS = re.compile(r"subgroup = +(?!none)[\w|]+")


@legalization
def drop_subgroup_operations(module: Module) -> Changes:
    for op in device_globals(module):
        description = str(op.attributes["initial_value"])
        if "vulkan-spirv" in description and _SEVERAL_SIZES.search(description) and _OPERATIONS.search(description):
            yield op, "its subgroups have no one size, so no shader shuffles across them"
            op.attributes["initial_value"] = mlir.Attribute.parse(_OPERATIONS.sub("subgroup = none", description))
