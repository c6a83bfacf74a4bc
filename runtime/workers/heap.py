"""Enforce a worker's memory limits, and return freed memory to the operating system."""

import ctypes
import os
import sys

OVER_BUDGET_STATUS = 117  # The exit status of a worker that exceeds `Heap.hard_limit`.


class Heap:
    """Freed memory is retained until the worker is idle or its RSS nears `soft_limit`."""

    def __init__(self) -> None:
        import psutil

        self.soft_limit = self.hard_limit = sys.maxsize
        self._process = psutil.Process()
        self._malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
        self._baseline = self._get_private_rss()

    def trim_after_task(self) -> None:
        if self._get_private_rss() - self._baseline > self.soft_limit // 2:
            self.release_free_memory()

    def enforce_limits(self) -> None:
        if self._get_private_rss() - self._baseline > self.soft_limit:
            self.release_free_memory()
            if self._get_private_rss() - self._baseline > self.hard_limit:
                os._exit(OVER_BUDGET_STATUS)

    def release_free_memory(self) -> None:
        if self._malloc_trim is not None:
            self._malloc_trim(0)

    def _get_private_rss(self) -> int:
        memory = self._process.memory_info()
        return int(memory.rss - getattr(memory, "shared", 0))
