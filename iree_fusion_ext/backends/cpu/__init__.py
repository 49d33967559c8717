"""Vector code for x86-64 and AArch64, where IREE's own schedules leave most of the machine idle."""

from iree_fusion_ext.backends.cpu.backend import CpuBackend

__all__ = ["CpuBackend"]
