from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mrql
from mrql.planner.expressions import Compare, Literal
from tests.support.corpora import require_corpus
from tests.support.oracle import Oracle
from tests.support.scans import count_split_rows, list_splits

SMALL_FILE_SCHEMA = {"n": pa.int64(), "s": pa.list_(pa.string())}


def test_parquet_testing():
    with Oracle({}) as oracle:
        for path in sorted(require_corpus("parquet-testing").glob("*.parquet")):
            oracle.check(f"FROM '{path}'", ordered=True)


@pytest.mark.parametrize(
    "condition",
    [
        "n = 5", "n < 2 OR 7 <= n", "n IN (1, 9, NULL)", "n IS NULL", "n IS NOT NULL", "n <> 0",
        "u > 9223372036854775808", "d >= 0.03", "d < -0.02", "s > 'é3'", "f > 100",
        "t > TIMESTAMP '2024-01-07'", "day = DATE '2024-01-04'",
    ],
)  # fmt: skip
def test_pruning_retains_every_matching_row(condition, engine, rows):
    table = pa.table(
        {
            "n": [0, 0, None, None, 4, 5, 6, None, 8, 9],
            "u": pa.array([n * 2**60 for n in range(10)], pa.uint64()),
            "d": [Decimal(n - 5) / 100 for n in range(10)],
            "s": [f"é{n}" if n % 3 else "a" for n in range(10)],
            "f": [float("nan") if n == 3 else n for n in range(10)],
            "t": pa.array([datetime(2024, 1, n + 1) for n in range(10)], pa.timestamp("ms")),
            "day": [date(2024, 1, n + 1) for n in range(10)],
        }
    )
    pq.write_table(table, "t.parquet", row_group_size=2)
    engine.register("t", table)
    expected = rows(f"SELECT u FROM t WHERE {condition}")
    assert expected
    assert rows(f"SELECT u FROM 't.parquet' WHERE {condition}") == expected


def test_row_groups_that_cannot_match_are_not_read():
    pq.write_table(pa.table({"n": range(100)}), "t.parquet", row_group_size=10)
    splits = list_splits("t.parquet", hints=lambda n: (Compare(">", n, Literal(79, n.type)),))
    assert sum(map(count_split_rows, splits)) == 20


def test_files_match_by_name_and_widen(rows, columns):
    first = {"a": pa.array([1], pa.int8()), "s": [{"x": 1}], "d": [Decimal("1.5")], "m": [1]}
    second = {"S": [{"y": "b", "X": 2.5}], "A": [300], "d": [Decimal("0.25")], "m": ["x"]}
    pq.write_table(pa.table(first), "1.parquet")
    pq.write_table(pa.table(second | {"new": [True]}), "2.parquet")
    assert columns("'*.parquet'") == (
        "a BIGINT, s STRUCT(x DOUBLE, y VARCHAR), d DECIMAL(3,2), m VARCHAR, new BOOLEAN"
    )
    assert rows("FROM '*.parquet'") == [
        (1, {"x": 1.0, "y": None}, Decimal("1.50"), "1", None),
        (300, {"x": 2.5, "y": "b"}, Decimal("0.25"), "x", True),
    ]


def test_many_small_files(rows):
    for n in range(100):
        table = pa.table({"n": [n] * (n % 3), "s": [["é"]] * (n % 3)}, pa.schema(SMALL_FILE_SCHEMA))
        pq.write_table(table.append_column("rare", [[7]]) if n == 70 else table, f"{n:03}.parquet")
    expected = [
        (n, ["é"], 7 if n == 70 else None, f"{n:03}.parquet")
        for n in range(100)
        for _ in range(n % 3)
    ]
    assert rows("FROM read_parquet('*.parquet', filename = true)") == expected
    assert rows("SELECT count(*) FROM '*.parquet'") == [(len(expected),)]


def test_invalid_utf8_is_rejected(rows):
    pq.write_table(pa.table({"s": pa.array([b"\xff"]).view(pa.string())}), "t.parquet")
    with pytest.raises(mrql.Error, match=r"t\.parquet"):
        rows("SELECT upper(s) FROM 't.parquet'")


@pytest.mark.parametrize(
    ("offsets", "data"), [([0, 1, 2], b"a\xff"), ([0, 1, 2], "é".encode()), ([0, 9999, 2], b"ab")]
)
def test_corrupt_arrow_text_is_rejected(rows, offsets, data):
    buffers = [None, pa.array(offsets, pa.int32()).buffers()[1], pa.py_buffer(data)]
    table = pa.table({"n": [1, 2], "s": pa.Array.from_buffers(pa.string(), 2, buffers)})
    with pa.ipc.new_file("t.arrow", table.schema) as writer:
        writer.write_table(table)
    for condition in ("true", "n = 2"):
        with pytest.raises(mrql.Error, match=r"t\.arrow"):
            rows(f"SELECT upper(s) FROM 't.arrow' WHERE {condition}")


def test_int96_preserves_year_9999(rows):
    table = pa.table({"t": [datetime(9999, 12, 31)]})
    pq.write_table(table, "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert rows("FROM 't.parquet'") == [(datetime(9999, 12, 31),)]


def test_nanoseconds_are_truncated_only_on_request(rows):
    pq.write_table(pa.table({"t": pa.array([1001], pa.timestamp("ns"))}), "t.parquet")
    with pytest.raises(mrql.Error, match="truncate_nanoseconds"):
        rows("FROM 't.parquet'")
    expected = [(datetime(1970, 1, 1, microsecond=1),)]
    assert rows("FROM read_parquet('t.parquet', truncate_nanoseconds = true)") == expected


@pytest.mark.parametrize("new_writer", [pa.ipc.new_file, pa.ipc.new_stream])
@pytest.mark.parametrize("compression", [None, "zstd"])
def test_arrow(new_writer, compression, rows):
    table = pa.table({"n": range(100), "s": pa.array(["a", None] * 50).dictionary_encode()})
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with new_writer("t.arrow", table.schema, options=options) as writer:
        writer.write_table(table, 7)
    query = "SET split_size = 500; SELECT s, n FROM 't.arrow'"
    assert rows(query) == [(None if n % 2 else "a", n) for n in range(100)]
    assert rows("SELECT count(*) FROM 't.arrow'") == [(100,)]


@pytest.mark.parametrize("name", ["t.parquet", "t.arrow", "t.arrows"])
def test_truncated_file_error_names_the_file(name, engine, rows):
    engine.sql(f"COPY (FROM range(1000)) TO '{name}'")
    Path(name).write_bytes(Path(name).read_bytes()[:-8])
    with pytest.raises(mrql.Error, match=f"cannot read {name}"):
        rows(f"FROM '{name}'")


@pytest.mark.parametrize(
    "series",
    [
        "range(5)", "range(5, 0, -2)", "generate_series(1, 9, 4)", "range(0)", "range(1, NULL)",
        "generate_series(9223372036854775805, 9223372036854775807)",
        "range(DATE '2024-01-31', DATE '2024-05-01', INTERVAL 1 MONTH)",
        "generate_series(TIMESTAMP '2024-01-02', TIMESTAMP '2024-01-01', -INTERVAL 7 HOUR)",
    ],
)  # fmt: skip
def test_series(series):
    with Oracle({}) as oracle:
        oracle.check(f"FROM {series}", ordered=True)


@pytest.mark.parametrize("row_count", [0, 10, 200_000])
def test_tables_in_memory(row_count, engine, rows):
    engine.register("t", pa.table({"n": pa.array(range(row_count), pa.int64())}))
    engine.sql("CREATE OR REPLACE TABLE kept AS FROM t; INSERT INTO kept VALUES (-1)")
    query = "SET split_size = 300000; SELECT list(n) FROM kept"
    assert rows(query) == [([*range(row_count), -1],)]
