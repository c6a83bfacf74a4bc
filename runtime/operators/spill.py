"""Temporary files for rows that exceed an operator's memory, in the shuffle file format."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from mrql.planner.expressions import Column
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.columnar.coalescing import coalesce_batches
from mrql.runtime.columnar.context import Context
from mrql.runtime.filesystem.memory_map import map_descriptor
from mrql.runtime.kernels.array_types import Ints
from mrql.runtime.shuffle.file_format import (
    ShuffleWriter,
    ShuffleWriteStats,
    read_record_batches,
    to_batches,
)

FAN_OUT = 16  # The number of buckets into which a hash operator spills.


class SpillFile:
    """An anonymous temporary file: write all rows, then read them any number of times."""

    def __init__(self, columns: Sequence[Column], context: Context, bucket_count: int = 0) -> None:
        self._columns = tuple(dict.fromkeys(columns))
        self._context = context
        self._file = tempfile.TemporaryFile(dir=context.spill_directory)  # noqa: SIM115
        sink = pa.PythonFile(self._file, "w")
        self._writer = ShuffleWriter(sink, self._columns, context.settings.batch_rows, bucket_count)
        self._write_stats: ShuffleWriteStats | None = None
        self._buffer = pa.py_buffer(b"")

    @classmethod
    def from_batches(
        cls, batches: Iterable[Batch], columns: Sequence[Column], context: Context
    ) -> SpillFile:
        spill = cls(columns, context)
        for batch in batches:
            spill.write(batch)
        return spill

    def write(self, batch: Batch, buckets: Ints | None = None) -> None:
        self._writer.write(batch, buckets)

    def finish(self) -> ShuffleWriteStats:
        if self._write_stats is None:
            self._write_stats = self._writer.close()
            self._context.counters["bytes_spilled"] += self._write_stats.byte_count
            with self._file as file:
                file.flush()
                if self._write_stats.byte_count:
                    self._buffer = map_descriptor(file.fileno())
        return self._write_stats

    def read(self, bucket: int | None = None) -> Iterator[Batch]:
        """Return the rows of `bucket`, or if it is None, all batches as they were written."""
        self.finish()
        column_indices = {column: index for index, column in enumerate(self._columns)}
        if bucket is None:
            return to_batches(read_record_batches(self._buffer), column_indices)
        batches = to_batches(
            read_record_batches(self._buffer, range(bucket, bucket + 1)), column_indices
        )
        return coalesce_batches(batches, self._columns, self._context.settings.batch_rows)

    def __del__(self) -> None:
        self._file.close()


def buffer_batches(
    batches: Iterator[Batch], columns: Sequence[Column], max_bytes: int, row_overhead: int
) -> tuple[list[Batch], bool]:
    """Buffer `batches` until they exceed `max_bytes`. Also return whether they are exhausted."""
    buffered, buffered_bytes = [], 0
    for batch in batches:
        buffered.append(batch := batch.select(columns))
        buffered_bytes += batch.compute_nbytes() + row_overhead * batch.length
        if buffered_bytes > max_bytes:
            return buffered, False
    return buffered, True
