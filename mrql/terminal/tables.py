"""Results as boxed tables, and as Markdown."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from rich.cells import cell_len, set_cell_size

from mrql.planner import types
from mrql.planner.settings import Settings
from mrql.result import Result
from mrql.runtime.casts import cast_array
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.kernels.array_types import Ints
from mrql.terminal.styles import BOLD, CONTROL_CHARACTERS, DIM, Colorizer, escape_controls

type Colorize = Callable[[str, str], str]

_NULL = "NULL"
_COLUMN_OVERHEAD = 3  # The width of a column beyond its text: a separator and two spaces.
_MIN_TEXT_WIDTH = 16  # Omit columns rather than truncate text below this width.


@dataclass
class _Column:
    name: str
    type_name: str
    is_numeric: bool
    width: int

    @classmethod
    def from_field(cls, field: types.Field) -> _Column:
        name, type_name = escape_controls(field.name), escape_controls(str(field.type).lower())
        type_name = type_name.replace("timestamp with time zone", "timestamptz")
        width = max(cell_len(name), min(cell_len(type_name), 2 * _MIN_TEXT_WIDTH), 1)
        return cls(name, type_name, field.type.is_numeric, width)

    def fit_text(self, text: str) -> str:
        padding = self.width - cell_len(text)
        if padding < 0:
            return set_cell_size(text, self.width - 1) + "…"
        return " " * padding + text if self.is_numeric else text + " " * padding


def render_preview(
    result: Result, settings: Settings, width: int, max_rows: int, colorize: Colorizer
) -> str:
    """Render at most `max_rows` rows from the head and tail of `result`, fitted to `width`."""
    row_count = result.num_rows
    head = row_count if row_count <= max_rows else (max_rows + 1) // 2
    tail = min(row_count, max_rows) - head
    edge_batches = [
        *result.storage_batches(0, head),
        *result.storage_batches(row_count - tail, row_count),
    ]
    sample = Batch.concat(edge_batches, result.columns)
    columns = [_Column.from_field(field) for field in result.fields]
    cells = []
    for column, source in zip(columns, result.columns, strict=True):
        text = _format_values(sample[source], source.type, settings, max_width=width + 1)
        column.width = max(column.width, int(_measure_widths(text).max(initial=0)))
        cells.append(text.to_pylist())

    indices = _select_columns(columns, width)
    displayed = [
        _Column("…", "", False, 1) if index is None else columns[index] for index in indices
    ]
    _shrink_columns(displayed, width)
    ellipses = ["…"] * sample.length
    rows = list(
        zip(*(ellipses if index is None else cells[index] for index in indices), strict=True)
    )
    lines = [_render_row(displayed, row, colorize) for row in rows]
    if row_count > max_rows:
        lines.insert(head, _render_row(displayed, ["⋮"] * len(displayed), colorize, DIM))
    footer = _format_count(row_count, len(rows), "row")
    if None in indices:
        footer += ", " + _format_count(len(columns), len(indices) - 1, "column")
    return "".join(
        [_render_header(displayed, colorize), *lines, _render_footer(displayed, footer, colorize)]
    )


def render_full_table(result: Result, settings: Settings) -> Iterator[bytes]:
    """Render every row, untruncated and unstyled. A first pass measures the column widths."""
    columns = [_Column.from_field(field) for field in result.fields]
    for column in columns:
        column.width = max(column.width, cell_len(column.type_name))
    for texts in _format_batches(result, settings):
        for column, text in zip(columns, texts, strict=True):
            column.width = max(column.width, int(_measure_widths(text).max(initial=0)))
    yield _render_header(columns, _ignore_style).encode()
    for texts in _format_batches(result, settings):
        yield _join_rows("│", list(map(_pad_cells, columns, texts, strict=False)))
    yield _render_footer(
        columns, _format_count(result.num_rows, result.num_rows, "row"), _ignore_style
    ).encode()


def render_markdown(result: Result, settings: Settings) -> Iterator[bytes]:
    def escape_markdown(text: Array) -> Array:
        escaped = pc.replace_substring_regex(text.fill_null(_NULL), r"[\\`*_\[\]<>|~&$]", r"\\\0")
        return pc.replace_substring_regex(escaped, r"([^\W_])\\_([^\W_])", r"\1_\2")

    names = [pa.array([escape_controls(field.name)], pa.large_string()) for field in result.fields]
    yield _join_rows("|", list(map(escape_markdown, names)))
    alignments = ("---:" if field.type.is_numeric else "---" for field in result.fields)
    yield f"| {' | '.join(alignments)} |\n".encode()
    for texts in _format_batches(result, settings):
        yield _join_rows("|", list(map(escape_markdown, texts)))


def _format_batches(result: Result, settings: Settings) -> Iterator[list[Array]]:
    for batch in result.storage_batches():
        yield [_format_values(batch[column], column.type, settings) for column in result.columns]


def _format_values(
    values: Array, data_type: types.Type, settings: Settings, max_width: int | None = None
) -> Array:
    """Cast `values` to VARCHAR and escape control characters."""
    text = arrays.decode_dictionary(
        cast_array(arrays.decode_dictionary(values), data_type, types.VARCHAR, settings)
    )
    if max_width is not None:
        text = pc.utf8_slice_codeunits(text, 0, 4 * max_width)  # Combining marks have zero width.
    has_controls = pc.match_substring_regex(text, CONTROL_CHARACTERS).fill_null(False)
    if not has_controls.true_count:
        return text
    escaped = pa.array(map(escape_controls, text.filter(has_controls).to_pylist()), text.type)
    return pc.replace_with_mask(text, has_controls, escaped)


def _measure_widths(text: Array) -> Ints:
    text = text.fill_null(_NULL)
    widths: Ints = np.array(pc.binary_length(text))
    non_ascii = pc.invert(pc.string_is_ascii(text))
    mask = non_ascii.to_numpy(zero_copy_only=False)
    widths[mask] = list(map(cell_len, text.filter(non_ascii).to_pylist()))
    return widths


def _pad_cells(column: _Column, text: Array) -> Array:
    spaces = pc.binary_repeat(_to_large_string(" "), column.width - _measure_widths(text))
    parts = (spaces, text.fill_null(_NULL))
    return pc.binary_join_element_wise(
        *(parts if column.is_numeric else parts[::-1]), _to_large_string("")
    )


def _join_rows(separator: str, cells: Sequence[Array]) -> bytes:
    inner = pc.binary_join_element_wise(*cells, _to_large_string(f" {separator} "))
    lines = pc.binary_join_element_wise(
        _to_large_string(f"{separator} "), _to_large_string(f" {separator}\n"), inner
    )
    line_list = pa.LargeListArray.from_arrays([0, len(lines)], lines)
    return bytes(pc.binary_join(line_list, _to_large_string(""))[0].as_buffer())


def _to_large_string(text: str) -> pa.Scalar:
    return pa.scalar(text, pa.large_string())


def _select_columns(columns: Sequence[_Column], width: int) -> list[int | None]:
    """Return the indices of the columns that fit, from both ends. None marks the omitted ones."""
    min_widths = [_COLUMN_OVERHEAD + _get_min_width(column) for column in columns]
    if sum(min_widths) < width or len(columns) == 1:
        return list(range(len(columns)))
    left, right = 1, len(columns)
    available = width - 1 - min_widths[0] - (_COLUMN_OVERHEAD + 1)
    while min_widths[index := right - 1 if left > len(columns) - right else left] <= available:
        available -= min_widths[index]
        left, right = (left + 1, right) if index == left else (left, right - 1)
    return [*range(left), None, *range(right, len(columns))]


def _get_min_width(column: _Column) -> int:
    """Numeric columns get a larger minimum, because a truncated number would be misread."""
    return min(column.width, 41 if column.is_numeric else _MIN_TEXT_WIDTH)


def _shrink_columns(columns: Sequence[_Column], width: int) -> None:
    """Narrow the widest columns until the table fits in `width`."""
    for _ in range(sum(column.width + _COLUMN_OVERHEAD for column in columns) + 1 - width):
        widest = max(
            columns, key=lambda column: (column.width > _get_min_width(column), column.width)
        )
        widest.width = max(widest.width - 1, 1)


def _ignore_style(text: str, style: str) -> str:
    return text


def _render_border(columns: Sequence[_Column], junctions: str, colorize: Colorize) -> str:
    left, middle, right = list(junctions)
    return colorize(left + middle.join("─" * (c.width + 2) for c in columns) + right, DIM) + "\n"


def _render_row(
    columns: Sequence[_Column], cells: Sequence[str | None], colorize: Colorize, style: str = ""
) -> str:
    def render_cell(column: _Column, cell: str | None) -> str:
        if cell is None:
            return colorize(column.fit_text(_NULL), DIM)
        return colorize(column.fit_text(cell), style) if style else column.fit_text(cell)

    bar = colorize("│", DIM)
    return f"{bar} {f' {bar} '.join(map(render_cell, columns, cells, strict=False))} {bar}\n"


def _render_header(columns: Sequence[_Column], colorize: Colorize) -> str:
    return (
        _render_border(columns, "┌┬┐", colorize)
        + _render_row(columns, [column.name for column in columns], colorize, BOLD)
        + _render_row(columns, [column.type_name for column in columns], colorize, DIM)
        + _render_border(columns, "├┼┤", colorize)
    )


def _render_footer(columns: Sequence[_Column], summary: str, colorize: Colorize) -> str:
    return f"{_render_border(columns, '└┴┘', colorize)}{colorize(summary, DIM)}\n"


def _format_count(total: int, displayed: int, noun: str) -> str:
    return f"{total:,} {noun}{'s' * (total != 1)}" + f" ({displayed} shown)" * (displayed < total)
