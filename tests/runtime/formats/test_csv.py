import csv
import io
import json
import random
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

import pytest

import mrql
from tests.support.corpora import require_corpus

EXPECTED_ROWS = [(1, "Ann Lee", 1234.5, date(2024, 1, 31)), (2, None, -0.25, date(2024, 2, 1))]
CSV_VARIANTS = {
    "clean": "id,name,price,day\n1,Ann Lee,1234.5,2024-01-31\n2,,-0.25,2024-02-01\n",
    "bom, crlf": "\ufeffid,name,price,day\r\n1,Ann Lee,1234.5,2024-01-31\r\n2,,-0.25,2024-02-01",
    "cr": "id,name,price,day\r1,Ann Lee,1234.5,2024-01-31\r2,,-0.25,2024-02-01\r",
    "blank rows": "\nid,name,price,day\n\n1,Ann Lee,1234.5,2024-01-31\n \n2,,-0.25,2024-02-01\n\n",
    "trailing": "id,name,price,day,\n1,Ann Lee,1234.5,2024-01-31,\n2,,-0.25,2024-02-01,\n",
    "padded": "id, name , price, day\n1, Ann Lee , 1234.5, 2024-01-31\n2,  , -0.25, 2024-02-01\n",
    "german": "id;name;price;day\n1;Ann Lee;1.234,5;31.01.2024\n2;;-0,25;01.02.2024\n",
    "american": 'id|name|price|day\n1|Ann Lee|1,234.5|1/31/2024\n2||-0.25|"Feb 1, 2024"\n',
    "tabs": "id\tname\tprice\tday\n1\tAnn Lee\t1.2345e3\t31-Jan-24\n2\t\t-.25\t1 February 2024\n",
    "quoted": '"id","name","price","day"\n"1","Ann Lee","1234.5","2024/01/31"\n'
    '"2","","-0.25","2024/02/01"\n',
    "titles": "Sales,,,\n,,,\nid,name,price,day\n"
    "1,Ann Lee,1234.5,2024-01-31\n2,,-0.25,2024-02-01\n",
    "remarks": "# Sales\nid,name,price,day\n1,Ann Lee,1234.5,2024-01-31\n2,,-0.25,2024-02-01\n",
}
LARGE_ROW_COUNT = 120_000  # More rows than the sample holds.


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_every_variant_yields_the_same_rows(variant, file_writer, rows, columns):
    file_writer("t.csv", CSV_VARIANTS[variant])
    assert columns("'t.csv'") == "id BIGINT, name VARCHAR, price DOUBLE, day DATE"
    assert rows("FROM 't.csv'") == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["00123", "7"], ["00123", "7"]),
        (["+4930123", "5"], ["+4930123", "5"]),
        (["-9223372036854775808", "9223372036854775807"], [-(2**63), 2**63 - 1]),
        (["9223372036854775808", "1"], [Decimal(2**63), Decimal(1)]),
        (["1" * 40, "1"], ["1" * 40, "1"]),
        (["9007199254740993", "0.5"], [Decimal(9007199254740993), Decimal("0.5")]),
        (["99999999999999.99", "1"], [Decimal("99999999999999.99"), Decimal(1)]),
        (["0.30000000000000004", "5e-324", "-inf"], [0.1 + 0.2, 5e-324, float("-inf")]),
        (["1.000000000000000056e-01"], [0.1]),
        (["12e345", "1"], ["12e345", "1"]),
        (["NA", "1", ""], ["NA", "1", None]),
        (["", ""], [None, None]),
        (['""', "", " a"], ["", None, " a"]),
        (["TRUE", "false"], [True, False]),
        (["T", "F"], ["T", "F"]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
        (["2023-02-29", "2023-02-28"], ["2023-02-29", "2023-02-28"]),
        (["10:30:00.5"], [time(10, 30, 0, 500000)]),
        (["1/13/2024 12:05 AM"], [datetime(2024, 1, 13, 0, 5)]),
        (["2024-01-02T03:04:05+01:00"], [datetime(2024, 1, 2, 2, 4, 5, tzinfo=UTC)]),
        (["2024-01-02 03:04:05.123456789"], ["2024-01-02 03:04:05.123456789"]),
        (['5" disk', '"a ""b"""'], ['5" disk', 'a "b"']),
        ([r'"a \"b\" c"'], ['a "b" c']),
    ],
)
def test_inference_is_lossless(cells, expected, file_writer, rows):
    file_writer("t.csv", "n,v\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate(cells)))
    actual = [value for (value,) in rows("SELECT v FROM 't.csv'")]
    assert actual == expected
    assert list(map(type, actual)) == list(map(type, expected))


def test_doubles_of_every_magnitude_round_trip(file_writer, rows):
    rng = random.Random(1)
    values = [rng.uniform(-1, 1) * 10.0 ** rng.randint(-300, 300) for _ in range(2000)]
    values += [round(rng.uniform(0, 1e6), rng.randint(0, 9)) for _ in range(2000)]
    file_writer("t.csv", "v\n" + "".join(f"{value!r}\n" for value in values))
    assert rows("FROM 't.csv'") == [(value,) for value in values]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,a\n2,b\n", "column0 BIGINT, column1 VARCHAR"),
        ("NA,2024-01-01\n2,2024-01-02\n", "column0 VARCHAR, column1 DATE"),
        ("a,A,,a\n1,2,3,4\n", "a BIGINT, A_1 BIGINT, column2 BIGINT, a_2 BIGINT"),
        ("land,2020,2021\nx,5,6\n", "land VARCHAR, 2020 BIGINT, 2021 BIGINT"),
        ("a,b\n", "a VARCHAR, b VARCHAR"),
        ("name\nLee, Ann\nBo\n", "name VARCHAR"),
        ("1,5;2,5\n3,5;4,5\n", "column0 DOUBLE, column1 DOUBLE"),
    ],
)
def test_headers(text, expected, file_writer, columns):
    file_writer("t.csv", text)
    assert columns("'t.csv'") == expected


@pytest.mark.parametrize(
    ("cell", "type_name", "expected"), [("1.5", "DOUBLE", 1.5), ("007", "VARCHAR", "007")]
)
def test_value_after_the_sample_widens_its_column(
    cell, type_name, expected, file_writer, rows, columns
):
    file_writer("t.csv", "n,v\n" + "1,12345\n" * LARGE_ROW_COUNT + f"2,{cell}\n")
    assert rows("SELECT v FROM 't.csv' WHERE n = 2") == [(expected,)]
    assert columns("'t.csv'") == f"n BIGINT, v {type_name}"


def test_widening_many_columns_stays_within_the_replan_limit(file_writer, rows):
    widening_rows = [
        "".join("1.5," if i == j else "1," for i in range(12)) + "\n" for j in range(12)
    ]
    file_writer("t.csv", "".join(("1," * 12 + "\n") * 25_000 + row for row in widening_rows))
    assert rows("SET split_size = '600KB'; SELECT max(COLUMNS(*)) FROM 't.csv'") == [(1.5,) * 12]


def test_ambiguous_columns_stay_text_and_name_the_option(file_writer, rows, caplog):
    file_writer("t.csv", 'd,n\n01/02/2024,"1,234"\n03/04/2024,"5,678"\n')
    assert rows("FROM 't.csv'")[0] == ("01/02/2024", "1,234")
    assert "dateformat" in caplog.text
    assert "decimal_separator" in caplog.text
    query_with_options = "FROM read_csv('t.csv', dateformat = '%d/%m/%Y', decimal_separator = '.')"
    assert rows(query_with_options)[0] == (date(2024, 2, 1), 1234)


def test_date_after_the_sample_determines_the_field_order(file_writer, rows):
    file_writer("t.csv", "d\n" + "01/02/2024\n" * LARGE_ROW_COUNT + "01/13/2024\n")
    assert rows("SELECT min(day(d)), max(day(d)) FROM 't.csv'") == [(2, 13)]


def test_period_is_ambiguous_in_a_file_with_decimal_commas(file_writer, rows):
    file_writer("t.csv", "a;b;c\n1,5;1.234;2,125\n")
    assert rows("FROM 't.csv'") == [(1.5, "1.234", 2.125)]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("a,b,c\n1,2\n3,4,5\n", "null_padding = true", [(1, 2, None), (3, 4, 5)]),
        ("#x\na,b\n1,2#y\n#z\n3,4\n", "comment = '#'", [(1, 2), (3, 4)]),
        ("a,b\nNA,-\n1,\n", "nullstr = ['NA', '-']", [(None, None), (1, "")]),
        ("x\ny\na,b\n1,2\n", "skip = 2", [(1, 2)]),
        ("a,b\n1,2\n", "header = false", [("a", "b"), ("1", "2")]),
        ("a::b\n1::x:y\n", "delim = '::'", [(1, "x:y")]),
        ('a b\n"x y" 2\n', "delim = ' '", [("x y", 2)]),
        ("a,b\n'x,y',2\n", "quote = ''''", [("x,y", 2)]),
        ("a,b\n1,2.5\n", "all_varchar = true", [("1", "2.5")]),
        ("a,b\n01,2.5\n", "types = {a: 'INT', B: 'DECIMAL(4,2)'}", [(1, Decimal("2.50"))]),
        ('a;b\n2,5;"[1, 2]"\n', "types = ['DECIMAL(4,2)', 'INT[]']", [(Decimal("2.50"), [1, 2])]),
        ("1,2\n", "columns = {x: 'VARCHAR', y: 'DOUBLE'}", [("1", 2.0)]),
        ("", "columns = {x: 'INT'}", []),
        ("a\n20240131\n", "dateformat = '%Y%m%d'", [(date(2024, 1, 31),)]),
        ("a\n1\n\n2\n", "header = true", [(1,), (None,), (2,)]),
        ("a\nä€\n".encode("cp1252"), "encoding = 'cp1252'", [("ä€",)]),
        ("a\nä€\n".encode("utf-16"), "encoding = 'utf-16'", [("ä€",)]),
    ],
)
def test_options(text, options, expected, file_writer, rows):
    file_writer("t.csv", text)
    assert rows(f"FROM read_csv('t.csv', {options})") == expected


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,b\n1,2\n3\n", "", "t.csv, line 3: expected 2 columns, but found 1"),
        ("a,b\n1,2,3\n4,5,6\n7,8,9\n", "", "line 2: expected 2 columns, but found 3"),
        ('a,b\n"x\ny",2\n3,"4\n5,6\n', "", "line 4: a quote is never closed"),
        ('a,b\n1,2\n"x"y,2\n', "", "line 3: a quoted value continues"),
        ('a,b\n1,"x\n2,y\n3,z\n', "", "line 2: a quote is never closed"),
        ('a,b\n"x"y,2\n"x"z,3\n4,5\n6,7\n', "", "line 2: a quoted value continues"),
        ('Title\n\na,b\n"x"y,2\n4,5\n6,7\n', "", "line 4: a quoted value continues"),
        ("a,b\n1,2\nx,3\n", ", types = {a: 'INT'}", "line 3: 'x' in column \"a\" is not of type"),
        (b"a\nx\n\xe4\n", "", "(?s)line 3: the text is not valid UTF-8.*encoding"),
        ("a\nx\n".encode("utf-16"), "", "encoding"),
        (b"a\nx\n\x81\n", ", encoding = 'cp1252'", "line 3: the text is not valid CP1252"),
        ("a\n" + "x" * 99 + "\n", ", max_line_size = 50", "line 2: a row is longer than 50"),
        ("a\n1\n", ", delimeter = ';'", 'did you mean "delimiter"'),
        ("a\n1\n", ", encoding = 'zip'", "must be a codec"),
        ("a\n1\n", ", types = {b: 'INT'}", "not a column"),
        ("", "", "has no columns"),
    ],
)
def test_invalid_input_is_rejected(text, options, message, file_writer, rows):
    file_writer("t.csv", text)
    with pytest.raises(mrql.Error, match=message):
        rows(f"FROM read_csv('t.csv'{options})")


def test_error_in_a_later_split_names_its_line(file_writer, rows):
    file_writer("t.csv", "a,b\n" + "1,2\n" * LARGE_ROW_COUNT + "3\n" + "1,2\n" * 10)
    with pytest.raises(mrql.Error, match=f"line {LARGE_ROW_COUNT + 2}: expected 2"):
        rows("SET split_size = 100000; SELECT count(*) FROM 't.csv'")


def test_skipped_rows_are_counted_and_written_to_rejects_file(file_writer, rows, caplog):
    file_writer("t.csv", "a,b\n1,2\n3\nx,4\n5,6\n")
    source = "read_csv('t.csv', types = {a: 'INT'}, %s)"
    assert rows("SELECT b FROM " + source % "ignore_errors = true") == [(2,), (6,)]
    assert "skipped 2 malformed rows" in caplog.text
    rows("FROM " + source % "rejects_file = 'bad.csv'")
    assert rows("SELECT line, text FROM 'bad.csv'") == [(3, "3"), (4, "x,4")]
    with pytest.raises(mrql.Error, match="is not a rejects file"):
        rows("FROM " + source % "rejects_file = 't.csv'")


def test_a_row_of_many_megabytes(file_writer, rows):
    file_writer("t.csv", 'a,b\n1,"' + "x\n" * 3_000_000 + '"\n2,y\n')
    assert rows("SELECT a, length(b) FROM 't.csv'") == [(1, 6_000_000), (2, 1)]


@pytest.mark.parametrize(("row_count", "split_size"), [(30, 1), (30, 50), (20_000, 30_011)])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_any_split_size_gives_the_same_rows(row_count, split_size, newline, file_writer, rows):
    rng = random.Random(row_count)
    parts = ["x", "é", ",", '"', "\n", "\r\n", "\n7,looks like a row\n8,and another\n"]
    expected = [(n, "v" + "".join(rng.choices(parts, k=4))) for n in range(row_count)]
    text = io.StringIO()
    csv.writer(text, lineterminator=newline).writerows([("n", "v"), *expected])
    file_writer("t.csv", text.getvalue())
    assert rows(f"SET split_size = {split_size}; FROM 't.csv'") == expected


def test_a_split_inside_a_value_that_looks_like_rows(file_writer, rows):
    file_writer("t.csv", 'a,b\n1,2\n3,4\n5,6\n1,"' + "5,5\n" * 100_000 + '5,5"\n2,x\n')
    assert rows("SET split_size = 100000; SELECT count(*), sum(a) FROM 't.csv'") == [(5, 12)]


def test_csv_spectrum(engine):
    for path in sorted(require_corpus("csv-spectrum/csvs").iterdir()):
        expected = json.loads(Path(path.parent.parent, "json", f"{path.stem}.json").read_text())
        if path.stem != "location_coordinates":
            actual = engine.sql(f"FROM read_csv('{path}', all_varchar = true)").to_arrow()
            assert actual.to_pylist() == expected


def test_real_files(rows):
    world_bank_path = require_corpus("real/worldbank_population.csv")
    with open(world_bank_path, encoding="utf-8-sig") as text:
        header, *body = list(csv.reader(text))[4:]
    total = sum(int(row[header.index("2016")] or 0) for row in body)
    assert rows(f"SELECT count(*), sum(\"2016\") FROM '{world_bank_path}'") == [(len(body), total)]
    german_path = require_corpus("real/de_btw17_strukturdaten.csv")
    first_row = rows(f"FROM read_csv('{german_path}', encoding = 'cp1252', skip = 8)")[0]
    assert first_row[:5] == ("Schleswig-Holstein", 1, "Flensburg – Schleswig", 130, 2128.1)
