"""The interface between the scheduler and output storage, and its local implementation."""

import os
from collections.abc import Callable, Iterator
from dataclasses import field, replace
from typing import NamedTuple, Protocol

import pyarrow as pa

from mrql.common.atomic_write import write_atomically
from mrql.common.records import record
from mrql.runtime.filesystem.memory_map import map_path
from mrql.runtime.filesystem.temp_directory import remove_file
from mrql.runtime.shuffle.file_format import ShuffleWriteStats, read_buckets
from mrql.runtime.shuffle.inputs import LostOutput, ReadableOutput

_MIN_MAPPED_BYTES = 1 << 16  # Smaller files are quicker to read than to map.
_BUFFER_SIZE = 1 << 16


class OutputHandle(ReadableOutput, Protocol):
    """One attempt's output. Handles of different attempts are never equal.

    A buffer returned by `open` remains valid after `discard`.
    """

    @property
    def name(self) -> str:
        """Unique among all outputs. For a file or an object, the last component of its path."""

    @property
    def node(self) -> str | None:
        """The node that stores the output; None if no node has faster access to it."""

    def open(self) -> pa.Buffer:
        """Return all rows as one IPC stream. Raises `LostOutput` if missing or damaged."""

    def without_mmap(self) -> OutputHandle:
        """Return a handle that reads by copying: a truncated mapped file causes SIGBUS."""

    def is_intact(self) -> bool: ...

    def discard(self) -> None: ...


class OutputStore(Protocol):
    """Picklable: workers write to it."""

    @property
    def scratch_directory(self) -> str | None:
        """The directory for spill files."""

    def put(
        self, name: str, write: Callable[[pa.NativeFile], ShuffleWriteStats]
    ) -> tuple[OutputHandle, ShuffleWriteStats]:
        """Store what `write` writes, atomically. Other attempts may use the same `name`."""


@record(slots=True)
class FileOutput:
    path: str
    size: int
    mtime_ns: int
    is_mmap_disabled: bool = field(default=False, compare=False)
    node = None

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    def without_mmap(self) -> FileOutput:
        return replace(self, is_mmap_disabled=True)

    def is_intact(self) -> bool:
        try:
            status = os.stat(self.path)
        except OSError:
            return False
        return (status.st_size, status.st_mtime_ns) == (self.size, self.mtime_ns)

    def open(self) -> pa.Buffer:
        try:
            if self.size >= _MIN_MAPPED_BYTES and not self.is_mmap_disabled:
                buffer = map_path(self.path)
            else:
                with pa.OSFile(self.path) as file:
                    buffer = file.read_buffer()
        except OSError:
            if self.is_intact():
                raise
            raise LostOutput(self) from None
        if not self.is_intact():
            raise LostOutput(self)
        return buffer

    def read_batches(self, buckets: range | None) -> Iterator[pa.RecordBatch]:
        return read_buckets(self.open(), buckets)

    def discard(self) -> None:
        remove_file(self.path)


class DirectoryStore(NamedTuple):
    """Stores outputs as local files. If `is_durable`, `put` calls fsync before it returns."""

    path: str
    scratch_directory: str | None
    is_durable: bool = False

    def put(
        self, name: str, write: Callable[[pa.NativeFile], ShuffleWriteStats]
    ) -> tuple[OutputHandle, ShuffleWriteStats]:
        path = os.path.join(self.path, f"{name}-{os.urandom(6).hex()}.arrow")
        with (
            write_atomically(path) as temporary_path,
            pa.OSFile(temporary_path, "w") as file,
            pa.BufferedOutputStream(file, _BUFFER_SIZE) as sink,
        ):
            write_stats = write(sink)
            sink.flush()
            if self.is_durable:
                os.fsync(file.fileno())
            status = os.fstat(file.fileno())
        return FileOutput(path, write_stats.byte_count, status.st_mtime_ns), write_stats
