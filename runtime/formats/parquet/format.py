"""The Parquet format: column statistics, and the partitioning of row groups into ranges."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from mrql.common.errors import Error
from mrql.planner.expressions import Column, Expr
from mrql.planner.plan import ColumnStatistics, Scan
from mrql.planner.settings import Settings
from mrql.planner.types import Field
from mrql.runtime.casts.type_names import TYPES_KEY, parse_sql_type
from mrql.runtime.filesystem.files import File
from mrql.runtime.formats.parquet.metadata import Footer, merge_bounds, read_footer
from mrql.runtime.formats.parquet.reader import (
    ParquetReader,
    RowGroupDetail,
    SmallFileDetail,
    can_split_row_groups,
)
from mrql.runtime.formats.parquet.small_files import find_small_files
from mrql.runtime.sources.file_source import FileRange, Format
from mrql.runtime.sources.options import Options
from mrql.runtime.sources.pruning import Bounds, may_match
from mrql.runtime.sources.schemas import merge_fields
from mrql.runtime.sources.sizing import compute_split_bytes

_SAMPLED_FILES = 16


class _RowGroup(NamedTuple):
    number: int
    cost: int


class ParquetFormat(Format):
    def __init__(self, files: Sequence[File], options: Options) -> None:
        super().__init__(files)
        self.reader = ParquetReader(bool(options.get_flag("truncate_nanoseconds")))
        self._small_files = find_small_files(files)
        self._footers = {file: read_footer(file) for file in files if file not in self._small_files}
        self.fields = merge_fields(dict.fromkeys(map(_restore_field_types, self._footers.values())))

    def estimate_row_count(self) -> float:
        return self._row_count

    @cached_property
    def _row_count(self) -> int:
        parsed_rows: int = sum(footer.metadata.num_rows for footer in self._footers.values())
        return parsed_rows + sum(small_file.row_count for small_file in self._small_files.values())

    def get_statistics(self, field: Field) -> ColumnStatistics:
        sampled_files = self.files[:: -(-len(self.files) // _SAMPLED_FILES)]
        footers = [read_footer(file) for file in dict.fromkeys([*sampled_files, self.files[-1]])]
        matches = [(f, p) for f in footers if (p := f.find_position(field)) is not None]
        low, high, null_count, row_count = merge_bounds([f.get_file_bounds(p) for f, p in matches])
        if not row_count:
            return ColumnStatistics()
        decoded_bytes = sum(
            int(f.get_chunks(leaf).decoded_sizes.sum()) for f, p in matches for leaf in f.leaves[p]
        )
        distinct_count = (
            min(high - low + 1, self.estimate_row_count())
            if isinstance(low, int) and high is not None
            else None
        )
        return ColumnStatistics(
            low,
            high,
            distinct_count,
            (null_count or 0) / row_count,
            max(decoded_bytes / row_count, 8),
        )

    def compute_ranges(
        self, files: Sequence[File], scan: Scan, settings: Settings
    ) -> Sequence[FileRange]:
        required_fields = {
            column: self.fields[position]
            for column, position in zip(scan.columns, scan.positions, strict=True)
            if position < len(self.fields)
        }
        parsed_files = [file for file in files if file in self._footers]
        groups = {
            file: _select_row_groups(self._footers[file], required_fields, scan.hints)
            for file in parsed_files
        }
        target_bytes = compute_split_bytes(
            sum(group.cost for file_groups in groups.values() for group in file_groups), settings
        )
        details = {
            small_file.schema_file: SmallFileDetail(self._footers[small_file.schema_file].fields)
            for small_file in self._small_files.values()
        }
        has_few_groups = sum(map(len, groups.values())) < 2 * settings.workers
        ranges: list[FileRange] = []
        for file in files:
            if (small_file := self._small_files.get(file)) is not None:
                ranges.append(FileRange(file, 0, 1, file.size, details[small_file.schema_file]))
            elif has_few_groups and can_split_row_groups(file, required_fields.values()):
                ranges += _split_row_groups(file, groups[file], target_bytes, settings)
            else:
                ranges += _partition_row_groups(file, groups[file], target_bytes)
        return ranges


def _restore_field_types(footer: Footer) -> tuple[Field, ...]:
    """Return the fields, with the original types of columns that COPY stored as another type."""
    annotation = (footer.metadata.metadata or {}).get(TYPES_KEY)
    try:
        declared_types = {
            name: parse_sql_type(type_name)
            for name, type_name in json.loads(annotation or "{}").items()
        }
    except ValueError, AttributeError, TypeError, Error:
        return footer.fields
    return (
        tuple(Field(name, declared_types.get(name, data_type)) for name, data_type in footer.fields)
        if declared_types
        else footer.fields
    )


def _select_row_groups(
    footer: Footer, required_fields: Mapping[Column, Field], hints: Sequence[Expr]
) -> list[_RowGroup]:
    """Return the row groups that may satisfy `hints`, each with its decoded size as `cost`."""
    positions = {column: footer.find_position(field) for column, field in required_fields.items()}
    costs = footer.estimate_decoded_sizes(p for p in positions.values() if p is not None).tolist()

    def get_bounds(column: Column) -> Bounds:
        if (position := positions.get(column)) is None:
            return Bounds()
        bounds = footer.get_group_bounds(position)[number]
        # Writers exclude NaN from the bounds.
        return bounds._replace(low=None) if column.type.is_float else bounds

    selected = []
    for number, row_count in enumerate(footer.row_counts.tolist()):
        if row_count and all(may_match(hint, get_bounds) for hint in hints):
            selected.append(_RowGroup(number, max(costs[number], 1)))
    return selected


def _partition_row_groups(
    file: File, groups: Sequence[_RowGroup], target_bytes: float
) -> Iterator[FileRange]:
    total_cost = sum(group.cost for group in groups)
    range_count = max(round(total_cost / target_bytes), 1)
    partitions: dict[int, list[_RowGroup]] = {}
    preceding_cost = 0
    for group in groups:
        partitions.setdefault(
            int((preceding_cost + group.cost / 2) * range_count / total_cost), []
        ).append(group)
        preceding_cost += group.cost
    for partition in partitions.values():
        numbers, costs = zip(*partition, strict=True)
        yield FileRange(file, numbers[0], numbers[-1] + 1, sum(costs), RowGroupDetail(numbers))


def _split_row_groups(
    file: File, groups: Sequence[_RowGroup], target_bytes: float, settings: Settings
) -> Iterator[FileRange]:
    """At most one range per worker and group: each may decompress a page spanning the group."""
    for number, cost in groups:
        row_count = int(read_footer(file).row_counts[number])
        range_count = max(
            min(round(cost / target_bytes), settings.workers, row_count // settings.batch_rows), 1
        )
        for row_bounds in pairwise(
            row_count * part // range_count for part in range(range_count + 1)
        ):
            yield FileRange(
                file,
                number,
                number + 1,
                cost // range_count,
                RowGroupDetail((number,), range(*row_bounds)),
            )
