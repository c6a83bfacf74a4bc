import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

import mrql
from tests.support.oracle import connect_duckdb

RECORDS = [
    {"id": 1, "tags": ["a", "é\n\\"], "at": {"x": 1.5, "ok": True}, 'k"ey': None},
    {"tags": [], "id": 2, "more": [{"n": 1}, {"m": "]}"}, None]},
    {"id": None, "at": {"x": 2}, 'k"ey': "2024-01-31"},
]
JSON_VARIANTS = {
    "lines": "\n".join(map(json.dumps, RECORDS)),
    "bom, crlf, blank": "\ufeff" + "\r\n\r\n".join(map(json.dumps, RECORDS)) + "\r\n",
    "array": json.dumps(RECORDS, ensure_ascii=False),
    "indented array": json.dumps(RECORDS, indent=2),
    "indented objects": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
}
LARGE_ROW_COUNT = 60_000  # More rows than the sample holds.


@pytest.mark.parametrize("variant", JSON_VARIANTS)
@pytest.mark.parametrize("split_size", [7, 10**6])
def test_every_variant_matches_duckdb(variant, split_size, file_writer, rows):
    file_writer("clean.json", JSON_VARIANTS["lines"])
    file_writer("t.json", JSON_VARIANTS[variant])
    expected = connect_duckdb().sql("FROM 'clean.json'").fetchall()
    assert rows(f"SET split_size = {split_size}; FROM 't.json'") == expected


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["1", '"a"', "[1, 2]"], ["1", '"a"', "[1,2]"]),
        (["1", "2.5"], [1.0, 2.5]),
        (["18446744073709551617"], [Decimal(2**64 + 1)]),
        (["9007199254740993", "0.5"], [Decimal(9007199254740993), Decimal("0.5")]),
        (['"12"', '"true"'], ["12", "true"]),
        (['"2024-01-31"'], [date(2024, 1, 31)]),
        (['"2024-01-31"', '""'], ["2024-01-31", ""]),
        (['"2024-01-31T10:00:00+01:00"'], [datetime(2024, 1, 31, 9, tzinfo=UTC)]),
        (["{}", "null"], [[], None]),
        (['{"a": 1, "A": 2}'], [{"a": 1, "A_1": 2}]),
        ([json.dumps({str(n): n for n in range(300)})], [[(str(n), n) for n in range(300)]]),
    ],
)
def test_inference_is_lossless(texts, expected, file_writer, rows):
    file_writer("t.jsonl", "".join(f'{{"v": {text}}}\n' for text in texts))
    actual = [value for (value,) in rows("FROM 't.jsonl'")]
    assert actual == expected
    assert list(map(type, actual)) == list(map(type, expected))


def test_fields_and_types_after_the_sample_are_inferred(file_writer, rows):
    last_record = '{"n": 1.5, "s": {"a": "x", "b": true}, "z": [1], "new": "y"}\n'
    file_writer("t.jsonl", '{"n": 1, "s": {"a": 1}, "z": null}\n' * LARGE_ROW_COUNT + last_record)
    assert rows("FROM 't.jsonl' WHERE n > 1") == [(1.5, {"a": '"x"', "b": True}, [1], "y")]


def test_values_that_are_not_objects(file_writer, rows, columns):
    file_writer("t.json", "[1, 2, null]")
    assert (columns("'t.json'"), rows("FROM 't.json'")) == ("json BIGINT", [(1,), (2,), (None,)])


def test_scalar_after_a_sample_of_empty_objects(file_writer, rows):
    file_writer("t.jsonl", "{}\n" * 4 * LARGE_ROW_COUNT + "5\n")
    assert rows("SELECT count(*), min(json::VARCHAR) FROM 't.jsonl'") == [
        (4 * LARGE_ROW_COUNT + 1, "5")
    ]


def test_declared_columns(file_writer, rows):
    file_writer("t.jsonl", '{"a": "7", "b": {"c": [1]}, "other": 1}\n{"a": "x"}\n{"b": {}}\n')
    source = "read_json('t.jsonl', columns = {a: 'INT', b: 'STRUCT(c DOUBLE[])'}%s)"
    with pytest.raises(mrql.Error, match="line 2: a value is not of its column's type"):
        rows("FROM " + source % "")
    assert rows("FROM " + source % ", ignore_errors = true") == [
        (7, {"c": [1.0]}),
        (None, {"c": None}),
    ]


@pytest.mark.parametrize("name", ["t.jsonl", "t.json"])
def test_values_of_many_megabytes(name, file_writer, rows):
    records = [json.dumps({"n": n, "s": "x" * 3_000_000}) for n in range(3)]
    file_writer(name, "\n".join(records) if name == "t.jsonl" else f"[{','.join(records)}]")
    assert rows(f"SELECT sum(n), sum(length(s)) FROM '{name}'") == [(3, 9_000_000)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": 1}\n{"a": }\n{"a": 2}\n', "t.json, line 2: malformed JSON"),
        ('{"a": 1}\n{"a": 2}\n5\n', "line 3: the value is not an object"),
        ('[{"a": 1},\n{"a": 2}', "line 2: the JSON is truncated"),
        ('[{"a": 1}\n{"a": 2}]', "line 2: malformed JSON"),
        ('{"a": 1}\n{"a": ' + "[" * 5000 + "]" * 5000 + "}\n", "line 2: JSON nests over 1,000"),
        (b'{"a": 1}\n{"a": "\xe4"}\n', "line 2: the text is not valid UTF-8"),
    ],
    ids=range(6),
)
def test_invalid_input_is_rejected(text, message, file_writer, rows):
    file_writer("t.json", text)
    with pytest.raises(mrql.Error, match=message):
        rows("FROM 't.json'")


def test_skipped_rows_are_counted(file_writer, rows, caplog):
    file_writer("t.jsonl", '{"a": 1}\n{"a"\noops\n{"a": 2}\n')
    assert rows("FROM read_json('t.jsonl', ignore_errors = true)") == [(1,), (2,)]
    assert "skipped 2 malformed rows; the first: t.jsonl, line 2" in caplog.text
