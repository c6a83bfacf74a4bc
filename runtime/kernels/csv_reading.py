"""Find the rows and cells of CSV text, 64 bytes at a time."""

from typing import Any

import numpy as np

from mrql.runtime.kernels.array_types import Bytes, Ints
from mrql.runtime.kernels.jit import inline, kernel
from mrql.runtime.kernels.primitives import are_bytes_equal, count_trailing_zeros, to_index
from mrql.runtime.kernels.simd_search import BLOCK, match_block_range

# Error codes that `find_cells` writes instead of a row's cell count.
OPEN_QUOTE, TEXT_AFTER_QUOTE = -1, -2
_UNFINISHED = -3
_LF, _CR, _SPACE = b"\n\r "
_ONE = np.uint64(1)


@inline
def _match_byte(data: Bytes, position: int, byte: Any) -> Any:
    return match_block_range(data, position, byte, byte)


@inline
def _is_line_end(byte: Any) -> Any:
    return (byte == _LF) | (byte == _CR)


@inline
def _find_closing_quote(data: Bytes, position: int, stop: int, quote: int, escape: int) -> Any:
    """Return the quote's position, at least `stop` if missing, and whether escapes precede it."""
    escaped = False
    while position < stop:
        matches = _match_byte(data, position, quote) | _match_byte(data, position, escape)
        if not matches:
            position += BLOCK
            continue
        position += count_trailing_zeros(matches)
        byte, next_byte = data[to_index(position)], data[to_index(position + 1)]
        if byte == escape and (next_byte == quote) | (next_byte == escape):
            position, escaped = position + 2, True
        elif byte == quote:
            break
        else:
            position += 1
    return position, escaped


@inline
def _skip_spaces(data: Bytes, position: int, stop: int) -> int:
    while position < stop and data[to_index(position)] == _SPACE:
        position += 1
    return position


@inline
def _scan_row(
    data: Bytes,
    position: int,
    stop: int,
    delimiter: Bytes,
    quote: int,
    escape: int,
    comment: int,
    edges: Ints,
) -> Any:
    """Return the row's cell count, its end, and whether it has escapes. Cell i is at edges[i]."""
    first, size = np.int64(delimiter[0]), len(delimiter)
    cell_count, last, escaped, has_text_after_quote = 0, len(edges) - 1, False, False
    edges[0] = position
    while position < stop:
        delimiters = _match_byte(data, position, first)
        special_bits = _match_byte(data, position, _LF) | _match_byte(data, position, _CR)
        special_bits |= _match_byte(data, position, quote) | _match_byte(data, position, comment)
        if size > 1 or first == _SPACE:
            special_bits |= delimiters
        delimiters &= (special_bits - _ONE) & ~special_bits
        while delimiters:
            cell_count += 1
            edges[to_index(min(cell_count, last))] = position + count_trailing_zeros(delimiters) + 1
            delimiters &= delimiters - _ONE
        if not special_bits:
            position += BLOCK
            continue
        position += count_trailing_zeros(special_bits)
        if position >= stop:
            break
        byte = data[to_index(position)]
        if _is_line_end(byte) or byte == comment:
            edges[to_index(min(cell_count + 1, last))] = position + size
            return TEXT_AFTER_QUOTE if has_text_after_quote else cell_count + 1, position, escaped
        if (
            byte == first
            and position + size < stop
            and are_bytes_equal(data, position, delimiter, 0, size)
        ):
            cell_count, position = cell_count + 1, position + size
            edges[to_index(min(cell_count, last))] = position
        elif (
            byte == quote
            and _skip_spaces(data, edges[to_index(min(cell_count, last))], stop) == position
        ):
            position, has_escapes = _find_closing_quote(data, position + 1, stop, quote, escape)
            if position >= stop:
                return OPEN_QUOTE, stop, False
            escaped |= has_escapes
            position = position + 1 if first == _SPACE else _skip_spaces(data, position + 1, stop)
            byte = data[to_index(position)]
            has_text_after_quote |= not (_is_line_end(byte) | (byte == first) | (byte == comment))
        else:
            position += 1
    return _UNFINISHED, stop, False


@inline
def _unescape_cell(data: Bytes, start: int, stop: int, quote: int, escape: int) -> int:
    """Unescape in place and return the new stop. Spaces fill the gap, to keep the UTF-8 valid."""
    size = position = start
    while position < stop:
        next_byte = data[to_index(position + 1)]
        if data[to_index(position)] == escape and (next_byte == quote) | (next_byte == escape):
            position += 1
        data[to_index(size)] = data[to_index(position)]
        size, position = size + 1, position + 1
    for position in range(size, stop):
        data[to_index(position)] = _SPACE
    return size


@kernel
def find_cells(
    data: Bytes,
    bounds: Ints,
    limit: int,
    is_final: bool,
    delimiter: Bytes,
    quote: int,
    escape: int,
    comment: int,
    trim: bool,
    min_cells: int,
    edges: Ints,
    column_indices: Ints,
    starts: Ints,
    stops: Ints,
    row_starts: Ints,
    cell_counts: Ints,
    row_count: int,
    position: int,
) -> tuple[int, int]:
    """Append the rows that start from `position` up to `limit`, until `row_starts` is full.

    `data` and `bounds` describe one input block. A row may have `min_cells` to len(edges) - 3
    cells, and one more that is blank. `cell_counts` gets each row's cell count or error code, and
    `starts` and `stops` its cells at `column_indices`, without quotes. Scanning stops after a
    malformed row, whose cell count is negative or out of range. If the dialect has no `quote`,
    `escape` or `comment`, pass LF.

    Returns the new `row_count`, and the start of the next row.
    """
    max_cells, size = len(edges) - 3, len(delimiter)
    segment = 0
    while row_count < len(row_starts) and position < min(limit, bounds[-1]):
        while bounds[segment + 1] <= position:
            segment += 1
        stop = bounds[segment + 1]
        cell_count, end, escaped = _scan_row(
            data, position, stop, delimiter, quote, escape, comment, edges
        )
        next_row, commented = end, end < stop and not _is_line_end(data[to_index(end)])
        while next_row < stop and not _is_line_end(data[to_index(next_row)]):
            next_row += 1
        if next_row + 1 >= stop and not is_final:
            break
        next_row += (
            next_row + 1 < stop
            and data[to_index(next_row)] == _CR
            and data[to_index(next_row + 1)] == _LF
        )
        next_row = min(next_row + 1, stop)
        if (
            cell_count == 1
            and (max_cells > 1 or commented)
            and _skip_spaces(data, position, end) == end
        ):
            position = next_row
            continue
        if (
            cell_count == max_cells + 1
            and _skip_spaces(data, edges[to_index(max_cells)], end) == end
        ):
            cell_count = max_cells
        row_starts[row_count], cell_counts[row_count] = position, cell_count
        row_count, position = row_count + 1, next_row
        if not min_cells <= cell_count <= max_cells:
            break
        for index in range(len(column_indices)):
            column = column_indices[index]
            start = cell_stop = -1
            if column < cell_count:
                start, cell_stop = edges[to_index(column)], edges[to_index(column + 1)] - size
                text_start = _skip_spaces(data, start, cell_stop)
                quoted = text_start < cell_stop and data[to_index(text_start)] == quote
                if trim or quoted:
                    start = text_start
                    while cell_stop > start and data[to_index(cell_stop - 1)] == _SPACE:
                        cell_stop -= 1
                if quoted:
                    start, cell_stop = start + 1, max(cell_stop - 1, start + 1)
                    if escaped:
                        cell_stop = _unescape_cell(data, start, cell_stop, quote, escape)
            starts[index, row_count - 1], stops[index, row_count - 1] = start, cell_stop
    return row_count, position


@kernel
def mark_nulls(data: Bytes, starts: Ints, stops: Ints, null_text: Bytes, quote: int) -> None:
    """Set start and stop to -1 for each unquoted cell that equals `null_text`."""
    for row in range(len(starts)):
        start = starts[row]
        if (
            stops[row] - start != len(null_text)
            or start < 0
            or (start and data[to_index(start - 1)] == quote)
        ):
            continue
        if are_bytes_equal(data, start, null_text, 0, len(null_text)):
            starts[row] = stops[row] = -1
