"""The column and row group metadata in a Parquet footer."""

from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mrql.common.errors import Error
from mrql.planner.types import Field, Type
from mrql.runtime.casts.arrow_conversion import to_sql_fields
from mrql.runtime.filesystem.files import File, translate_read_errors
from mrql.runtime.kernels.array_types import Ints
from mrql.runtime.sources.pruning import Bounds

_MICROSECONDS_PER_UNIT = {"milliseconds": 1000, "microseconds": 1}


class ColumnChunks(NamedTuple):
    """The chunks of one leaf column, with one array element per row group."""

    starts: Ints
    sizes: Ints
    decoded_sizes: Ints
    codec: str | None  # None if the chunks use different codecs.
    encodings: frozenset[str]

    def select_groups(self, groups: Ints | slice) -> ColumnChunks:
        return ColumnChunks(
            self.starts[groups], self.sizes[groups], self.decoded_sizes[groups], *self[3:]
        )


class Footer:
    def __init__(self, file: File) -> None:
        with translate_read_errors(file.name), file.open() as stream:
            reader = open_reader(stream)
            self.metadata = reader.metadata
            schema = reader.schema_arrow
            self._groups = list(map(self.metadata.row_group, range(self.metadata.num_row_groups)))
            self.row_counts: Ints = np.array([group.num_rows for group in self._groups], np.int64)
            if (self.row_counts < 0).any():
                raise OSError("its footer is corrupt")
        try:
            self.fields: tuple[Field, ...] = to_sql_fields(schema)
        except Error as error:
            raise Error(f"cannot read {file.name}: {error.message}") from None
        self._chunks: dict[int, ColumnChunks] = {}
        self._bounds: dict[int, list[Bounds]] = {}
        self._file_bounds: dict[int, Bounds] = {}

    @cached_property
    def positions(self) -> dict[str, int]:
        return {field.name.lower(): position for position, field in enumerate(self.fields)}

    @cached_property
    def leaves(self) -> list[range]:
        return compute_leaf_ranges(self.fields)

    def find_position(self, field: Field) -> int | None:
        """Return the position of `field`, or None if it is absent or has a different type."""
        position = self.positions.get(field.name.lower())
        return None if position is None or self.fields[position].type != field.type else position

    def get_chunks(self, leaf: int) -> ColumnChunks:
        if leaf not in self._chunks:
            self._chunks[leaf] = _to_column_chunks([group.column(leaf) for group in self._groups])
        return self._chunks[leaf]

    def estimate_decoded_sizes(self, positions: Iterable[int]) -> Ints:
        """Return the decoded byte count of the fields at `positions`, for each row group."""
        leaves = (leaf for position in positions for leaf in self.leaves[position])
        sizes = [self.get_chunks(leaf).decoded_sizes for leaf in leaves]
        total: Ints = (
            np.maximum(sizes, 4 * self.row_counts).sum(axis=0) if sizes else self.row_counts // 8
        )
        return total

    def get_group_bounds(self, position: int) -> Sequence[Bounds]:
        """Return the bounds of the field at `position` in each row group, as `Literal` values."""
        if position not in self._bounds:
            data_type, leaf = self.fields[position].type, self.leaves[position].start
            self._bounds[position] = [
                _to_bounds(
                    None if data_type.is_nested else group.column(leaf).statistics,
                    data_type,
                    row_count,
                )
                for group, row_count in zip(self._groups, self.row_counts.tolist(), strict=True)
            ]
        return self._bounds[position]

    def get_file_bounds(self, position: int) -> Bounds:
        if position not in self._file_bounds:
            self._file_bounds[position] = merge_bounds(self.get_group_bounds(position))
        return self._file_bounds[position]


def merge_bounds(parts: Sequence[Bounds]) -> Bounds:
    """Merge `parts`, ignoring unknown bounds and null counts, so the result is an estimate."""
    known = [part for part in parts if part.low is not None and part.high is not None]
    return Bounds(
        min((part.low for part in known), default=None),
        max((part.high for part in known), default=None),
        sum(part.null_count or 0 for part in parts),
        sum(part.row_count for part in parts),
    )


@lru_cache(1024)
def read_footer(file: File) -> Footer:
    return Footer(file)


def open_reader(stream: pa.NativeFile, **options: Any) -> Any:
    reader = pq.ParquetReader()
    reader.open(
        stream,
        pre_buffer=False,
        binary_type=pa.large_binary(),
        coerce_int96_timestamp_unit="us",
        page_checksum_verification=True,
        arrow_extensions_enabled=True,
        **options,
    )
    return reader


def compute_leaf_ranges(fields: Sequence[Field]) -> list[range]:
    """Return the range of leaf column indices of each field."""
    ends = list(accumulate(_count_leaves(field.type) for field in fields))
    return list(map(range, [0, *ends], ends, strict=False))


def _count_leaves(data_type: Type) -> int:
    return sum(map(_count_leaves, data_type.children)) if data_type.is_nested else 1


def _to_column_chunks(columns: Sequence[Any]) -> ColumnChunks:
    extents = [
        (_get_chunk_start(c), c.total_compressed_size, c.total_uncompressed_size) for c in columns
    ]
    starts, sizes, decoded_sizes = np.array(extents, np.int64).reshape(-1, 3).T.copy()
    codecs = {column.compression for column in columns}
    encodings = frozenset().union(*(column.encodings for column in columns))
    return ColumnChunks(
        starts, sizes, decoded_sizes, codecs.pop() if len(codecs) == 1 else None, encodings
    )


def _get_chunk_start(column: Any) -> int:
    return min(filter(None, (column.dictionary_page_offset, column.data_page_offset)), default=0)


def _to_bounds(statistics: Any, data_type: Type, row_count: int) -> Bounds:
    if statistics is None:
        return Bounds(row_count=row_count)
    null_count = statistics.null_count if statistics.has_null_count else None
    if not statistics.has_min_max:
        return Bounds(null_count=null_count, row_count=row_count)
    low, high = (
        _to_literal_value(raw, data_type, statistics)
        for raw in (statistics.min_raw, statistics.max_raw)
    )
    return Bounds(low, high, null_count, row_count)


def _to_literal_value(raw: Any, data_type: Type, statistics: Any) -> Any:
    physical_type = statistics.physical_type
    if data_type.is_decimal:
        return raw if isinstance(raw, int) else int.from_bytes(raw, "big", signed=True)
    if data_type.is_integer:
        return raw % 2 ** int(physical_type[3:]) if data_type.name.startswith("U") else raw
    if data_type.name in ("DATE", "BOOLEAN") or (data_type.is_float and isinstance(raw, float)):
        return raw
    if data_type.name.startswith("TIME") and physical_type != "INT96":
        logical_type = str(statistics.logical_type)
        return next(
            (raw * n for unit, n in _MICROSECONDS_PER_UNIT.items() if unit in logical_type), None
        )
    if data_type.name == "VARCHAR" and statistics.logical_type.type == "STRING":
        try:
            return raw.decode()
        except UnicodeDecodeError:  # A long bound may be truncated inside a character.
            return None
    return None
