"""Code for the threads of a GPU. One source serves Vulkan, ROCm and CUDA."""

from iree_fusion_ext.backends.gpu.backend import GpuBackend

__all__ = ["GpuBackend"]
