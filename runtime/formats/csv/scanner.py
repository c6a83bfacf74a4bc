"""The rows and cells of a block of CSV text."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from mrql.runtime.formats.text.blocks import Block
from mrql.runtime.kernels import csv_reading as kernels
from mrql.runtime.kernels.array_types import Ints
from mrql.runtime.strings.json_values import JsonValues

_MAX_CELLS = 1 << 20
_MAX_ROWS = 1 << 17
_ERROR_MESSAGES = {
    kernels.OPEN_QUOTE: "a quote is never closed",
    kernels.TEXT_AFTER_QUOTE: "a quoted value continues after its closing quote",
}


class Dialect(NamedTuple):
    """A special character that the file does not use is the empty string."""

    delimiter: str
    quote: str = '"'
    escape: str = '"'
    comment: str = ""
    trim: bool = False


class MalformedRow(NamedTuple):
    span: tuple[int, int]
    width: int  # The row's cell count, or a negative key of `_ERROR_MESSAGES`.

    def format_cause(self, expected_width: int) -> str:
        return (
            _ERROR_MESSAGES.get(self.width)
            or f"expected {expected_width} columns, but found {self.width}"
        )


class ScannedRows(NamedTuple):
    """Well-formed rows, and the `malformed` rows among them. The next scan reuses the arrays."""

    starts: Ints
    widths: Ints
    columns: list[JsonValues]
    malformed: list[MalformedRow]
    stop: int


class Scanner:
    """Finds the cells at `column_indices` in rows of `min_width` to `max_width` cells."""

    def __init__(
        self, dialect: Dialect, min_width: int, max_width: int, column_indices: Sequence[int] = ()
    ) -> None:
        quote = dialect.quote or "\n"
        special_bytes = [ord(quote), ord(dialect.escape or quote), ord(dialect.comment or "\n")]
        delimiter = np.frombuffer(bytearray(dialect.delimiter.encode()), np.uint8)
        cell_bounds = np.empty(max_width + 3, np.int64)
        self._kernel_arguments: tuple[Any, ...] = (
            delimiter,
            *special_bytes,
            dialect.trim,
            min_width,
            cell_bounds,
            np.array(column_indices, np.int64),
        )
        self._valid_widths = range(min_width, max_width + 1)
        self._column_count = len(column_indices)
        self._cell_spans = np.empty((2, self._column_count, 0), np.int64)

    def scan_block(self, block: Block, max_malformed: int = 1) -> Iterator[ScannedRows]:
        """Yield the complete rows that start before `block.limit`, advancing `block.consumed`."""
        capacity = min(int(block.bounds[-1]) // max(self._valid_widths.start, 1) + 1, _MAX_ROWS)
        max_cells = max(_MAX_CELLS, int(block.bounds[-1]) // 4)
        capacity = min(capacity, max_cells // max(self._column_count, 1) + 1)
        if self._cell_spans.shape[2] < capacity:
            self._cell_spans = np.empty((2, self._column_count, capacity), np.int64)
        while True:
            rows = self._scan_next_rows(block, max_malformed)
            if not len(rows.starts) and not rows.malformed:
                return
            yield rows

    def _scan_next_rows(self, block: Block, max_malformed: int) -> ScannedRows:
        starts, stops = self._cell_spans
        row_starts, widths = np.empty((2, starts.shape[1]), np.int64)
        fixed_arguments: tuple[Any, ...] = (
            block.data,
            block.bounds,
            block.limit,
            block.is_final,
            *self._kernel_arguments,
        )
        fixed_arguments += (starts, stops, row_starts, widths)
        malformed: list[MalformedRow] = []
        row_count = 0
        while len(malformed) < max_malformed:
            previous_count = row_count
            arguments: tuple[Any, ...] = (*fixed_arguments, row_count, block.consumed)
            row_count, block.consumed = kernels.find_cells(*arguments)
            if row_count == previous_count or int(widths[row_count - 1]) in self._valid_widths:
                break
            row_count -= 1
            malformed.append(
                MalformedRow((int(row_starts[row_count]), block.consumed), int(widths[row_count]))
            )
        columns = [
            JsonValues(block.data, a[:row_count], b[:row_count])
            for a, b in zip(starts, stops, strict=True)
        ]
        return ScannedRows(
            row_starts[:row_count], widths[:row_count], columns, malformed, block.consumed
        )
