"""In-memory tables: those registered from Python, and those stored by CREATE TABLE.

Rows are stored as Arrow IPC streams in storage types. Up to `_MAX_INLINE_BYTES` are inlined in the
splits; the rest is written once to a file that workers memory-map. On a cluster, pickling a split
inlines its segments of that file.
"""

import hashlib
import os
import sys
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import field, replace
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa

from mrql.common.digests import compute_digest
from mrql.common.errors import Error
from mrql.common.records import record
from mrql.planner.plan import ColumnStatistics, Scan
from mrql.planner.settings import Settings
from mrql.planner.stages import ReadSplit
from mrql.planner.types import Field
from mrql.runtime.casts.arrow_conversion import to_sql_fields, to_storage
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.columnar.coalescing import coalesce
from mrql.runtime.columnar.context import Context
from mrql.runtime.sources.sampling import SAMPLE_ROWS, estimate_statistics
from mrql.runtime.sources.sizing import compute_batch_rows, compute_split_bytes

_MAX_INLINE_BYTES = 1 << 16
_SEGMENT_ROWS = 1 << 17


class _Segment(NamedTuple):
    """The `rows` of the record batch at byte range `span` of `store`, a path or inline bytes."""

    store: str | bytes
    span: tuple[int, int]
    rows: range
    row_bytes: float

    def read_buffer(self) -> pa.Buffer:
        start, stop = self.span
        if isinstance(self.store, bytes):
            return pa.py_buffer(self.store)[start:stop]
        with pa.memory_map(self.store) as mapped:
            mapped.seek(start)
            return mapped.read_buffer(stop - start)

    def to_inline(self) -> _Segment:
        return self._replace(store=(data := self.read_buffer().to_pybytes()), span=(0, len(data)))

    def load_batch(self) -> pa.RecordBatch:
        return pa.ipc.open_stream(self.read_buffer()).read_next_batch()[
            self.rows.start : self.rows.stop
        ]


class _TableFile:
    """A temporary file that is deleted when no table references it."""

    def __init__(self, directory: str) -> None:
        descriptor, self.path = tempfile.mkstemp(".arrows", "table-", directory)
        os.close(descriptor)
        weakref.finalize(self, _remove_table_file, self.path, os.getpid())


def _remove_table_file(path: str, owner_pid: int) -> None:
    if os.getpid() == owner_pid:
        with suppress(FileNotFoundError):
            os.remove(path)


@record()
class MemorySplit:
    label: str
    segments: tuple[_Segment, ...]
    inline_on_pickle: bool = False

    def __reduce__(self) -> tuple[object, ...]:
        segments = (
            tuple(map(_Segment.to_inline, self.segments))
            if self.inline_on_pickle
            else self.segments
        )
        return MemorySplit, (self.label, segments)

    @property
    def byte_count(self) -> int:
        return int(sum(len(segment.rows) * segment.row_bytes for segment in self.segments))

    @property
    def fingerprint(self) -> str:
        return compute_digest(
            [(hashlib.sha256(s.read_buffer()).digest(), s.rows) for s in self.segments]
        )

    def read(self, read: ReadSplit, context: Context) -> Iterator[Batch]:
        for segment in self.segments:
            record_batch = segment.load_batch()
            columns = dict(zip(read.columns, map(record_batch.column, read.positions), strict=True))
            step = compute_batch_rows(context.settings, segment.row_bytes, len(read.columns))
            yield from Batch(columns, len(segment.rows)).iter_slices(step)


@record(eq=False)
class MemorySource:
    """Immutable: `with_batches` returns a new table that shares this table's segments."""

    label: str
    fields: Sequence[Field]
    paths: tuple[str, ...] = ()
    _segments: tuple[_Segment, ...] = ()
    _files: tuple[_TableFile, ...] = ()
    _statistics: dict[int, ColumnStatistics] = field(default_factory=dict)

    def with_batches(self, batches: Iterable[Sequence[Array]], directory: str) -> MemorySource:
        """Return a table with `batches`, which are in storage types, appended."""
        segments, files = self._segments, self._files
        if (
            segments
            and isinstance(segments[-1].store, bytes)
            and len(segments[-1].store) < _MAX_INLINE_BYTES // 4
        ):
            segments, batches = segments[:-1], chain([segments[-1].load_batch().columns], batches)
        pending = _to_record_batches(batches)
        inline_bytes = sum(len(s.store) for s in segments if isinstance(s.store, bytes))
        new_segments: list[_Segment] = []
        try:
            for batch in pending:
                inline_bytes += batch.nbytes
                if inline_bytes > _MAX_INLINE_BYTES:
                    files += (_TableFile(directory),)
                    with pa.OSFile(files[-1].path, "wb") as sink:
                        new_segments += [
                            _write_segment(sink, files[-1].path, b) for b in chain([batch], pending)
                        ]
                else:
                    sink = pa.BufferOutputStream()
                    segment = _write_segment(sink, b"", batch)
                    new_segments.append(segment._replace(store=sink.getvalue().to_pybytes()))
        except OSError as error:
            raise Error(f"cannot store the table {self.label}: {error}") from None
        return replace(self, _segments=(*segments, *new_segments), _files=files, _statistics={})

    def estimate_row_count(self) -> float:
        return sum(len(segment.rows) for segment in self._segments)

    def get_statistics(self, position: int) -> ColumnStatistics:
        if not self._segments:
            return ColumnStatistics()
        if position not in self._statistics:
            sample = self._segments[0].load_batch().column(position)[:SAMPLE_ROWS]
            self._statistics[position] = estimate_statistics(sample, self.estimate_row_count())
        return self._statistics[position]

    def compute_splits(self, scan: Scan, settings: Settings) -> Sequence[MemorySplit]:
        target_bytes = compute_split_bytes(
            MemorySplit(self.label, self._segments).byte_count, settings
        )
        groups: list[list[_Segment]] = []
        capacity = 0.0
        for segment in self._segments:
            rows = segment.rows
            while rows:
                if capacity <= 0:
                    groups.append([])
                    capacity = target_bytes
                row_count = min(int(capacity // segment.row_bytes) + 1, len(rows))
                groups[-1].append(segment._replace(rows=rows[:row_count]))
                rows, capacity = rows[row_count:], capacity - row_count * segment.row_bytes
        return [MemorySplit(self.label, tuple(group), settings.ray is not None) for group in groups]

    def check_diagnostics(self, diagnostics: Sequence[object]) -> None:
        """Memory splits produce no diagnostics."""


def create_memory_source(label: str, data: Any, directory: str) -> MemorySource:
    """Copy `data`, any object that implements `__arrow_c_stream__`, into a table."""
    try:
        reader = pa.RecordBatchReader.from_stream(data)
        fields = to_sql_fields(reader.schema)
        if not fields:
            raise Error(f"the table {label} has no columns")
        data_types = [data_type for _, data_type in fields]
        batches = (
            list(
                map(to_storage, batch.slice(start, _SEGMENT_ROWS).columns, data_types, strict=True)
            )
            for batch in reader
            for start in range(0, batch.num_rows, _SEGMENT_ROWS)
        )
        return MemorySource(label, fields).with_batches(batches, directory)
    except pa.ArrowException as error:
        raise Error(f"cannot read the table {label}: {error}") from None


def _to_record_batches(batches: Iterable[Sequence[Array]]) -> Iterator[pa.RecordBatch]:
    """Coalesce every batch: a short first segment would be a poor sample for the statistics."""
    for columns in coalesce(
        batches,
        count_rows=lambda columns: len(columns[0]),
        count_bytes=lambda columns: sum(column.nbytes for column in columns),
        concatenate=lambda group: list(map(arrays.concat, zip(*group, strict=True))),
        min_rows=sys.maxsize,
        target_rows=_SEGMENT_ROWS // 4,
    ):
        names = [str(i) for i in range(len(columns))]
        yield pa.RecordBatch.from_arrays(list(map(_decode_large_dictionary, columns)), names)


def _decode_large_dictionary(array: Array) -> Array:
    """Every segment stores its own copy of the dictionary, so only a small one is retained."""
    if arrays.is_dictionary_encoded(array) and len(array.dictionary) <= len(array) // 2:
        return array
    return arrays.decode_dictionary(array)


def _write_segment(sink: pa.NativeFile, store: str | bytes, batch: pa.RecordBatch) -> _Segment:
    start = sink.tell()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    stop = sink.tell()
    return _Segment(store, (start, stop), range(len(batch)), max(batch.nbytes / len(batch), 1))
