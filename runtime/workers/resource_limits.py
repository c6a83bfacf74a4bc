"""Resolve settings from the user's overrides and the machine's CPU and memory limits.

Each worker gets a fixed fraction of the memory budget, so no task ever waits for memory.
"""

import math
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from mrql.common.errors import Error
from mrql.planner.settings import MB, Settings, format_size

MINIMUM_MEMORY = 512 * MB
_DEFAULT_MEMORY_FRACTION = 0.7
_SHARED_OVERHEAD = 240 * MB  # The coordinator, and the libraries that all workers share.
_WORKER_OVERHEAD = 60 * MB  # A worker's interpreter and kernels.
_MIN_WORKER_MEMORY = 128 * MB
# A task needs memory for its operator state, a sorted or gathered copy of it, and input batches.
_TASK_MEMORY_DIVISOR = 3


def resolve_settings(overrides: Mapping[str, Any]) -> Settings:
    """Apply defaults to `overrides`, and reduce `workers` to what the `memory` budget allows."""
    memory = overrides.get("memory") or max(
        int(_get_machine_memory() * _DEFAULT_MEMORY_FRACTION), MINIMUM_MEMORY
    )
    if memory < MINIMUM_MEMORY:
        raise Error(
            f"a memory budget of {format_size(memory)} is under the minimum"
            f" of {format_size(MINIMUM_MEMORY)}"
        )
    max_workers = (memory - _SHARED_OVERHEAD) // (_WORKER_OVERHEAD + _MIN_WORKER_MEMORY)
    workers = min(overrides.get("workers") or count_usable_cores(), max_workers)
    derived = {
        "task_memory": compute_worker_memory(memory, workers) // _TASK_MEMORY_DIVISOR,
        "key_filters": "checkpoint" not in overrides,
    }
    return Settings(**{**derived, **overrides, "memory": memory, "workers": workers})


def compute_worker_memory(memory: int, worker_count: int) -> int:
    """Return the bytes of `memory` that each worker may use for data, net of overheads."""
    return (memory - _SHARED_OVERHEAD) // worker_count - _WORKER_OVERHEAD


def count_usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [math.ceil(quota / period) for quota, period in _read_cgroup_limits("cpu.max")]
    return min([cores or 1, *quotas])


def _get_machine_memory() -> int:
    limits = _read_cgroup_limits("memory.max") + _read_cgroup_limits("memory/memory.limit_in_bytes")
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([installed, *(limit[0] for limit in limits)])


@cache
def _read_cgroup_limits(file_name: str) -> list[list[int]]:
    """Parse the integers in `file_name` for this process's cgroup and for each ancestor."""
    cgroup = Path(_read_text_or_empty(Path("/proc/self/cgroup")).rpartition("::/")[2].strip())
    files = [Path("/sys/fs/cgroup", group, file_name) for group in (cgroup, *cgroup.parents)]
    limits = [_read_text_or_empty(file).split() for file in files]
    return [list(map(int, fields)) for fields in limits if fields and fields[0].isdigit()]


def _read_text_or_empty(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
