"""What a Vulkan device can do, from the driver itself. A guessed description gives silently wrong numbers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

from iree_fusion_ext.errors import FusionError


@dataclass(frozen=True)
class Capabilities:
    spirv_version: str
    compute: list[str]
    storage: list[str]
    subgroup: list[str]
    subgroup_size: int
    workgroup_sizes: list[int]
    workgroup_threads: int
    workgroup_bytes: int
    workgroup_counts: list[int]
    buffer_bytes: int
    subgroup_size_varies: bool = False
    """Whether the driver may run a shader with another size than `subgroup_size`."""
    matrix_shapes: Sequence[tuple[int, int, int]] = ()
    """Of the cooperative matrices that multiply f16 and sum in f32."""


@cache
def capabilities(device_name: str) -> Capabilities:
    """`device_name` is IREE's `GPU-<uuid>`, or else its name for the device, which several may share."""
    import vulkan as vk  # Loads the Vulkan library, which only this target needs.

    with _instance() as instance:
        device = next(
            (device for device in vk.vkEnumeratePhysicalDevices(instance) if _is_called(device, device_name)), None
        )
        if device is None:
            raise FusionError(f"Vulkan has no device {device_name}")
        sizes = vk.VkPhysicalDeviceSubgroupSizeControlProperties()
        subgroups = vk.VkPhysicalDeviceSubgroupProperties(pNext=sizes)
        properties = vk.VkPhysicalDeviceProperties2(pNext=subgroups)
        vk.lib.vkGetPhysicalDeviceProperties2(device, vk.ffi.addressof(properties))
        since_1_2 = vk.VkPhysicalDeviceVulkan12Features()
        since_1_1 = vk.VkPhysicalDeviceVulkan11Features(pNext=since_1_2)
        features = vk.VkPhysicalDeviceFeatures2(pNext=since_1_1)
        vk.lib.vkGetPhysicalDeviceFeatures2(device, vk.ffi.addressof(features))
        matrix_shapes = _matrix_shapes(instance, device)

    def present(**supported: object) -> list[str]:
        return [name for name, is_supported in supported.items() if is_supported]

    core, limits, operations = features.features, properties.properties.limits, subgroups.supportedOperations
    return Capabilities(
        spirv_version="1.6" if properties.properties.apiVersion >= vk.VK_MAKE_VERSION(1, 3, 0) else "1.5",
        compute=present(
            fp64=core.shaderFloat64,
            fp32=True,
            fp16=since_1_2.shaderFloat16,
            int64=core.shaderInt64,
            int32=True,
            int16=core.shaderInt16,
            int8=since_1_2.shaderInt8,
        ),
        storage=present(
            b64=core.shaderInt64, b32=True, b16=since_1_1.storageBuffer16BitAccess, b8=since_1_2.storageBuffer8BitAccess
        ),
        subgroup=present(
            shuffle=operations & vk.VK_SUBGROUP_FEATURE_SHUFFLE_BIT,
            arithmetic=operations & vk.VK_SUBGROUP_FEATURE_ARITHMETIC_BIT,
        ),
        subgroup_size=subgroups.subgroupSize,
        workgroup_sizes=list(limits.maxComputeWorkGroupSize),
        workgroup_threads=limits.maxComputeWorkGroupInvocations,
        workgroup_bytes=limits.maxComputeSharedMemorySize,
        workgroup_counts=[min(count, 2**31 - 1) for count in limits.maxComputeWorkGroupCount],
        buffer_bytes=limits.maxStorageBufferRange,
        subgroup_size_varies=sizes.minSubgroupSize != sizes.maxSubgroupSize,
        matrix_shapes=matrix_shapes,
    )


def _matrix_shapes(instance: Any, device: Any) -> list[tuple[int, int, int]]:
    import vulkan as vk

    offered = [extension.extensionName for extension in vk.vkEnumerateDeviceExtensionProperties(device, None)]
    if "VK_KHR_cooperative_matrix" not in offered:
        return []
    wanted = [
        *[vk.VK_COMPONENT_TYPE_FLOAT16_KHR] * 2,
        *[vk.VK_COMPONENT_TYPE_FLOAT32_KHR] * 2,
        vk.VK_SCOPE_SUBGROUP_KHR,
    ]
    # The bindings' own wrapper leaves the structures' types unset.
    name = "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"
    query = vk.ffi.cast(f"PFN_{name}", vk.lib.vkGetInstanceProcAddr(instance, name.encode()))
    query(device, count := vk.ffi.new("uint32_t*"), vk.ffi.NULL)
    blank = {"sType": vk.VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR}
    query(device, count, found := vk.ffi.new("VkCooperativeMatrixPropertiesKHR[]", [blank] * count[0]))
    return [
        (kind.MSize, kind.NSize, kind.KSize)
        for kind in found
        if [kind.AType, kind.BType, kind.CType, kind.ResultType, kind.scope] == wanted
    ]


@contextmanager
def _instance() -> Iterator[Any]:
    import vulkan as vk

    try:
        # The loader hides drivers such as MoltenVK from an instance that does not ask for them.
        offered = [extension.extensionName for extension in vk.vkEnumerateInstanceExtensionProperties(None)]
        portability = [name for name in offered if name == "VK_KHR_portability_enumeration"]
        request = vk.VkInstanceCreateInfo(
            flags=vk.VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR if portability else 0,
            pApplicationInfo=vk.VkApplicationInfo(apiVersion=vk.VK_MAKE_VERSION(1, 3, 0)),
            ppEnabledExtensionNames=portability,
        )
        instance = vk.vkCreateInstance(request, None)
        try:
            yield instance
        finally:
            vk.vkDestroyInstance(instance, None)
    except vk.VkError as error:
        raise FusionError(f"Vulkan's driver cannot describe its device: {type(error).__name__}") from None


def _is_called(device: Any, name: str) -> bool:
    import vulkan as vk

    identity = vk.VkPhysicalDeviceIDProperties()
    properties = vk.VkPhysicalDeviceProperties2(pNext=identity)
    vk.lib.vkGetPhysicalDeviceProperties2(device, vk.ffi.addressof(properties))
    uuid = bytes(identity.deviceUUID).hex()
    return name == f"GPU-{uuid}" or name.startswith(vk.vkGetPhysicalDeviceProperties(device).deviceName)
