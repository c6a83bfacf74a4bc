"""The Parquet reader: uses the native decoder for the columns it supports, and else pyarrow."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, repeat
from typing import NamedTuple

import numpy as np

from mrql.common.records import record
from mrql.planner.settings import MB
from mrql.planner.types import Field
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.context import Context
from mrql.runtime.filesystem.files import File, is_remote, translate_read_errors
from mrql.runtime.formats.parquet.column_stream import PagedColumn
from mrql.runtime.formats.parquet.metadata import ColumnChunks, Footer, open_reader, read_footer
from mrql.runtime.formats.parquet.pages import ColumnLayout, StoredColumn, get_column_layout
from mrql.runtime.formats.parquet.small_files import read_small_files
from mrql.runtime.sources.file_source import Chunk, FileRange
from mrql.runtime.sources.schemas import ColumnMapping
from mrql.runtime.sources.sizing import balance_batch_rows, compute_batch_rows

_BATCHES_PER_RUN = 8  # Each run of pages decodes the dictionary again.


@record()
class SmallFileDetail:
    """The `FileRange.detail` of a small file, which is read in its entirety."""

    fields: tuple[Field, ...]


class RowGroupDetail(NamedTuple):
    """The `FileRange.detail` of other files: row group `numbers`, or the `rows` of one group."""

    numbers: tuple[int, ...]
    rows: range | None = None


@record()
class ParquetReader:
    truncate_nanoseconds: bool

    def read(
        self, ranges: Sequence[FileRange], required_fields: Sequence[Field], context: Context
    ) -> Iterator[Chunk]:
        for detail, group in groupby(ranges, lambda file_range: file_range.detail):
            files = [file_range.file for file_range in group]
            if isinstance(detail, SmallFileDetail):
                mapping = ColumnMapping(detail.fields, required_fields, self.truncate_nanoseconds)
                yield from read_small_files(files, detail.fields, mapping, context.settings)
                continue
            for file in files:
                reader = _FileReader(file, required_fields, self.truncate_nanoseconds, context)
                yield from reader.read(*detail)


class _FileReader:
    def __init__(
        self,
        file: File,
        required_fields: Sequence[Field],
        truncate_nanoseconds: bool,
        context: Context,
    ) -> None:
        self._file, self._required_fields, self._truncate_nanoseconds = (
            file,
            required_fields,
            truncate_nanoseconds,
        )
        self._settings = context.settings
        self._footer = footer = read_footer(file)
        self._native_columns = {
            index: native_layout
            for index, field in enumerate(required_fields)
            if (native_layout := _get_native_layout(footer, field))
        }
        names = {field.name.lower() for field in required_fields} & footer.positions.keys()
        self._costs = footer.estimate_decoded_sizes(
            footer.positions[name] for name in names
        ).tolist()

    def read(self, groups: Sequence[int], row_range: range | None) -> Iterator[Chunk]:
        """Read `groups`, or `row_range` of a single group. Small groups are decoded together."""
        row_counts = self._footer.row_counts.tolist()
        pending_groups: list[int] = []
        row_count = byte_count = 0
        for group in groups:
            total_rows, total_bytes = row_count + row_counts[group], byte_count + self._costs[group]
            if pending_groups and total_rows > self._compute_batch_rows(total_rows, total_bytes):
                yield from self._read_chunks(pending_groups, range(row_count), byte_count)
                pending_groups, total_rows, total_bytes = [], row_counts[group], self._costs[group]
            pending_groups.append(group)
            row_count, byte_count = total_rows, total_bytes
        yield from self._read_chunks(pending_groups, row_range or range(row_count), byte_count)

    def _compute_batch_rows(self, row_count: int, byte_count: int) -> int:
        step = compute_batch_rows(
            self._settings, byte_count / row_count, len(self._required_fields)
        )
        # Without columns the rows are only counted, so batches can be longer.
        return step if self._required_fields else _BATCHES_PER_RUN * step

    def _read_chunks(self, groups: list[int], row_range: range, byte_count: int) -> Iterator[Chunk]:
        step = balance_batch_rows(
            len(row_range),
            self._compute_batch_rows(int(self._footer.row_counts[groups].sum()), byte_count),
        )
        native_columns = self._open_native_columns(groups, len(row_range), byte_count, step)
        pyarrow_fields = [
            field
            for index, field in enumerate(self._required_fields)
            if index not in native_columns
        ]
        pyarrow_batches = (
            self._read_with_pyarrow(groups, pyarrow_fields, len(row_range), step)
            if pyarrow_fields
            else repeat([])
        )
        for start, pyarrow_columns in zip(
            row_range[::step], map(iter, pyarrow_batches), strict=False
        ):
            stop = min(start + step, row_range.stop)
            columns = [
                native_columns[index].slice_rows(start, stop)
                if index in native_columns
                else next(pyarrow_columns)
                for index in range(len(self._required_fields))
            ]
            yield Chunk(columns, [self._file], [stop - start])

    def _open_native_columns(
        self, groups: list[int], required_rows: int, byte_count: int, step: int
    ) -> dict[int, StoredColumn | PagedColumn]:
        selection = slice(groups[0], groups[0] + 1) if len(groups) == 1 else np.array(groups)
        row_counts = self._footer.row_counts[selection]
        row_count = sum(row_counts.tolist())
        max_rows = max(row_count * self._settings.task_memory // (4 * byte_count + 1), 2 * step)
        run_rows = min(max_rows, _BATCHES_PER_RUN * step + step // 2)
        # Indexing the pages of a remote file would take one request per page.
        is_remote_file = is_remote(self._file.path)
        columns: dict[int, StoredColumn | PagedColumn] = {}
        for index, (chunks, layout) in self._native_columns.items():
            arguments = self._file, chunks.select_groups(selection), layout
            if required_rows == row_count <= (max_rows if is_remote_file else run_rows):
                columns[index] = StoredColumn(*arguments, row_counts)
            elif not is_remote_file:
                columns[index] = PagedColumn(*arguments, row_count, run_rows - step // 2)
        return columns

    def _read_with_pyarrow(
        self, groups: list[int], required_fields: Sequence[Field], row_count: int, step: int
    ) -> Iterator[list[Array]]:
        """Yield the arrays of `required_fields` from pyarrow, in batches of `step` rows."""
        file, footer = self._file, self._footer
        mapping = ColumnMapping(footer.fields, required_fields, self._truncate_nanoseconds)
        leaves = [leaf for p in mapping.positions for leaf in footer.leaves[p]]
        with translate_read_errors(file.name), file.open() as stream:
            reader = open_reader(stream, metadata=footer.metadata, buffer_size=MB)
            if row_count <= step:
                batches = [reader.read_row_groups(groups, leaves, use_threads=False)]
            else:
                batches = reader.iter_batches(step, groups, leaves, use_threads=False)
            for batch in batches:
                if batch.num_rows != min(step, row_count):
                    break
                file.verify_stream(stream)
                row_count -= step
                yield mapping.convert_columns(
                    batch.columns, batch.num_rows, file.name, self._settings
                )
            raise OSError("a row group has fewer rows than its footer says")


def _get_native_layout(footer: Footer, field: Field) -> tuple[ColumnChunks, ColumnLayout] | None:
    if field.type.is_nested or (position := footer.find_position(field)) is None:
        return None
    chunks = footer.get_chunks(leaf := footer.leaves[position].start)
    layout = get_column_layout(footer.metadata.schema.column(leaf), chunks, field.type)
    return None if layout is None else (chunks, layout)


def can_split_row_groups(file: File, required_fields: Iterable[Field]) -> bool:
    """Whether a task can read `required_fields` for a subrange of a row group."""
    return not is_remote(file.path) and all(
        _get_native_layout(read_footer(file), field) for field in required_fields
    )
