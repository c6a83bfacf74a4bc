"""Arrays next to inaccessible pages, so that an out-of-bounds access by a kernel segfaults."""

import ctypes
import mmap

import numpy as np

_PROT_NONE = 0
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class GuardedNumpy:
    """A substitute for `numpy` whose `empty` and `frombuffer` return arrays with a guard page.

    The guard page is adjacent to the array's `side`, which is "start" or "end".
    """

    def __init__(self, side):
        self._side = side

    def __getattr__(self, name):
        return getattr(np, name)

    def empty(self, shape, dtype):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        capacity = size + -size % mmap.PAGESIZE
        memory = np.frombuffer(mmap.mmap(-1, capacity + mmap.PAGESIZE), np.uint8)
        guard, start = (0, mmap.PAGESIZE) if self._side == "start" else (capacity, capacity - size)
        assert _mprotect(memory.ctypes.data + guard, mmap.PAGESIZE, _PROT_NONE) == 0
        return memory[start : start + size].view(dtype).reshape(shape)

    def frombuffer(self, buffer, dtype):
        values = np.frombuffer(buffer, dtype)
        array = self.empty(len(values), dtype)
        array[:] = values
        return array
