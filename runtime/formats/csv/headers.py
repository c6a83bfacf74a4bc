"""Heuristics on the first rows of a CSV file: detect preamble rows, the header and padding."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_MAX_PREAMBLE_ROWS = 40
_TYPED_VALUE = re.compile(
    r"(?i)[-+]?[.,]?\d[-+\d.,:/ tz]*(e[-+]?\d+| ?[ap]m| utc)?|true|false|nan|-?inf"
    r"|(\d\d?[- ])?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[- ](\d\d?,? )?\d{2,4}"
)
_NULL_VALUE = re.compile(r"(?i)|-|na|n/a|null|none|\\n")


class Row(NamedTuple):
    start: int
    stop: int
    cells: list[str]
    quoted: list[bool]
    after_blank: bool

    @property
    def nonblank_count(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def is_typed_value(cell: str) -> bool:
    return len(cell) < 64 and _TYPED_VALUE.fullmatch(cell.strip()) is not None


def count_preamble_rows(rows: Sequence[Row], short_rows_allowed: bool) -> int:
    """Count the leading rows that clearly do not belong to the table and precede a header."""
    trailing_rows = [row for row in rows[len(rows) // 2 :] if row.nonblank_count] or rows
    if (
        not rows
        or (width := Counter(len(row.cells) for row in trailing_rows).most_common(1)[0][0]) == 1
    ):
        return 0
    for count, row in enumerate(rows[:_MAX_PREAMBLE_ROWS]):
        above, below = rows[:count], rows[count + 1 :]
        if (
            _is_comment(row)
            or 2 * row.nonblank_count <= width
            or not width - 1 <= len(row.cells) <= width + 1
        ):
            continue
        if not count:
            is_separated = len(row.cells) != width and below and below[0].after_blank
            if is_separated and _is_header_of_typed_columns(below[0], below[1:]):
                continue
            return 0
        if _is_header_of_typed_columns(row, below):
            return count
        all_narrow = all(
            _is_comment(r) or not r.nonblank_count or 2 * len(r.cells) < width for r in above
        )
        is_separated = (
            row.after_blank
            or not above[-1].nonblank_count
            or (all_narrow and not short_rows_allowed)
        )
        return count if is_separated and is_header(row, below) else 0
    return 0


def _is_comment(row: Row) -> bool:
    return (
        row.cells[0].startswith("#")
        and len(row.cells[0]) > 1
        and row.nonblank_count <= 2 < len(row.cells[0].split())
    )


def _is_header_of_typed_columns(row: Row, body: Sequence[Row]) -> bool:
    """Whether `row` has a name above a column of numbers or dates, or has monotonic years."""
    for index, cell in enumerate(row.cells):
        if not (is_typed_value(cell) or _NULL_VALUE.fullmatch(cell.strip())):
            column = [r.cells[index].strip() for r in body[:50] if index < len(r.cells)]
            non_null = [value for value in column if not _NULL_VALUE.fullmatch(value)]
            if non_null and all(map(is_typed_value, non_null)):
                return True
    values = [cell.strip() for cell in row.cells if is_typed_value(cell)]
    if len(values) < 2 or not all(re.fullmatch(r"(18|19|20)\d\d", value) for value in values):
        return False
    steps = set(np.diff(list(map(int, values))).tolist())
    body_values = [cell for r in body[:50] for cell in r.cells if is_typed_value(cell)]
    body_year_count = sum(bool(re.fullmatch(r" *(18|19|20)\d\d *", cell)) for cell in body_values)
    return (min(steps) > 0 or max(steps) < 0) and 2 * body_year_count < len(body_values)


def is_header(row: Row, body: Sequence[Row]) -> bool:
    return not any(map(is_typed_value, row.cells)) or _is_header_of_typed_columns(row, body)


def is_padded(header: Row | None, body: Sequence[Row]) -> bool:
    """Whether spaces surround header names, typed values or an entire column, implying padding."""
    if header is not None and any(
        cell != cell.strip(" ") for cell in _get_unquoted_cells(header).values()
    ):
        return True
    rows = list(map(_get_unquoted_cells, body))
    for index in set().union(*rows):
        cells = [row[index] for row in rows if index in row]
        padded = [cell != cell.strip(" ") for cell in cells]
        if (all(padded) and len(cells) > 1) or (any(padded) and all(map(is_typed_value, cells))):
            return True
    return False


def _get_unquoted_cells(row: Row) -> dict[int, str]:
    """Return the non-blank, unquoted cells of `row`, by column index."""
    return {i: cell for i, cell in enumerate(row.cells) if cell.strip(" ") and not row.quoted[i]}
