"""ONNX Runtime's option types. One that would change a result or write a file either works or warns."""

from __future__ import annotations

import enum
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from ._environment import CPU_PROVIDER

#: The configuration entries that only tune ONNX Runtime's threads, memory and logs.
_TUNING = re.compile(
    r"memory\..*|session\.(int(ra|er)_op[._].*|force_spinning_stop|dynamic_block_base|disable_prepacking"
    r"|use_env_allocators|use_device_allocator_for_initializers|use_ort_model_bytes_.*|strict_shape_type_inference)"
    r"|disable_synchronize_execution_providers"
)


class _Choice(enum.IntEnum):
    __str__ = enum.Enum.__str__


class GraphOptimizationLevel(_Choice):
    """Accepted, and without effect: eggfuse always fuses."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(_Choice):
    """Accepted, and without effect."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(_Choice):
    """Accepted, and without effect."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _ignored(name: str) -> Callable[..., None]:
    def method(self: object, *args: object, **kwargs: object) -> None:
        warnings.warn(f"eggfuse ignores {name}", stacklevel=2)

    return method


def _add_entry(entries: dict[str, str], key: str, value: str) -> None:
    entries[key] = value
    if not _TUNING.fullmatch(key):
        warnings.warn(f"eggfuse ignores the configuration entry {key!r}", stacklevel=3)


def _entry(entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"expected a configuration entry among {list(entries)}, found {key!r}")
    return entries[key]


@dataclass
class SessionOptions:
    """The fields that have a comment count. The others change nothing that a caller can see."""

    #: 0 is one for each physical core.
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    #: Where to write the fused model.
    optimized_model_filepath: str = ""
    #: Gives a warning.
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _sizes: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _providers: list[str] = field(default_factory=list, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        _add_entry(self._entries, key, value)

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """The session reports this size for the dimension, and still takes any other."""
        self._sizes[name] = size

    def add_provider(self, name: str, options: Mapping[str, str]) -> None:
        self._providers.append(name)
        if name != CPU_PROVIDER:
            warnings.warn(f"eggfuse runs on the CPU only, so it ignores {name}", stacklevel=2)

    def has_providers(self) -> bool:
        return bool(self._providers)

    def clear_ep_context_data_read_func(self) -> None:
        """Without effect, since none is ever set."""

    add_external_initializers = _ignored("add_external_initializers")
    add_external_initializers_from_files_in_memory = _ignored(
        "add_external_initializers_from_files_in_memory"
    )
    add_free_dimension_override_by_denotation = _ignored("add_free_dimension_override_by_denotation")
    add_initializer = _ignored("add_initializer")
    add_provider_for_devices = _ignored("add_provider_for_devices")
    register_custom_ops_library = _ignored("register_custom_ops_library")
    set_ep_context_data_read_func = _ignored("set_ep_context_data_read_func")
    set_load_cancellation_flag = _ignored("set_load_cancellation_flag")
    set_provider_selection_policy = _ignored("set_provider_selection_policy")
    set_provider_selection_policy_delegate = _ignored("set_provider_selection_policy_delegate")


class RunOptions:
    """Of the attributes, only `terminate` counts."""

    #: While it is true, every run with these options raises `RuntimeError`, those in progress too.
    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    def add_run_config_entry(self, key: str, value: str) -> None:
        _add_entry(vars(self).setdefault("_entries", {}), key, value)

    def get_run_config_entry(self, key: str) -> str:
        return _entry(vars(self).get("_entries", {}), key)

    add_active_adapter = _ignored("add_active_adapter")
