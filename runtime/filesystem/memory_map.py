"""Memory maps of files, whose resident pages count against the memory budget.

One page fault can load megabytes, so the number of bytes read is a poor estimate. The process
measures its resident size instead, and releases the pages of all maps when that exceeds the limit.
Released pages are reloaded on access.
"""

import ctypes
import mmap
import os
import threading
import weakref
from functools import cache
from typing import Any

import pyarrow as pa


class _MemoryMap:
    """The owner of a mapped buffer. Every array that points into the buffer references it."""

    total_bytes = 0  # Of all live maps.

    def __init__(self, buffer: pa.Buffer) -> None:
        self.buffer = buffer
        type(self).total_bytes += buffer.size

    def __del__(self) -> None:
        type(self).total_bytes -= self.buffer.size


class _PageTracker:
    def __init__(self) -> None:
        self.max_resident_bytes = 64 << 20
        self._maps: weakref.WeakSet[_MemoryMap] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._baseline_bytes = 0  # Resident even after a release: the shared libraries.

    def track_map(self, buffer: pa.Buffer) -> pa.Buffer:
        """`buffer` must be a read-only map of an entire file."""
        if not buffer.size:
            return buffer
        with self._lock:
            self._maps.add(owner := _MemoryMap(buffer))
        return pa.foreign_buffer(buffer.address, buffer.size, owner)

    def release_pages(self) -> None:
        """Release all pages if over `max_resident_bytes`. Cheap enough to call for every batch."""
        if (
            _MemoryMap.total_bytes <= self.max_resident_bytes
            or _get_resident_bytes() - self._baseline_bytes <= self.max_resident_bytes
        ):
            return
        with self._lock:
            buffers = [owner.buffer for owner in self._maps]
        for buffer in buffers:
            address, size = ctypes.c_void_p(buffer.address), ctypes.c_size_t(buffer.size)
            _load_libc().madvise(address, size, mmap.MADV_DONTNEED)
        self._baseline_bytes = _get_resident_bytes()


page_tracker = _PageTracker()


def map_path(path: str) -> pa.Buffer:
    """The map needs no open descriptor, and remains valid after the file is deleted."""
    with pa.memory_map(path) as file:
        return page_tracker.track_map(file.read_buffer())


def map_descriptor(descriptor: int) -> pa.Buffer:
    return page_tracker.track_map(pa.py_buffer(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)))


def _get_resident_bytes() -> int:
    """Return the resident file-backed bytes, or the RSS if the system does not report them."""
    memory = _get_process(os.getpid()).memory_info()
    return int(getattr(memory, "shared", memory.rss))


@cache
def _get_process(pid: int) -> Any:
    import psutil

    return psutil.Process(pid)


@cache
def _load_libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)
