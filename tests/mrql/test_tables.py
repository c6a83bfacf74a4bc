"""Table formatting within the terminal's width and row limit."""

import io

import pytest
from rich.cells import cell_len

import mrql
from mrql.terminal.styles import Colorizer
from mrql.terminal.tables import render_preview


@pytest.fixture(scope="module")
def table_formatter():
    with mrql.Engine(workers=1) as engine:

        def format_lines(query, width=80, max_rows=4):
            styler = Colorizer(io.StringIO())
            return render_preview(
                engine.sql(query), engine.settings, width, max_rows, styler
            ).splitlines()

        yield format_lines


def test_long_result_prints_head_and_tail(table_formatter):
    *_, one, two, gap, three, four, _, footer = table_formatter("FROM range(1000)")
    assert [row.strip("│ ") for row in (one, two, gap, three, four)] == [
        "0",
        "1",
        "⋮",
        "998",
        "999",
    ]
    assert footer == "1,000 rows (4 shown)"


def test_empty_result_prints_its_header(table_formatter):
    _, names, type_names, _, _, footer = table_formatter("SELECT 'a' AS s WHERE false")
    assert (names, type_names, footer) == ("│ s       │", "│ varchar │", "0 rows")


@pytest.mark.parametrize("width", [12, 25, 40, 81, 200])
def test_lines_have_equal_width_within_the_limit(table_formatter, width):
    cells = ["repeat('三é', 40)", "12345678901234567.89", "'e\u0301🙂'", "[1, NULL]", "NULL"] * 3
    *lines, footer = table_formatter(f"SELECT {', '.join(cells)}", width)
    (line_width,) = set(map(cell_len, lines))
    assert line_width <= width
    assert "15 columns" in footer


def test_text_is_truncated_before_numbers(table_formatter):
    row = table_formatter("SELECT repeat('x', 99) AS s, 12345678901234567890.5 AS n", width=48)[4]
    assert row == f"│ {'x' * 18}… │ 12345678901234567890.5 │"


def test_markup_and_control_characters_print_literally(table_formatter):
    lines = table_formatter("SELECT '[red]\x1b[2J\x9b\u202e' AS \"\x07\"")
    assert r"\x07" in lines[1]
    assert r"[red]\x1b[2J\x9b\u202e" in lines[4]
