"""Split a task's output into a few Arrow IPC streams, so that a reducer fetches only some of it.

Consecutive batches are grouped into runs of bounded size, and each run is split by bucket range
into segments. Every segment has a slice of every batch of its run, so interleaving the batches of
the segments preserves row order.
"""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import pyarrow as pa

from mrql.planner.settings import MB
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.filesystem.memory_map import map_descriptor
from mrql.runtime.kernels.array_types import Ints
from mrql.runtime.shuffle.file_format import read_buckets, read_indexed_batches, write_indexed_batch

MAX_RUN_BYTES = 64 * MB
MIN_SEGMENT_BYTES = MB
MAX_SEGMENTS = 16
_MIN_MAPPED_BYTES = 16 * MB

type IndexedBatch = tuple[pa.RecordBatch, Ints | None]


class Segment(NamedTuple):
    """`buckets` is None if the output is not partitioned. `stream` renumbers them from 0."""

    buckets: range | None
    stream: pa.Buffer


def split_output(output: pa.Buffer, bucket_count: int) -> Iterator[Iterable[Segment]]:
    """Yield the segments of each run. `bucket_count` is 0 if the output is not partitioned."""
    if len(output) < (2 * MIN_SEGMENT_BYTES if bucket_count > 1 else MAX_RUN_BYTES):
        yield [Segment(range(bucket_count) or None, output)]
        return
    for run, size in _split_runs(output):
        if bucket_count:
            yield (
                _build_segment(run, bucket_range)
                for bucket_range in _split_buckets(bucket_count, size)
            )
        else:
            yield [Segment(None, _serialize_batches(run))]


def has_any_bucket(available: range | None, requested: range | None) -> bool:
    """Whether the bucket ranges overlap. None stands for all buckets."""
    return _intersect_buckets(available, requested) != range(0)


def read_segments(segments: Sequence[Segment], requested: range | None) -> Iterator[pa.RecordBatch]:
    """Read the `requested` buckets from `segments`, which must belong to one run."""
    streams = [
        read_buckets(segment.stream, _intersect_buckets(segment.buckets, requested))
        for segment in segments
    ]
    for slices in zip(*streams, strict=True):
        yield from slices


def to_stream(record_batches: Iterator[pa.RecordBatch], size: int) -> pa.Buffer:
    """Serialize batches of about `size` bytes in total, to a mapped file if `size` is large."""

    def write(sink: pa.NativeFile) -> None:
        if (first := next(record_batches, None)) is not None:
            with pa.ipc.new_stream(sink, first.schema) as stream:
                for record_batch in chain([first], record_batches):
                    stream.write_batch(record_batch)

    if size >= _MIN_MAPPED_BYTES:
        return spool_to_file(write, None)[0]
    write(sink := pa.BufferOutputStream())
    return sink.getvalue()


def spool_to_file[T](
    write: Callable[[pa.NativeFile], T], directory: str | None
) -> tuple[pa.Buffer, T]:
    """Call `write` on an anonymous file. Return a map of the file and the result of `write`."""
    with tempfile.TemporaryFile(dir=directory) as file:
        result = write(pa.PythonFile(file, "w"))
        file.flush()
        return map_descriptor(file.fileno()) if file.tell() else pa.py_buffer(b""), result


def _intersect_buckets(available: range | None, requested: range | None) -> range | None:
    """Return the intersection, relative to `available.start`. None stands for all buckets."""
    if available is None or requested is None:
        return None
    first = available.start
    return range(max(requested.start, first) - first, min(requested.stop, available.stop) - first)


def _split_runs(output: pa.Buffer) -> Iterator[tuple[list[IndexedBatch], int]]:
    run: list[IndexedBatch] = []
    size = 0
    for record_batch, bucket_offsets in read_indexed_batches(output):
        if run and size + record_batch.nbytes > MAX_RUN_BYTES:
            yield run, size
            run, size = [], 0
        run.append((record_batch, bucket_offsets))
        size += record_batch.nbytes
    yield run, size


def _split_buckets(bucket_count: int, size: int) -> list[range]:
    """The number of ranges is a power of two, so that boundaries align across outputs."""
    max_count = max(min(size // MIN_SEGMENT_BYTES, MAX_SEGMENTS, bucket_count), 1)
    range_count = 1 << max_count.bit_length() - 1
    return [
        range(*bounds)
        for bounds in pairwise(bucket_count * n // range_count for n in range(range_count + 1))
    ]


def _build_segment(run: Sequence[IndexedBatch], bucket_range: range) -> Segment:
    slices: list[IndexedBatch] = []
    for record_batch, bucket_offsets in run:
        assert bucket_offsets is not None
        offsets = bucket_offsets[bucket_range.start : bucket_range.stop + 1]
        columns = [
            _compact_dictionary(column)
            for column in record_batch[int(offsets[0]) : int(offsets[-1])].columns
        ]
        slices.append(
            (pa.RecordBatch.from_arrays(columns, schema=record_batch.schema), offsets - offsets[0])
        )
    return Segment(bucket_range, _serialize_batches(slices))


def _compact_dictionary(column: Array) -> Array:
    """Drop unused dictionary entries, so that a large dictionary is not in every segment."""
    if arrays.is_dictionary_encoded(column) and len(column.dictionary) > len(column):
        return arrays.decode_dictionary(column).dictionary_encode()
    return column


def _serialize_batches(batches: Sequence[IndexedBatch]) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batches[0][0].schema) as stream:
        for record_batch, bucket_offsets in batches:
            write_indexed_batch(stream, record_batch, bucket_offsets)
    return sink.getvalue()
