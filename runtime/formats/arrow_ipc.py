"""Arrow IPC files and streams. Local ones are memory-mapped, not copied."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa

from mrql.common.errors import Error
from mrql.common.records import record
from mrql.planner.plan import ColumnStatistics, Scan
from mrql.planner.settings import Settings
from mrql.planner.types import Field
from mrql.runtime.casts.arrow_conversion import to_sql_fields
from mrql.runtime.columnar.batch import materialize_column
from mrql.runtime.columnar.context import Context
from mrql.runtime.filesystem.files import File, detect_codec, is_remote, translate_read_errors
from mrql.runtime.filesystem.memory_map import map_path
from mrql.runtime.sources.file_source import Chunk, FileRange, Format
from mrql.runtime.sources.options import Options
from mrql.runtime.sources.sampling import SAMPLE_ROWS, estimate_statistics
from mrql.runtime.sources.schemas import ColumnMapping, merge_fields
from mrql.runtime.sources.sizing import compute_split_bytes

_MAX_CACHED_MAPS = 16
_MAGIC = b"ARROW1"
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


class _IpcMetadata(NamedTuple):
    fields: tuple[Field, ...]
    batch_count: int | None  # None for the stream format.


@record()
class IpcReader:
    truncate_nanoseconds: bool

    def read(
        self, ranges: Sequence[FileRange], required_fields: Sequence[Field], context: Context
    ) -> Iterator[Chunk]:
        for file_range in ranges:
            file = file_range.file
            mapping = ColumnMapping(
                _read_metadata(file).fields, required_fields, self.truncate_nanoseconds
            )
            with translate_read_errors(file.name), _open_file(file, context.memory_maps) as stream:
                for batch in _read_batches(stream, file_range, mapping.positions):
                    columns = mapping.defer_columns(
                        batch.columns, batch.num_rows, file.name, context.settings
                    )
                    yield Chunk(columns, [file], [batch.num_rows])
                file.open().close()


class IpcFormat(Format):
    reader: IpcReader

    def __init__(self, files: Sequence[File], options: Options) -> None:
        super().__init__(files)
        self.reader = IpcReader(bool(options.get_flag("truncate_nanoseconds")))
        self.fields = merge_fields(dict.fromkeys(_read_metadata(file).fields for file in files))

    def estimate_row_count(self) -> float:
        largest = max(self.files, key=lambda file: file.size)
        row_count = _estimate_row_count(largest)
        return row_count * sum(file.size for file in self.files) / largest.size

    def get_statistics(self, field: Field) -> ColumnStatistics:
        return _sample_statistics(self.reader, self.files[0], field, self.estimate_row_count())

    def compute_ranges(
        self, files: Sequence[File], scan: Scan, settings: Settings
    ) -> Sequence[FileRange]:
        fraction = self._estimate_read_fraction(scan.positions)
        target_bytes = compute_split_bytes(fraction * sum(file.size for file in files), settings)
        ranges = []
        for file in files:
            batch_count, cost = (
                _read_metadata(file).batch_count or 0,
                math.ceil(fraction * file.size),
            )
            range_count = max(min(round(cost / target_bytes), batch_count), 1)
            boundaries = [batch_count * i // range_count for i in range(range_count + 1)]
            ranges += [
                FileRange(file, boundaries[i], boundaries[i + 1], cost // range_count)
                for i in range(range_count)
            ]
        return ranges

    def _estimate_read_fraction(self, positions: Sequence[int]) -> float:
        """Estimate the fraction of bytes at `positions`, halved because mapped reads are cheap."""
        return max(len(positions), 1) / len(self.fields) / 2


def _open_file(file: File, memory_maps: dict[object, pa.Buffer] | None = None) -> pa.NativeFile:
    """Cache local maps in `memory_maps`: faulting pages in again costs more than filtering them."""
    stream = file.open()
    if codec := detect_codec(file.path):
        return pa.CompressedInputStream(stream, codec)
    if is_remote(file.path):
        return stream
    stream.close()
    memory_maps = {} if memory_maps is None else memory_maps
    if file not in memory_maps:
        if len(memory_maps) == _MAX_CACHED_MAPS:
            del memory_maps[next(iter(memory_maps))]
        memory_maps[file] = map_path(file.path)
    return pa.BufferReader(memory_maps[file])


@lru_cache(4096)
def _read_metadata(file: File) -> _IpcMetadata:
    with translate_read_errors(file.name), _open_file(file) as stream:
        if file.read(0, len(_MAGIC)) == _MAGIC:
            reader = pa.ipc.open_file(stream)
            return _IpcMetadata(to_sql_fields(reader.schema), reader.num_record_batches)
        schema = pa.ipc.open_stream(stream).schema
    if not detect_codec(file.path) and file.read(file.size - 8, 8) != _END_OF_STREAM:
        raise Error(f"cannot read {file.name}: the Arrow stream is truncated")
    return _IpcMetadata(to_sql_fields(schema), None)


@lru_cache(4096)
def _estimate_row_count(file: File) -> float:
    batch_count = _read_metadata(file).batch_count
    with translate_read_errors(file.name), _open_file(file) as stream:
        first_batch = next(
            _read_batches(stream, FileRange(file, 0, min(batch_count or 0, 1), 0), [0]), None
        )
        if first_batch is None:
            return 0
        return float(first_batch.num_rows * (batch_count or max(file.size / stream.tell(), 1)))


@lru_cache(4096)
def _sample_statistics(
    reader: IpcReader, file: File, field: Field, row_count: float
) -> ColumnStatistics:
    """Estimate from the first rows of `file`, because Arrow files store no statistics."""
    file_range = FileRange(file, 0, min(_read_metadata(file).batch_count or 0, 1), 0)
    with suppress(Error):  # The scan reports the error.
        for chunk in reader.read([file_range], [field], Context(Settings())):
            return estimate_statistics(materialize_column(chunk.arrays[0][:SAMPLE_ROWS]), row_count)
    return ColumnStatistics()


@lru_cache(4096)
def _is_zero_copy(file: File) -> bool:
    """Whether the batches of `file` are views of its memory map, which implies no compression."""
    if is_remote(file.path) or not _read_metadata(file).batch_count:
        return False
    with _open_file(file) as stream:
        columns = pa.ipc.open_file(stream).get_batch(0).columns
    return not any(b.is_mutable for column in columns for b in column.buffers() if b and b.size)


def _read_batches(
    stream: pa.NativeFile, file_range: FileRange, positions: list[int]
) -> Iterator[pa.RecordBatch]:
    options = pa.ipc.IpcReadOptions(included_fields=positions or [0], use_threads=False)
    if _read_metadata(file_range.file).batch_count is None:
        yield from pa.ipc.open_stream(stream, options=options)
    elif _is_zero_copy(file_range.file):
        # With `included_fields`, pyarrow would copy the columns.
        batches = map(pa.ipc.open_file(stream).get_batch, range(file_range.start, file_range.stop))
        yield from (batch.select(positions) for batch in batches)
    else:
        reader = pa.ipc.open_file(stream, options=options)
        yield from map(reader.get_batch, range(file_range.start, file_range.stop))
