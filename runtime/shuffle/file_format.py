"""The shuffle file format: one Arrow IPC stream, each batch sorted and indexed by bucket.

A reader maps the file and slices its buckets out of every batch, so the number of reducers can be
chosen after the file is written. The stream format lets a dictionary change between batches.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mrql.planner.expressions import Column
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.filesystem.memory_map import page_tracker
from mrql.runtime.kernels.array_types import Ints
from mrql.runtime.keys.sorting import group_rows

_BUCKET_OFFSETS_KEY = b"buckets"
_MAX_BATCH_BYTES = 32 << 20


class ShuffleWriteStats(NamedTuple):
    """`byte_count` is the exact file size. The bucket sizes are None if it is not partitioned."""

    row_count: int
    byte_count: int
    bucket_rows: Ints | None
    bucket_bytes: Ints | None

    @property
    def bucket_count(self) -> int:
        return 0 if self.bucket_rows is None else len(self.bucket_rows)


class ShuffleWriter:
    def __init__(
        self, sink: pa.NativeFile, columns: Sequence[Column], batch_rows: int, bucket_count: int = 0
    ) -> None:
        self._sink = sink
        self._columns = columns
        self._batch_rows = batch_rows
        self._bucket_rows = np.zeros(bucket_count, np.int64) if bucket_count else None
        self._row_count = 0
        self._stream: pa.RecordBatchStreamWriter | None = None
        self._schema: pa.Schema | None = None
        self._dictionaries: dict[int, Array] = {}

    def write(self, batch: Batch, bucket_ids: Ints | None = None) -> None:
        """Append `batch`. If the file is partitioned, `bucket_ids` holds each row's bucket."""
        if not batch.length:
            return
        if bucket_ids is not None and batch.length <= self._batch_rows:
            # Sorting first composes with any pending selection, so the rows are copied once.
            batch, bucket_offsets = self._sort_by_bucket(batch, bucket_ids)
            self._append_record_batch(self._to_record_batch(batch), bucket_offsets)
            return
        record_batch = self._to_record_batch(batch)
        max_rows = batch.length * _MAX_BATCH_BYTES // max(record_batch.nbytes, 1)
        step = max(min(self._batch_rows, max_rows), 1)
        for start in range(0, batch.length, step):
            part = record_batch.slice(start, step)
            if bucket_ids is None or self._bucket_rows is None:
                self._append_record_batch(part, None)
            else:
                bucket_offsets, indices = group_rows(
                    bucket_ids[start : start + step], len(self._bucket_rows)
                )
                columns = [arrays.take(column, indices) for column in part.columns]
                self._append_record_batch(
                    pa.RecordBatch.from_arrays(columns, schema=self._schema), bucket_offsets
                )

    def close(self) -> ShuffleWriteStats:
        if self._stream is not None:
            self._stream.close()
        byte_count = self._sink.tell()
        if self._bucket_rows is None:
            return ShuffleWriteStats(self._row_count, byte_count, None, None)
        bucket_bytes = np.ceil(self._bucket_rows * (byte_count / max(self._row_count, 1))).astype(
            np.int64
        )
        return ShuffleWriteStats(self._row_count, byte_count, self._bucket_rows, bucket_bytes)

    def _sort_by_bucket(self, batch: Batch, bucket_ids: Ints) -> tuple[Batch, Ints]:
        assert self._bucket_rows is not None
        bucket_offsets, indices = group_rows(bucket_ids, len(self._bucket_rows))
        return batch.take(indices), bucket_offsets

    def _to_record_batch(self, batch: Batch) -> pa.RecordBatch:
        columns = [
            self._encode_column(column_index, batch[c])
            for column_index, c in enumerate(self._columns)
        ]
        columns = columns or [pa.nulls(batch.length)]
        if self._schema is None:
            self._schema = pa.schema([(str(i), column.type) for i, column in enumerate(columns)])
            self._stream = pa.ipc.new_stream(self._sink, self._schema)
        return pa.RecordBatch.from_arrays(columns, schema=self._schema)

    def _encode_column(self, column_index: int, array: Array) -> Array:
        """Retain dictionary encoding where it is smaller. The first batch fixes the Arrow type."""
        if arrays.is_dictionary_encoded(array):
            last_dictionary = self._dictionaries.get(column_index)
            is_same_dictionary = last_dictionary is not None and arrays.get_memory_key(
                last_dictionary
            ) == arrays.get_memory_key(array.dictionary)
            allows_dictionary = self._schema is None or last_dictionary is not None
            if allows_dictionary and (is_same_dictionary or len(array.dictionary) < len(array)):
                self._dictionaries[column_index] = array.dictionary
                return array
        array = arrays.decode_dictionary(array)
        if column_index in self._dictionaries:
            self._dictionaries[column_index] = array
            return arrays.make_dictionary_array(
                np.arange(len(array)), array, arrays.get_validity(array)
            )
        return array

    def _append_record_batch(
        self, record_batch: pa.RecordBatch, bucket_offsets: Ints | None
    ) -> None:
        assert self._stream is not None
        self._row_count += record_batch.num_rows
        if bucket_offsets is not None and self._bucket_rows is not None:
            self._bucket_rows += np.diff(bucket_offsets)
        write_indexed_batch(self._stream, record_batch, bucket_offsets)


def write_indexed_batch(
    stream: pa.RecordBatchStreamWriter, record_batch: pa.RecordBatch, bucket_offsets: Ints | None
) -> None:
    """`bucket_offsets` holds the first row index of each bucket, followed by the row count."""
    metadata = (
        None
        if bucket_offsets is None
        else {_BUCKET_OFFSETS_KEY: bucket_offsets.astype("<i4").tobytes().hex()}
    )
    stream.write_batch(record_batch, metadata)


def read_indexed_batches(buffer: pa.Buffer) -> Iterator[tuple[pa.RecordBatch, Ints | None]]:
    if len(buffer):
        for record_batch, metadata in pa.ipc.open_stream(
            buffer
        ).iter_batches_with_custom_metadata():
            bucket_offsets = metadata and np.frombuffer(
                bytes.fromhex(metadata[_BUCKET_OFFSETS_KEY].decode()), "<i4"
            )
            yield record_batch, bucket_offsets


def read_buckets(buffer: pa.Buffer, buckets: range | None) -> Iterator[pa.RecordBatch]:
    """Yield the rows of `buckets` from every batch, including empty slices."""
    for record_batch, bucket_offsets in read_indexed_batches(buffer):
        if buckets is None or bucket_offsets is None:
            yield record_batch
        else:
            yield record_batch[
                int(bucket_offsets[buckets.start]) : int(bucket_offsets[buckets.stop])
            ]


def read_record_batches(
    buffer: pa.Buffer, buckets: range | None = None, rows: range | None = None
) -> Iterator[pa.RecordBatch]:
    """Yield zero-copy slices of `buckets`. `rows` is relative to the first row of `buckets`."""
    return slice_record_batches(read_buckets(buffer, buckets), rows)


def slice_record_batches(
    record_batches: Iterable[pa.RecordBatch], rows: range | None
) -> Iterator[pa.RecordBatch]:
    """Yield the non-empty slices of `record_batches` in the range `rows`; None selects all rows."""
    stop = 0
    for record_batch in record_batches:
        start, stop = stop, stop + record_batch.num_rows
        if rows is not None:
            if start >= rows.stop:
                return
            record_batch = record_batch[max(rows.start - start, 0) : rows.stop - start]
        if not record_batch.num_rows:
            continue
        yield record_batch
        page_tracker.release_pages()


def to_batches(
    record_batches: Iterable[pa.RecordBatch], column_indices: Mapping[Column, int]
) -> Iterator[Batch]:
    for record_batch in record_batches:
        yield Batch(
            {c: record_batch.column(column_index) for c, column_index in column_indices.items()},
            record_batch.num_rows,
        )
