"""ONNX Runtime's options. A hint is accepted. An option that would change a result or write a file is refused."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NoReturn

from iree_fusion_ext.errors import UsageError

GraphOptimizationLevel = IntEnum(
    "GraphOptimizationLevel",
    {
        "ORT_DISABLE_ALL": 0,
        "ORT_ENABLE_BASIC": 1,
        "ORT_ENABLE_EXTENDED": 2,
        "ORT_ENABLE_LAYOUT": 3,
        "ORT_ENABLE_ALL": 99,
    },
)
ExecutionMode = IntEnum("ExecutionMode", {"ORT_SEQUENTIAL": 0, "ORT_PARALLEL": 1})
ExecutionOrder = IntEnum("ExecutionOrder", {"DEFAULT": 0, "PRIORITY_BASED": 1, "MEMORY_EFFICIENT": 2})

# The starts of the keys that only steer ONNX Runtime's threads, memory and optimizer.
_HINTS = (
    "memory.",
    "optimization.disable_",
    "session.debug_",
    "session.disable_",
    "session.dynamic_block_base",
    "session.enable_quant_qdq_cleanup",
    "session.force_spinning_stop",
    "session.inter_op",
    "session.intra_op",
    "session.use_device_allocator_for_initializers",
    "session.use_env_allocators",
)


def refuse(option: str) -> NoReturn:
    raise UsageError(f"iree_fusion_ext.onnxruntime does not support {option}")


@dataclass(slots=True)
class _Configured:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict)

    def _add_entry(self, key: str, value: str) -> None:
        if not key.startswith(_HINTS) and value not in ("", "0"):
            refuse(f"the entry {key} = {value}, which may change results")
        self._entries[key] = value


@dataclass(slots=True)
class RunOptions(_Configured):
    terminate: bool = False
    only_execute_path_to_fetches: bool = False

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._add_entry(key, value)

    def get_run_config_entry(self, key: str) -> str:
        return self._entries[key]


@dataclass(slots=True)
class SessionOptions(_Configured):
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: int = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: int = ExecutionMode.ORT_SEQUENTIAL
    execution_order: int = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    pinned_sizes: dict[str, int] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._add_entry(key, value)

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self.pinned_sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> NoReturn:
        refuse("sizes by denotation; use add_free_dimension_override_by_name")

    def add_initializer(self, name: str, value: object) -> NoReturn:
        refuse("weights from outside the model")

    def add_external_initializers(self, names: object, values: object) -> NoReturn:
        refuse("weights from outside the model")

    def register_custom_ops_library(self, path: str) -> NoReturn:
        refuse("libraries of custom operators")

    def check(self) -> None:
        if self.enable_profiling:
            refuse("enable_profiling; `bench --profile` times each kernel")
        if self.optimized_model_filepath:
            refuse("optimized_model_filepath; the compiled model is kept in the cache")


def set_default_logger_severity(severity: int) -> None:
    """Our few warnings go through Python's `logging`."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Our few warnings go through Python's `logging`."""


def disable_telemetry_events() -> None:
    """There are none."""
