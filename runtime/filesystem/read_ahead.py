"""Decompress on a second thread during parsing, since a compressed file cannot be split."""

import io
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import pyarrow as pa

_CHUNK_BYTES = 4 << 20


class ReadAhead(io.RawIOBase):
    """Short reads occur only at EOF. Prefetching starts after a read of half `_CHUNK_BYTES`."""

    def __init__(self, stream: pa.NativeFile) -> None:
        self._stream = stream
        self._executor = ThreadPoolExecutor(1)
        self._next_chunk: Future[pa.Buffer] | None = None
        self._buffered = memoryview(b"")

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer)
        if self._next_chunk is None:
            byte_count = int(self._stream.readinto(target))
            if 2 * byte_count >= _CHUNK_BYTES:
                self._next_chunk = self._executor.submit(self._stream.read_buffer, _CHUNK_BYTES)
            return byte_count
        total_bytes = 0
        while total_bytes < len(target):
            if not self._buffered:
                self._buffered = memoryview(self._next_chunk.result()).cast("B")
                if not self._buffered:
                    break
                self._next_chunk = self._executor.submit(self._stream.read_buffer, _CHUNK_BYTES)
            byte_count = min(len(self._buffered), len(target) - total_bytes)
            target[total_bytes : total_bytes + byte_count], self._buffered = (
                self._buffered[:byte_count],
                self._buffered[byte_count:],
            )
            total_bytes += byte_count
        return total_bytes

    def close(self) -> None:
        self._executor.shutdown()
        self._stream.close()
        super().close()
