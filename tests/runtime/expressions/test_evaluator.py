"""Predicates, conditionals and constants compared with DuckDB, including where pyarrow differs."""

import datetime
import itertools
import time

import numpy as np
import pyarrow as pa
import pytest

import mrql
from mrql.planner import coercion, types
from mrql.planner.expressions import And, Call, Column, Compare, InList, Literal
from mrql.planner.settings import Settings
from mrql.planner.types import INTEGER, VARCHAR
from mrql.runtime.columnar import arrays, literals
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.columnar.context import Context
from mrql.runtime.expressions.evaluator import evaluate, filter_batch
from mrql.runtime.expressions.registry import make_call
from tests.support.oracle import Oracle
from tests.support.signature_values import EnginePair, get_edge_texts

ORDERED_TYPES = [
    *(types.BOOLEAN, INTEGER, types.UBIGINT, types.HUGEINT, types.FLOAT, types.DOUBLE),
    *(types.make_decimal_type(30, 4), VARCHAR, types.BLOB, types.TIMESTAMP, types.INTERVAL),
    types.make_list_type(types.DOUBLE),
    types.make_struct_type([("a", INTEGER), ("b", VARCHAR)]),
]
OPERATORS = ["=", "<>", "<", "<=", ">", ">=", "is distinct", "is not distinct"]


@pytest.fixture(scope="module")
def pair():
    return EnginePair()


@pytest.fixture(scope="module")
def oracle():
    booleans = [True, False, None]
    rows = list(itertools.product(booleans, booleans, [0, 1, -7, None, 40], ["12", "x", "", None]))
    table = pa.table(dict(zip("pqns", zip(*rows, strict=True), strict=True)))
    with Oracle({"t": table}) as instance:
        yield instance


@pytest.mark.parametrize("data_type", ORDERED_TYPES, ids=str)
def test_comparisons(pair, data_type):
    texts = get_edge_texts(data_type)
    rows = list(itertools.product(texts, texts))
    batch = pair.make_batch([data_type, data_type], rows)
    left, right = batch.columns
    for operator in OPERATORS:
        sql = f"c0 {operator} {'from' if 'distinct' in operator else ''} c1"
        expected = pair.evaluate_in_duckdb(sql, [data_type, data_type], rows)[1]
        assert pair.evaluate_in_mrql(Compare(operator, left, right), batch) == expected, sql
        for index, text in enumerate(texts):
            constant, start = pair.make_literal(text, data_type), index * len(texts)
            same_left = batch.slice(start, start + len(texts))
            actual = pair.evaluate_in_mrql(Compare(operator, constant, right), same_left)
            assert actual == expected[start : start + len(texts)], (sql, text)
            actual = pair.evaluate_in_mrql(Compare(operator, left, constant), batch)[:: len(texts)]
            assert actual == expected[index :: len(texts)], (sql, text)


@pytest.mark.parametrize("data_type", ORDERED_TYPES, ids=str)
@pytest.mark.parametrize("copies", [1, 20])
def test_in_lists_short_and_long(pair, data_type, copies):
    texts = get_edge_texts(data_type)
    rows = [(text,) for text in texts]
    batch = pair.make_batch([data_type], rows)
    for candidates in (texts[:1], texts[:-1:2], texts[1:-1:2], texts[-2:], texts[-1:]):
        candidates_sql = ", ".join(
            "NULL" if text is None else f"$${text}$$::{data_type}" for text in candidates
        )
        values = tuple(pair.make_literal(text, data_type).value for text in candidates) * copies
        expected = pair.evaluate_in_duckdb(f"c0 IN ({candidates_sql})", [data_type], rows)[1]
        assert pair.evaluate_in_mrql(InList(batch.columns[0], values), batch) == expected, (
            candidates
        )


@pytest.mark.parametrize(
    "predicate",
    [
        "p AND q",
        "p OR q",
        "NOT (p AND q) OR n IS NULL",
        "(p OR NULL) AND NOT (q AND NULL)",
        "n <> 0 AND 40 // n > 1",
        "CASE WHEN n = 0 THEN p WHEN 40 % n = 0 THEN q END",
        "n = 40 AND p AND (s LIKE '1%' OR q)",
        "s IN ('x', '', 'y') OR n NOT IN (1, NULL)",
        "coalesce(p, q, n > 0)",
        "n BETWEEN -7 AND 0.5",
    ],
)
def test_three_valued_logic(oracle, predicate):
    query = f"SELECT *, {predicate} AS result FROM t"
    oracle.check(query, like=add_division_guard(query))
    oracle.check(f"FROM t WHERE {predicate}", like=add_division_guard(f"FROM t WHERE {predicate}"))


def add_division_guard(query):
    return query.replace(
        "n <> 0 AND 40 // n > 1", "CASE WHEN n = 0 THEN false ELSE 40 // n > 1 END"
    )


@pytest.mark.parametrize(
    "expression",
    [
        "CASE WHEN n <> 0 THEN 100 // n END",
        "CASE WHEN n > 99 THEN error('unreached') ELSE n END",
        "CASE WHEN s = '12' THEN s::INTEGER WHEN p THEN n ELSE -1 END",
        "CASE WHEN p THEN 'yes' WHEN q THEN 'maybe' ELSE 'no' END",
        "CASE WHEN p THEN s || '!' WHEN q THEN NULL ELSE s END",
        "CASE WHEN p THEN [n, 1] WHEN q THEN [] END",
        "CASE WHEN p THEN {a: s} ELSE {a: 'none'} END",
        "CASE WHEN p THEN n::HUGEINT ELSE 7 END",
        "CASE WHEN p THEN NULL END",
        "coalesce(CASE WHEN n = 0 THEN 0 END, 100 // n, -1)",
        "coalesce(NULL, s, n::VARCHAR, 'none')",
        "try(100 // n) + try(s::INTEGER)",
        "try(coalesce(100 // n, 5))",
        "try(2147483647 + s::INTEGER // n::INTEGER - 1)",
        "try(year(strptime(s, '%d')) // 0)",
        "try(list_transform([n, 1], lambda x: 7 // x))",
        "greatest(n, NULL, 0.5)",
        "date_part(CASE WHEN p THEN 'year' WHEN q THEN 'dow' END, DATE '2020-01-01' + n::INTEGER)",
        "round(n / 3, n::INTEGER % 5)",
    ],
)
def test_each_branch_is_evaluated_only_on_its_rows(oracle, expression):
    oracle.check(f"SELECT *, {expression} FROM t")


@pytest.mark.parametrize(
    "expression",
    [
        *("1000000::BIGINT / 3.0", "100000::INTEGER * 100000::BIGINT", "7 / 2", "pow(10, 19)"),
        *("23.99::DECIMAL(15,2) < 24", "1 - 0.05::DECIMAL(15,2)", "1 / 0", "-7 % 2", "round(2.5)"),
        *("round(2.5::DOUBLE)", "round(2.675::DOUBLE, 2)", "2.7::INTEGER", "2.5::DOUBLE::INTEGER"),
        *("2.5::INTEGER", "9007199254740993 + 0::DOUBLE", "' 42 '::INTEGER", "'+42'::INTEGER"),
        *("'yes'::BOOLEAN", "'2024-1-5'::DATE", "'10:00:00'::TIME", "TRY_CAST('x' AS INTEGER)"),
        *("1.0::DOUBLE::VARCHAR", "0.00000001::VARCHAR", "0.00000001::DECIMAL(38,8)::VARCHAR"),
        "9999.99::DECIMAL(15,2) * (1 - 0.05::DECIMAL(15,2)) * (1 + 0.08::DECIMAL(15,2))",
        *("1.5::DECIMAL(38,2) * 2", "2.00 / 3.00", "0.35::DOUBLE = 0.35e0", "1.259::DECIMAL(5,2)"),
        *("round(9.99, 1)", "12345::BIGINT::DECIMAL(10,2)", "NULL AND false", "2 IN (1, NULL)"),
        *("NULL IN (1, NULL)", "CASE WHEN NULL THEN 1 ELSE 2 END", "-0.0::DOUBLE IN (0, 1, 2)"),
        *("'nan'::DOUBLE = 'nan'::DOUBLE", "'nan'::DOUBLE > 1", "DATE '2024-01-31' + 1"),
        *("DATE '2024-01-31' + INTERVAL 1 MONTH", "date_trunc('week', DATE '2024-01-07')"),
        *("dayofweek(DATE '2024-01-07')", "strftime(TIMESTAMP '2024-01-01 00:00:01.5', '%S %f')"),
    ],
)
def test_sql_semantics_that_differ_from_pyarrow(oracle, expression):
    oracle.check(f"SELECT x, x::VARCHAR, typeof(x) FROM (SELECT {expression} AS x)")


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("2147483647 + n::INTEGER", r"2147483647 \+ 1 overflows INTEGER"),
        ("abs((-9223372036854775808)::BIGINT + n * n)", r"abs\(-9223372036854775808\) overflows"),
        ("999999999999999999::DECIMAL(18,0) * n::DECIMAL(2,0)", r"overflows DECIMAL\(18,0\)"),
        ("1 // n", "division by zero"),
        ("1 % n", "division by zero"),
        ("(1e20 * n)::INTEGER", r"cannot convert 1e\+20 to INTEGER"),
        ("(0 / n)::INTEGER", "cannot convert -?nan to INTEGER"),
        ("strptime(s, '%d')", "'x' does not match the format '%d'"),
        ("strftime(DATE '2020-01-01', '%Q')", "'%Q' is not a specifier"),
        ("date_part('yaer', DATE '2020-01-01')", "'yaer' is not a part of a date"),
        ("make_date(2023, 2, 29 + n)", r"make_date\(2023, 2, 29\) is out of range for DATE"),
        ("time_bucket(INTERVAL 0 DAY, DATE '2020-01-01')", "more than zero"),
        ("timezone('../../etc/passwd', now())", "unknown time zone"),
        ("sqrt(s)", r"there is no sqrt\(VARCHAR\)"),
        ("error('stop: ' || s)", "stop: 12"),
    ],
)
def test_error_span_is_within_the_expression(oracle, expression, message):
    error = oracle.check_fails(f"SELECT p, {expression} AS x FROM t", message)
    assert error.span.text in expression


@pytest.mark.parametrize(
    "expression",
    [
        "TIMESTAMPTZ '2024-03-09 12:00:00' + INTERVAL 1 DAY",
        "TIMESTAMPTZ '2024-03-09 12:00:00' + INTERVAL 24 HOUR",
        "TIMESTAMPTZ '2040-07-01 12:00:00+00'",
        "TIMESTAMP '2024-07-01 12:00:00'::TIMESTAMPTZ",
        "TIMESTAMPTZ '2024-07-01 02:00:00+00'::DATE",
        "TIMESTAMP '2024-07-01 12:00:00' AT TIME ZONE 'Asia/Kolkata'",
        "TIMESTAMP '2024-07-01 12:00:00' AT TIME ZONE 'UTC+2'",
    ],
)
def test_the_time_zone_setting(expression):
    with Oracle() as oracle:
        oracle.execute("SET TimeZone = 'America/New_York'")
        oracle.check(f"SELECT ({expression})::VARCHAR")


@pytest.mark.parametrize(
    ("format", "texts"),
    [
        (
            "%y%m%d %I:%M %p",
            ["690101 12:00 am", "681231 12:59 PM", "200101 13:00 pm", "2001 1:1 pm"],
        ),
        ("%A, %-d %B %Y", ["Monday, 1 May 2023", "mon, 1 May 2023", " friday,  5 MAY 2023 "]),
        ("%Y %j", ["2024 366", "2024 60", "2024 0"]),
        ("%G-W%V-%u", ["2020-W53-7", "2021-W01-1", "2021-W54-1"]),
        ("%Y %U %w", ["2023 1 0", "2024 10 3", "2024 0 6"]),
        ("%Y %W %a", ["2023 1 Sun", "2024 10 Wed"]),
        (
            "%c.%f",
            ["2020-01-02 03:04:05.5", "2020-01-02 03:04:05.1234567", "2020-01-02 24:00:00.0"],
        ),
        ("%X.%g%%", ["01:02:03.04%", "01:02:60.0%"]),
        ("%x %H %Z", ["2020-07-01 12 Europe/Paris", "2020-07-01 12 UTC"]),
        ("%x%z", ["2020-07-01+05:30", "2020-07-01-0800", "2020-07-01+5", "infinity"]),
    ],
)
def test_strptime_formats(oracle, format, texts):
    rows = ", ".join(f"('{text}')" for text in texts)
    oracle.check(f"SELECT s, try_strptime(s, '{format}')::VARCHAR FROM (VALUES {rows}) v(s)")


def test_current_time_is_read_once_per_query(oracle):
    before = time.time()
    query = """
        SELECT DISTINCT now(), current_date(), localtimestamp(), localtime(), ago(INTERVAL 1 HOUR)
        FROM range(300000)
    """
    (row,) = oracle.engine.sql(query).to_arrow().to_pylist()
    now, *others = row.values()
    assert before <= now.timestamp() <= time.time()
    hour_ago = now - datetime.timedelta(hours=1)
    assert others == [now.date(), now.replace(tzinfo=None), now.time(), hour_ago]


def test_random_is_generated_per_row_from_the_seed():
    def generate_values(seed):
        return evaluate(make_call("random"), Batch({}, 100), Context(Settings(), seed)).to_pylist()

    assert generate_values((1, 2)) == generate_values((1, 2)) != generate_values((1, 3))
    assert len(set(generate_values((1, 2)))) == 100
    assert all(0 <= number < 1 for number in generate_values((1, 2)))
    with mrql.Engine(workers=1) as engine:
        result = engine.sql("SELECT count(DISTINCT random()) AS n FROM range(50)")
        assert result.to_arrow()["n"].to_pylist() == [50]


def test_unreferenced_dictionary_entry_does_not_raise():
    column, context = Column("s", VARCHAR), Context(Settings())
    entries = literals.to_array(["1", "x", None, "22"], VARCHAR)
    codes = np.array([0, 3, 2, 99, 3, 0])
    batch = Batch({column: arrays.make_dictionary_array(codes, entries, codes < 4)}, 6)
    number = coercion.cast(column, INTEGER)
    assert evaluate(number, batch, context).to_pylist() == [1, 22, None, None, 22, 1]
    is_long = Compare(">", make_call("length", column), Literal(1, types.BIGINT))
    assert evaluate(is_long, batch, context).to_pylist() == [False, True, None, None, True, False]
    assert filter_batch(is_long, batch, context)[column].to_pylist() == ["22", "22"]
    padded = make_call("concat", column, Literal("!", VARCHAR))
    assert evaluate(padded, batch, context).to_pylist() == ["1!", "22!", "!", "!", "22!", "1!"]


def test_udf_receives_only_rows_that_passed_earlier_conjuncts():
    column, received = Column("n", INTEGER), []

    def record_arguments(columns, length, context):
        received.extend(columns[0].to_pylist())
        return arrays.from_values(np.ones(length, bool))

    batch = Batch({column: literals.to_array([1, 5, None, 7], INTEGER)}, 4)
    conjuncts = (
        Compare(">", column, Literal(1, INTEGER)),
        Call((column,), "spy", types.BOOLEAN, udf=record_arguments),
    )
    assert filter_batch(And(conjuncts), batch, Context(Settings())).length == 2
    assert received == [5, 7]


def test_dates_in_a_narrow_range_are_evaluated_per_distinct_day(oracle):
    select_list = (
        "year(d), d::VARCHAR, d + INTERVAL 1 MONTH, month(d) = 2, coalesce(day(d), 0), d + 1"
    )
    dates = "SELECT DATE '1969-12-20' + nullif(range % 60, 7)::INTEGER AS d FROM range(600)"
    oracle.check(f"SELECT {select_list} FROM ({dates})")
    timestamps = "SELECT TIMESTAMP '1999-12-25' + to_hours(range * 3) AS t FROM range(600)"
    oracle.check(f"SELECT year(t), month(t), day(t), week(t), t::VARCHAR FROM ({timestamps})")


def test_computed_part_name_is_constant_folded(oracle):
    oracle.check("SELECT date_part('y' || 'ear', DATE '2020-01-01')::VARCHAR")
