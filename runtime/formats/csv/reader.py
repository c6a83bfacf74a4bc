"""Read byte ranges of CSV files.

A quoted value may contain line breaks, so a range that starts inside a file predicts the offset of
its first row. It reports that offset and its end offset as an `Extent`. The source accepts the rows
only if each range started where the previous one ended.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mrql.common.errors import Error
from mrql.common.records import record
from mrql.planner import types
from mrql.planner.types import Field
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.context import Context
from mrql.runtime.columnar.physical_types import get_storage_type
from mrql.runtime.filesystem.files import File
from mrql.runtime.formats.csv.layout import Layout
from mrql.runtime.formats.csv.scanner import ScannedRows, Scanner
from mrql.runtime.formats.text.blocks import BLOCK_BYTES, UNBOUNDED, Block
from mrql.runtime.formats.text.decoding import TextDecoder
from mrql.runtime.formats.text.errors import check_row_lengths, check_utf8
from mrql.runtime.formats.text.rejects import RejectPolicy
from mrql.runtime.formats.text.splitting import find_line_start, read_blocks, read_first_block
from mrql.runtime.formats.text.value_formats import ValueFormat
from mrql.runtime.kernels.array_types import Mask
from mrql.runtime.kernels.csv_reading import mark_nulls
from mrql.runtime.sources.file_source import Chunk, FileRange
from mrql.runtime.sources.protocols import Replan
from mrql.runtime.strings.json_values import JsonValues

EXACT_SPLITS = "exact splits"  # The `Replan` correction for a mispredicted row start.
_COLUMN_BYTES = 1 << 14  # Block bytes per column, to amortize the per-column overhead.
_PROBE_BYTES = 1 << 14
_MAX_PROBES = 64
_MAX_FAILURE_SAMPLES = 64

# The `Replan` correction for a wrong type: the values that failed, by lower-case column name.
type ConversionFailures = dict[str, list[str]]


class CsvRangeDetail(NamedTuple):
    """The `FileRange.detail` of a CSV file. If `is_speculative`, the first row is predicted."""

    layout: Layout
    is_speculative: bool = False


class Extent(NamedTuple):
    start: int | None  # None unless it was predicted.
    stop: int


@record()
class CsvReader:
    decoder: TextDecoder
    null_padding: bool
    null_strings: tuple[str, ...]
    rejects: RejectPolicy
    value_formats: dict[str, ValueFormat]  # By lower-case name.
    source_key: str = ""

    def __repr__(self) -> str:
        """Omit `source_key`, which changes whenever a file is added."""
        return repr(
            (self.decoder, self.null_padding, self.null_strings, self.rejects, self.value_formats)
        )

    def read(
        self, ranges: Sequence[FileRange], required_fields: Sequence[Field], context: Context
    ) -> Iterator[Chunk]:
        for detail, group in groupby(ranges, lambda file_range: file_range.detail):
            if not detail.is_speculative:
                yield from self._read_ranges(list(group), required_fields, context)
                continue
            for file_range in group:
                yield from self._read_speculatively(file_range, required_fields, context)

    def create_scanner(self, layout: Layout, names: Sequence[str] = ()) -> Scanner:
        """Create a scanner for the columns `names`, which are lower-case and in `layout`."""
        indices = {name.lower(): index for index, name in enumerate(layout.names)}
        min_width = 1 if self.null_padding else len(indices)
        return Scanner(layout.dialect, min_width, len(indices), [indices[name] for name in names])

    def mask_null_strings(self, cells: JsonValues, layout: Layout, is_text: bool) -> JsonValues:
        quote = -1 if layout.quoted_nulls or not layout.dialect.quote else ord(layout.dialect.quote)
        for null_string in self.null_strings:
            if null_string or is_text:
                mark_nulls(*cells, np.frombuffer(bytearray(null_string.encode()), np.uint8), quote)
        return cells

    def find_row_starts(self, file: File, layout: Layout, positions: Sequence[int]) -> list[int]:
        """Scan `file` to find the first row start at or after each of `positions`."""
        scanner, starts = self.create_scanner(layout), [layout.start]
        for position in positions:
            starts.append(starts[-1])
            for block in read_blocks(self.decoder, [FileRange(file, starts[-1], position, 0)]):
                for _ in scanner.scan_block(block, max_malformed=1 << 16):
                    pass
                starts[-1] = min(block.file_offsets[0] + block.consumed, file.size)
        return starts[1:]

    def _read_speculatively(
        self, file_range: FileRange, required_fields: Sequence[Field], context: Context
    ) -> Iterator[Chunk]:
        start = self._predict_row_start(file_range)
        try:
            yield from self._read_ranges(
                [file_range._replace(start=start)], required_fields, context
            )
        except Error, Replan:
            if self.find_row_starts(
                file_range.file, file_range.detail.layout, [file_range.start]
            ) != [start]:
                raise Replan(self.source_key, EXACT_SPLITS) from None
            raise

    def _predict_row_start(self, file_range: FileRange) -> int:
        """Return the offset of the first line from which the following rows are well-formed."""
        scanner = self.create_scanner(file_range.detail.layout)
        first_start = start = find_line_start(self.decoder, file_range.file, file_range.start)
        for _ in range(_MAX_PROBES):
            block = read_first_block(self.decoder, file_range.file, _PROBE_BYTES, start)
            if self.rejects.skip or not any(rows.malformed for rows in scanner.scan_block(block)):
                return start
            start = find_line_start(self.decoder, file_range.file, start + 1)
        return first_start

    def _read_ranges(
        self, ranges: list[FileRange], required_fields: Sequence[Field], context: Context
    ) -> Iterator[Chunk]:
        layout, is_speculative = ranges[0].detail
        required_names = [field.name.lower() for field in required_fields]
        if self.rejects.skip:
            # Which rows are skipped must not depend on the columns that are used.
            required_names += [
                name for name, value_format in self.value_formats.items() if value_format.declared
            ]
        file_names = {name.lower() for name in layout.names}
        names = [name for name in dict.fromkeys(required_names) if name in file_names]
        scanner = self.create_scanner(layout, names)
        stop = ranges[0].start
        block_bytes = min(len(names) * _COLUMN_BYTES, context.settings.task_memory // 32)
        for block in read_blocks(self.decoder, ranges, max(block_bytes, BLOCK_BYTES)):
            for rows in scanner.scan_block(block, max_malformed=4096 if self.rejects.skip else 1):
                start = int(rows.starts[0]) if len(rows.starts) else 0
                check_utf8(self.decoder, block, rows.stop, start)
                check_row_lengths(self.decoder, block, rows.starts, rows.stop)
                yield self._convert_rows(block, rows, names, required_fields, context)
            stop = min(
                block.file_offsets[-1] + block.consumed - int(block.bounds[-2]),
                block.files[-1].size,
            )
        if is_speculative or ranges[-1].stop != UNBOUNDED:
            context.scan_diagnostics.append(
                Extent(ranges[0].start if is_speculative else None, stop)
            )

    def _convert_rows(
        self,
        block: Block,
        rows: ScannedRows,
        names: list[str],
        required_fields: Sequence[Field],
        context: Context,
    ) -> Chunk:
        layout = block.ranges[0].detail.layout
        rejected = {
            malformed.span: malformed.format_cause(len(layout.names))
            for malformed in rows.malformed
        }
        columns: dict[str, Array] = {}
        failures: ConversionFailures = {}
        is_accepted: Mask = np.ones(len(rows.starts), np.bool_)
        for name, cells in zip(names, rows.columns, strict=True):
            value_format = self.value_formats[name]
            cells = self.mask_null_strings(
                cells, layout, value_format.type in (types.VARCHAR, types.BLOB)
            )
            columns[name], failed = value_format.parse_cells(cells, context.settings)
            if not failed.any():
                continue
            failed_indices = np.flatnonzero(failed)
            if not value_format.declared:
                failures[name] = (
                    cells.take(failed_indices[:_MAX_FAILURE_SAMPLES]).to_raw_text().to_pylist()
                )
                continue
            failed_indices = failed_indices if self.rejects.skip else failed_indices[:1]
            stops = np.append(rows.starts[1:], rows.stop)
            for row, value in zip(
                failed_indices, cells.take(failed_indices).to_raw_text().to_pylist(), strict=True
            ):
                cause = f'{value[:60]!r} in column "{name}" is not of type {value_format.type}'
                rejected.setdefault((int(rows.starts[row]), int(stops[row])), cause)
            is_accepted &= ~failed
        for span, cause in sorted(rejected.items()):
            self.rejects.reject_row(self.decoder, block, span, cause, context)
        if failures:
            raise Replan(self.source_key, failures)
        output = [
            columns[key]
            if (key := name.lower()) in columns
            else pa.nulls(len(is_accepted), get_storage_type(data_type))
            for name, data_type in required_fields
        ]
        if not is_accepted.all():
            output = [arrays.take(array, np.flatnonzero(is_accepted)) for array in output]
        return block.to_chunk(output, rows.starts[is_accepted])
