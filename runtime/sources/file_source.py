"""A source over files of any format: packs file ranges into splits and adds path columns."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from mrql.common.digests import compute_digest
from mrql.common.records import record
from mrql.planner.expressions import Column
from mrql.planner.plan import ColumnStatistics, Scan
from mrql.planner.settings import Settings
from mrql.planner.stages import ReadSplit
from mrql.planner.types import Field
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.batch import Batch, materialize_column
from mrql.runtime.columnar.coalescing import coalesce
from mrql.runtime.columnar.context import Context
from mrql.runtime.filesystem.files import File
from mrql.runtime.sources.hive_partitioning import PathColumn, prune_files
from mrql.runtime.sources.sampling import estimate_statistics
from mrql.runtime.sources.sizing import balance_batch_rows, compute_batch_rows, compute_split_bytes

_OPEN_COST_BYTES = 1 << 13  # The cost of opening a file, in equivalent bytes read.
_SMALL_CHUNK_ROWS = 4096


class FileRange(NamedTuple):
    """The range `start` to `stop` of a file, in bytes, row groups or record batches, by format."""

    file: File
    start: int
    stop: int
    size: int
    detail: Any = None


class Chunk(NamedTuple):
    """Columns in storage types: `row_counts[i]` consecutive rows from each `files[i]`."""

    arrays: Sequence[Array]
    files: Sequence[File]
    row_counts: Sequence[int]


class Reader(Protocol):
    """The part of a format that is sent to workers. Its repr is part of a split's fingerprint."""

    def read(
        self, ranges: Sequence[FileRange], required_fields: Sequence[Field], context: Context
    ) -> Iterator[Chunk]: ...


class Format:
    """The coordinator's metadata for files of one format: schema, statistics and ranges."""

    fields: Sequence[Field]
    reader: Reader

    def __init__(self, files: Sequence[File]) -> None:
        self.files = files

    def estimate_row_count(self) -> float:
        raise NotImplementedError

    def compute_ranges(
        self, files: Sequence[File], scan: Scan, settings: Settings
    ) -> Sequence[FileRange]:
        """Return the ranges of `files` that may match `scan`, each at most about a split's size."""
        raise NotImplementedError

    def get_statistics(self, field: Field) -> ColumnStatistics:
        return ColumnStatistics()

    def check_diagnostics(self, diagnostics: Sequence[Any]) -> None:
        """See `CheckedSource`."""


@record()
class FileSplit:
    reader: Reader
    ranges: tuple[FileRange, ...]
    fields: tuple[Field | PathColumn, ...]

    @property
    def label(self) -> str:
        return format_file_label(list(dict.fromkeys(file_range.file for file_range in self.ranges)))

    @property
    def byte_count(self) -> int:
        return sum(file_range.size for file_range in self.ranges)

    @property
    def fingerprint(self) -> str:
        return compute_digest(self)

    def read(self, read: ReadSplit, context: Context) -> Iterator[Batch]:
        required_fields = dict(
            zip(read.columns, [self.fields[p] for p in read.positions], strict=True)
        )
        stored_fields = {
            c: field for c, field in required_fields.items() if isinstance(field, Field)
        }
        context.counters["bytes_read"] += self.byte_count
        chunks = self.reader.read(self.ranges, list(stored_fields.values()), context)
        for chunk in _coalesce_chunks(chunks):
            row_count = sum(chunk.row_counts)
            columns = dict(zip(stored_fields, chunk.arrays, strict=True))
            step = compute_batch_rows(
                context.settings, _count_bytes(chunk) / row_count, len(columns)
            )
            for column, field in required_fields.items():
                if isinstance(field, PathColumn):
                    columns[column] = _repeat_values(
                        field.get_values(chunk.files), chunk.row_counts
                    )
            context.current_input = format_file_label(chunk.files)
            yield from Batch(columns, row_count).iter_slices(balance_batch_rows(row_count, step))
        context.current_input = None


class FileSource:
    def __init__(
        self,
        label: str,
        patterns: Sequence[str],
        format: Format,
        columns: Sequence[Field | PathColumn],
    ) -> None:
        self.label = label
        self._patterns = patterns
        self._format = format
        self._columns = tuple(columns)
        self.fields = [Field(column.name, column.type) for column in self._columns]
        self._statistics: dict[int, ColumnStatistics] = {}

    @property
    def paths(self) -> Sequence[str]:
        return [*self._patterns, *(file.path for file in self._format.files)]

    def estimate_row_count(self) -> float:
        return self._format.estimate_row_count()

    def get_statistics(self, position: int) -> ColumnStatistics:
        if position not in self._statistics:
            column = self._columns[position]
            if isinstance(column, PathColumn):
                values = column.get_values(self._format.files)
                self._statistics[position] = estimate_statistics(values, len(values))
            else:
                self._statistics[position] = self._format.get_statistics(column)
        return self._statistics[position]

    def compute_splits(self, scan: Scan, settings: Settings) -> Sequence[FileSplit]:
        path_columns: dict[Column, PathColumn] = {
            column: field
            for column, position in zip(scan.columns, scan.positions, strict=True)
            if isinstance(field := self._columns[position], PathColumn)
        }
        files = prune_files(self._format.files, path_columns, scan.hints, settings)
        groups = _pack_ranges(self._format.compute_ranges(files, scan, settings), settings)
        return [FileSplit(self._format.reader, tuple(group), self._columns) for group in groups]

    def check_diagnostics(self, diagnostics: Sequence[object]) -> None:
        self._format.check_diagnostics(diagnostics)


def _pack_ranges(ranges: Sequence[FileRange], settings: Settings) -> Iterator[list[FileRange]]:
    """Group small ranges into splits, with boundaries determined by a hash of the file name.

    `target_bytes` is rounded to a power of two, so adding a file nearly always changes only one
    split.
    """
    total_bytes = sum(file_range.size + _OPEN_COST_BYTES for file_range in ranges)
    target_bytes = (
        settings.split_size
        or 1 << int(compute_split_bytes(total_bytes / 4, settings)).bit_length() - 1
    )
    group: list[FileRange] = []
    group_bytes = 0
    for file_range in ranges:
        cost = file_range.size + _OPEN_COST_BYTES
        is_large = cost >= target_bytes
        if is_large and group:
            yield group
            group, group_bytes = [], 0
        group.append(file_range)
        group_bytes += cost
        hash_fraction = (
            zlib.crc32(file_range.file.name.encode(errors="replace")) * 0x9E3779B1 % 2**32 / 2**32
        )
        if is_large or hash_fraction < cost / target_bytes or group_bytes >= 3 * target_bytes:
            yield group
            group, group_bytes = [], 0
    if group:
        yield group


def _coalesce_chunks(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """`min_rows` is low because concatenation decodes every deferred column."""
    return coalesce(
        chunks,
        count_rows=lambda chunk: sum(chunk.row_counts),
        count_bytes=_count_bytes,
        concatenate=_concatenate_chunks,
        min_rows=_SMALL_CHUNK_ROWS,
        target_rows=8 * _SMALL_CHUNK_ROWS,
    )


def _concatenate_chunks(chunks: Sequence[Chunk]) -> Chunk:
    columns = zip(*(chunk.arrays for chunk in chunks), strict=True)
    return Chunk(
        [arrays.concat([materialize_column(part) for part in parts]) for parts in columns],
        [file for chunk in chunks for file in chunk.files],
        [count for chunk in chunks for count in chunk.row_counts],
    )


def _count_bytes(chunk: Chunk) -> int:
    return sum(array.nbytes for array in chunk.arrays)


def _repeat_values(values: Array, row_counts: Sequence[int]) -> Array:
    codes = np.repeat(np.arange(len(values), dtype=np.int32), row_counts)
    repeated = arrays.make_dictionary_array(codes, values)
    return repeated if arrays.is_bytes(values.type) else arrays.decode_dictionary(repeated)


def format_file_label(files: Sequence[File]) -> str:
    first, last = files[0].name, files[-1].name
    return first if first == last else f"{first} to {last}"
