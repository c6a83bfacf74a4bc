"""Detect a CSV file's dialect, columns and first data row from a prefix of its text."""

import re
from bisect import bisect
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mrql.common.errors import Error
from mrql.planner.types import deduplicate_names
from mrql.runtime.filesystem.files import File, detect_format
from mrql.runtime.formats.csv.headers import (
    Row,
    count_preamble_rows,
    is_header,
    is_padded,
    is_typed_value,
)
from mrql.runtime.formats.csv.scanner import Dialect, Scanner
from mrql.runtime.formats.text.blocks import Block
from mrql.runtime.formats.text.decoding import TextDecoder
from mrql.runtime.formats.text.errors import check_utf8, make_line_error, make_row_length_error
from mrql.runtime.formats.text.splitting import read_first_block
from mrql.runtime.sources.options import Options

MAX_COLUMNS = 20_000
_DELIMITERS = (",", "\t", ";", "|")
_SAMPLE_BYTES = 1 << 16
_SAMPLE_ROWS = 200
_LINE_END = re.compile(rb"\r\n|\n|\r")


class LayoutOptions(NamedTuple):
    """The layout options of a query. None means auto-detect."""

    delimiter: str | None
    quote: str | None
    escape: str | None
    comment: str
    trim: bool | None
    header: bool | None
    skip: int | None
    null_padding: bool
    quoted_nulls: bool | None
    min_width: int = 0

    @classmethod
    def from_options(cls, options: Options) -> LayoutOptions:
        quote = options.get_character("quote")
        detect = options.get_flag("auto_detect") is not False
        return cls(
            options.get_delimiter(quote or '"') or (None if detect else ","),
            quote,
            options.get_character("escape"),
            options.get_character("comment") or "",
            options.get_flag("trim"),
            options.get_flag("header"),
            options.get_integer("skip"),
            bool(options.get_flag("null_padding")),
            options.get_flag("allow_quoted_nulls"),
        )


class Layout(NamedTuple):
    dialect: Dialect
    names: tuple[str, ...]
    has_header: bool
    quoted_nulls: bool  # Whether "" is NULL, as it must be where every cell is quoted.
    start: int  # The file offset of the first data row.


class _Candidate(NamedTuple):
    """The prefix of a file, parsed with one candidate dialect."""

    dialect: Dialect
    rows: list[Row]  # Without the preamble.
    malformed_count: int
    preamble_rows: int

    @property
    def width(self) -> int:
        return len(self.rows[0].cells) if self.rows else 0

    @property
    def score(self) -> tuple[float, ...]:
        consistent_rows = sum(_has_width(row, self.width) for row in self.rows)
        consistent_fraction = consistent_rows / (len(self.rows) + self.malformed_count or 1)
        cells = [cell for row in self.rows[:20] for cell in row.cells]
        typed_fraction = sum(map(is_typed_value, cells)) / (len(cells) or 1)
        return self.width > 1, consistent_fraction, consistent_rows, typed_fraction, self.width


def find_layout(
    file: File, decoder: TextDecoder, options: LayoutOptions
) -> tuple[Layout, int] | None:
    """Return the layout and the number of preamble rows, or None if `file` has no rows."""
    size = _SAMPLE_BYTES
    while True:
        block = read_first_block(decoder, file, size)
        block.consumed = _skip_lines(block, options.skip or 0)
        candidates = [
            _parse_candidate(block, dialect, options)
            for dialect in _generate_dialects(block, file, options)
        ]
        candidate = max(candidates, key=lambda candidate: candidate.score)
        if (
            block.is_final
            or len(candidate.rows) > 2
            or (candidate.rows and size > 64 * _SAMPLE_BYTES)
        ):
            break
        if size > decoder.max_line_bytes:
            raise make_row_length_error(decoder, file, block.consumed)
        size *= 8
    check_utf8(decoder, block, candidate.rows[-1].stop if candidate.rows else block.consumed)
    if candidate.malformed_count and not candidate.rows:
        raise make_line_error(
            decoder, file, block.consumed, "a quote is not closed where it should be"
        )
    if b"\0" in block.data[: min(block.bounds[-1], 4)].tobytes():
        raise Error(f"{file.name} is not UTF-8 text", hint="name its encoding: encoding = 'utf-16'")
    return (
        (_build_layout(candidate, options, block.file_offsets[0]), candidate.preamble_rows)
        if candidate.rows
        else None
    )


def starts_with_data(prefix: bytes, layout: Layout) -> bool:
    """Cheaply test whether the first line of `prefix` is a data row of a headerless `layout`."""
    cells = prefix.partition(b"\n")[0].decode(errors="replace").split(layout.dialect.delimiter)
    return len(cells) == len(layout.names) and any(map(is_typed_value, cells)) and not layout.start


def _skip_lines(block: Block, line_count: int) -> int:
    text = block.data[: block.bounds[-1]].tobytes()
    ends = [0, *(end.end() for end in _LINE_END.finditer(text))] if line_count else [0]
    return ends[line_count] if line_count < len(ends) else len(text)


def _generate_dialects(block: Block, file: File, options: LayoutOptions) -> Iterator[Dialect]:
    text = block.data[block.consumed : block.bounds[-1]].tobytes()
    default_delimiter = "\t" if detect_format(file.path) == "tsv" else ","
    present_delimiters = [
        candidate
        for candidate in _DELIMITERS
        if candidate != default_delimiter and candidate.encode() in text
    ]
    # An absent delimiter parses the file as a single column, which may contain commas.
    absent_delimiters = [candidate for candidate in _DELIMITERS if candidate.encode() not in text][
        :1
    ]
    quote = '"' if options.quote is None else options.quote
    for delimiter in (
        [options.delimiter]
        if options.delimiter
        else [default_delimiter, *present_delimiters, *absent_delimiters]
    ):
        dialect = Dialect(delimiter, quote, options.escape or quote, options.comment)
        yield dialect
        if options.escape is None and quote and f"\\{quote}".encode() in text:
            yield dialect._replace(escape="\\")
        if options.quote is None and delimiter == "\t" and b'"' in text:
            yield dialect._replace(quote="", escape="")


def _parse_candidate(block: Block, dialect: Dialect, options: LayoutOptions) -> _Candidate:
    scanned = next(Scanner(dialect, 1, MAX_COLUMNS).scan_block(block.copy(), _SAMPLE_ROWS), None)
    if scanned is None:
        return _Candidate(dialect, [], 0, 0)
    if (
        max_width := max((malformed.width for malformed in scanned.malformed), default=0)
    ) > MAX_COLUMNS:
        raise Error(
            f"{block.files[0].name} has {max_width:,} columns; the limit is {MAX_COLUMNS:,}"
        )
    row_count = min(
        len(scanned.starts),
        _SAMPLE_ROWS,
        max(_SAMPLE_BYTES // int(scanned.widths.max(initial=1)), 3),
    )
    bounds = [*scanned.starts.tolist(), scanned.stop][: row_count + 1]
    rows = (
        _parse_rows(block, dialect, bounds, scanned.widths[:row_count].tolist())
        if row_count
        else []
    )
    malformed_starts = [row.span[0] for row in scanned.malformed if row.span[0] < bounds[-1]]
    malformed_count = len(malformed_starts)
    # A row ends where a malformed one starts, or the header would absorb the rows that follow it.
    for start in malformed_starts:
        index = bisect(rows, start, key=lambda row: row.start) - 1
        if index >= 0 and start < rows[index].stop:
            rows[index] = rows[index]._replace(stop=start)
    preamble_rows = (
        0
        if options.skip is not None or options.header is False
        else count_preamble_rows(rows, options.null_padding)
    )
    if (
        rows
        and not preamble_rows
        and scanned.malformed
        and scanned.malformed[0].span[0] < rows[0].start
    ):
        return _Candidate(dialect, [], malformed_count, 0)
    return _Candidate(dialect, rows[preamble_rows:], malformed_count, preamble_rows)


def _parse_rows(block: Block, dialect: Dialect, bounds: list[int], widths: list[int]) -> list[Row]:
    text = block.data[: bounds[-1]].tobytes()
    block = block.copy(limit=bounds[-1])
    cells: list[list[tuple[str, bool]]] = []
    quote = dialect.quote.encode() or None
    for scanned in Scanner(dialect, 1, max(*widths, 2), range(max(widths))).scan_block(
        block, _SAMPLE_ROWS
    ):
        data = block.data[: scanned.stop].tobytes()
        spans = np.stack([(column.starts, column.stops) for column in scanned.columns]).T.tolist()
        for starts, stops in spans:
            pairs = [pair for pair in zip(starts, stops, strict=True) if pair[0] >= 0]
            cells.append(
                [(data[a:b].decode(errors="replace"), data[a - 1 : a] == quote) for a, b in pairs]
            )
    rows = []
    for (start, stop), row in zip(pairwise(bounds), cells, strict=False):
        after_blank = len(_LINE_END.findall(text[len(text[:start].rstrip()) : start])) > 1
        rows.append(Row(start, stop, [c for c, _ in row], [q for _, q in row], after_blank))
    return rows


def _has_width(row: Row, width: int) -> bool:
    return len(row.cells) == width or (len(row.cells) == width + 1 and not row.cells[-1].strip())


def _build_layout(candidate: _Candidate, options: LayoutOptions, file_offset: int) -> Layout:
    first_row, *body = rows = candidate.rows
    has_header = is_header(first_row, body) if options.header is None else options.header
    width = max(len(row.cells) for row in rows) if options.null_padding else candidate.width
    ends_in_delimiter = not any(
        row.cells[width - 1].strip() or row.quoted[width - 1]
        for row in rows
        if len(row.cells) >= width
    )
    if width > max(options.min_width, 1) and ends_in_delimiter:
        width -= 1
    width = max(width, options.min_width)
    header_names = [cell.strip() for cell in first_row.cells[:width]] if has_header else []
    header_names += [""] * (width - len(header_names))
    digit_count = len(str(width - 1))
    names = deduplicate_names(
        name or f"column{index:0{digit_count}}" for index, name in enumerate(header_names)
    )
    trim = options.trim
    if trim is None:
        trim = is_padded(first_row, body) if has_header else is_padded(None, rows)
    quoted_nulls = options.quoted_nulls
    if quoted_nulls is None:
        quoted_nulls = has_header and all(all(row.quoted[:width]) for row in rows)
    start = file_offset + (first_row.stop if has_header else first_row.start)
    return Layout(
        candidate.dialect._replace(trim=trim), tuple(names), has_header, quoted_nulls, start
    )
