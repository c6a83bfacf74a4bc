"""User-defined functions, mappers, reducers and aggregates: values, NULLs and errors."""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, NamedTuple, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import mrql
from tests.support.oracle import to_rows


class Point(NamedTuple):
    x: int
    label: str | None


@dataclass
class Route:
    stops: list[Point]
    day: date


class Entry(TypedDict):
    word: str
    count: int


@pytest.fixture(scope="module")
def engine():
    with mrql.Engine(workers=1) as engine:
        yield engine


def run_query(engine, function, query):
    engine.add_function(function)
    return to_rows(engine.sql(query).to_arrow())


def make_udf(body, parameter, result):
    def f(value):
        return body(value)

    f.__annotations__ = {"value": parameter, "return": result}
    return f


@pytest.mark.parametrize(
    ("annotation", "sql", "value"),
    [
        (bool, "true", True),
        (int, "(-9223372036854775808)::BIGINT", -(2**63)),
        (float, "'-inf'::DOUBLE", float("-inf")),
        (str, "'日本'", "日本"),
        (bytes, r"'\xFF'::BLOB", b"\xff"),
        (Decimal, "-1.25", Decimal("-1.25")),
        (Annotated[Decimal, "DECIMAL(30,20)"], "0.00000000000000000001", Decimal("1e-20")),
        (date, "DATE '0001-01-01'", date.min),
        (time, "TIME '00:00:00.000001'", time(microsecond=1)),
        (
            datetime,
            "TIMESTAMP '1969-12-31 23:59:59.5'",
            datetime(1969, 12, 31, 23, 59, 59, 500_000),
        ),
        (
            Annotated[datetime, "TIMESTAMPTZ"],
            "TIMESTAMPTZ '2024-01-01 02:00:00+02'",
            datetime(2024, 1, 1, tzinfo=UTC),
        ),
        (timedelta, "INTERVAL '-2 days -1 second'", timedelta(-2, -1)),
        (list[list[int | None] | None], "[[1, NULL], NULL, []]", [[1, None], None, []]),
        (tuple[float, ...], "[1, 2]", (1.0, 2.0)),
        (dict[str, list[int]], "MAP {'a': [1], 'b': []}", {"a": [1], "b": []}),
        (Point, "{x: 1, label: 'a'}", Point(1, "a")),
        (Entry, "{word: 'a', count: 2}", {"word": "a", "count": 2}),
        (
            Route,
            "{day: DATE '2024-02-29', stops: [{x: 1, label: NULL::VARCHAR}]}",
            Route([Point(1, None)], date(2024, 2, 29)),
        ),
    ],
)
def test_values_round_trip_through_python(engine, annotation, sql, value):
    received = []
    identity = make_udf(
        lambda argument: received.append(argument) or argument, annotation, annotation
    )
    query = f"SELECT f(v) = v FROM (VALUES (NULL), ({sql}), (NULL)) t(v)"
    assert run_query(engine, identity, query) == [(None,), (True,), (None,)]
    assert received == [value]
    assert type(received[0]) is type(value)


def test_null_is_passed_only_to_nullable_parameters(engine):
    def pad_text(
        text: str, fill: str | None, repeat_count: int = 2, *extra_counts: int
    ) -> str | None:
        return None if text == "" else text + (fill or "?") * (repeat_count + sum(extra_counts))

    query = """SELECT pad_text('a', NULL), pad_text(NULL, 'x'), pad_text('', 'x'),
                      pad_text('a', 'x', 1, 1, 1)"""
    assert run_query(engine, pad_text, query) == [("a??", None, None, "axxx")]


def test_arguments_are_not_rounded(engine):
    query = "SELECT f(0.000000000000000000000000000001), f({a: [1]}), f(18446744073709551615)"
    assert run_query(engine, make_udf(repr, Any, str), query) == [
        ("Decimal('1E-30')", "{'a': [1]}", "18446744073709551615")
    ]
    decimal_query = "SELECT f(0.000000000000000000000000000001)"
    assert run_query(engine, make_udf(str, Decimal, str), decimal_query) == [("1E-30",)]
    with pytest.raises(mrql.Error, match=r"no f\(DOUBLE\)"):
        run_query(engine, make_udf(str, int, str), "SELECT f(1.5e0)")


def test_function_as_group_key_filter_and_conditional_branch(engine):
    divide_twelve = make_udf(lambda n: 12 // n, int, int)
    query = """SELECT f(i), count(*) FROM range(20000) t(i) WHERE i > 0 AND f(i) < 3
               GROUP BY f(i) ORDER BY 1"""
    assert run_query(engine, divide_twelve, query) == [(0, 19987), (1, 6), (2, 2)]
    assert run_query(engine, divide_twelve, "SELECT if(i > 0, f(i), -1) FROM range(2) t(i)") == [
        (-1,),
        (12,),
    ]


def test_a_function_without_arguments_is_called_for_each_row(engine):
    numbers = itertools.count()

    def next_number() -> int:
        return next(numbers)

    assert run_query(engine, next_number, "SELECT count(DISTINCT next_number()) FROM range(5)") == [
        (5,)
    ]


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (int, 1.5, "1.5, of type float, but the declared type is BIGINT"),
        (int, 2.0, "of type float"),
        (int, 2**63, "9223372036854775808, which a BIGINT cannot hold"),
        (float, 2**53 + 1, "cannot hold"),
        (float, "1", "of type str"),
        (bool, 1, "of type int"),
        (str, b"a", "of type bytes"),
        (str, "\ud800", "cannot hold"),
        (str, None, "None, but its annotation is not optional"),
        (Decimal, Decimal(1) / 3, "cannot hold"),
        (Decimal, Decimal("NaN"), "cannot hold"),
        (Decimal, 0.5, "of type float"),
        (date, datetime(2024, 1, 1, 12), "of type datetime"),
        (datetime, datetime(2024, 1, 1, tzinfo=UTC), "time zone"),
        (Annotated[datetime, "TIMESTAMPTZ"], datetime(2024, 1, 1), "no time zone"),
        (timedelta, timedelta.max, "cannot hold"),
        (list[str], "abc", "of type str"),
        (list[int], [1, "2"], "'2', of type str"),
        (dict[str | None, int], {None: 1}, "key of a map"),
        (Point, (1, "a", 3), "does not have the 2 fields x, label"),
        (Entry, {"word": "a", "count": 1, "extra": 2}, "keys are not word, count"),
    ],
)
def test_invalid_results_are_rejected(engine, annotation, value, message):
    with pytest.raises(mrql.Error, match=f'the function "f" returned .*{message}'):
        run_query(
            engine, make_udf(lambda _: value, int, annotation), "SELECT f(i) FROM range(3) t(i)"
        )


def test_numpy_results_are_accepted(engine):
    udf = make_udf(lambda n: (np.int32(n), np.float32(0.5), np.True_), int, tuple[int, float, bool])
    assert run_query(engine, udf, "SELECT f(3)") == [({"col0": 3, "col1": 0.5, "col2": True},)]


@pytest.mark.parametrize("error", [ValueError("no such page"), StopIteration(), SystemExit(3)])
def test_error_traceback_has_only_user_frames(engine, tmp_path, error):
    (path := tmp_path / "pages.csv").write_text("n\n1\n2\n")

    def fetch_page(n: int) -> int:
        raise error

    with pytest.raises(mrql.Error) as caught:
        run_query(engine, fetch_page, f"""SELECT "fetch_page"(n) FROM '{path}'""")
    message = caught.value.message
    assert str(path) in message.splitlines()[0]
    assert "raise error" in message
    assert type(error).__name__ in message.splitlines()[-1]
    assert message.count('  File "') == 1


def test_missing_and_unsupported_annotations_are_rejected(engine):
    def untyped_parameter(text) -> str: ...
    def untyped_result(text: str): ...
    def untyped_items(text: str) -> list: ...
    def undefined_type(text: Missing) -> str: ...  # noqa: F821
    def untyped_array(text: pa.Array) -> pa.Array: ...

    for function, message in [
        (untyped_parameter, 'parameter "text" has no type annotation'),
        (untyped_result, "result has no type annotation"),
        (untyped_items, "list has no SQL type"),
        (undefined_type, "'Missing' is not defined"),
        (mrql.function(batch=True)(untyped_array), "returns="),
        (mrql.mapper(make_udf(str, str, str)), "Iterator"),
        (mrql.aggregate(Point), "add and finish"),
        ("text", "not a function"),
    ]:
        with pytest.raises(mrql.Error, match=message):
            engine.add_function(function)


def test_batch_functions(engine):
    @mrql.function(batch=True, returns="DOUBLE")
    def compute_score(text: pa.Array, weight: Annotated[pa.Array, "BIGINT"]) -> pa.Array:
        assert (text.type, weight.type) == (pa.string(), pa.int64())
        return pc.multiply(pc.utf8_length(text), weight)

    query = "SELECT compute_score(v, 2) FROM (VALUES ('abc'), (NULL)) t(v)"
    assert run_query(engine, compute_score, query) == [(6.0,), (None,)]
    for result, message in [
        (pa.array([1]), "1 values for 2 rows"),
        (np.array([1.5, 2]), "array of DOUBLE"),
        (pa.array([1, 2**40]), "cannot be converted"),
        (7, "not an Arrow array"),
    ]:
        invalid_udf = mrql.function(lambda _, r=result: r, name="f", batch=True, returns="INTEGER")
        with pytest.raises(mrql.Error, match=message):
            run_query(engine, invalid_udf, "SELECT f(i) FROM range(2) t(i)")


@mrql.mapper
def generate_points(count: int) -> Iterator[Point]:
    for x in range(count):
        yield Point(x, None if x else "first")


def test_mappers(engine):
    counts = "(VALUES (2), (NULL), (0), (1)) t(n)"
    assert run_query(engine, generate_points, f"FROM {counts} |> MAP generate_points(n)") == [
        *generate_points(2),
        *generate_points(1),
    ]
    assert run_query(engine, generate_points, f"SELECT n, x FROM {counts}, generate_points(n)") == [
        (2, 0),
        (2, 1),
        (1, 0),
    ]
    outer_join = f"SELECT n, x FROM {counts} LEFT JOIN generate_points(n) ON true"
    assert run_query(engine, generate_points, outer_join) == [
        (2, 0),
        (2, 1),
        (None, None),
        (0, None),
        (1, 0),
    ]


def test_mapper_output_is_streamed(engine):
    query = """SELECT n, count(*), sum(x)
               FROM (VALUES (3), (8192), (20000), (1)) t(n), generate_points(n)
               GROUP BY n ORDER BY n"""
    assert run_query(engine, generate_points, query) == [
        (n, n, sum(range(n))) for n in (1, 3, 8192, 20000)
    ]
    infinite_mapper = mrql.mapper(make_udf(itertools.count, int, Iterator[int]))
    assert run_query(engine, infinite_mapper, "FROM f(5) LIMIT 2") == [(5,), (6,)]


@pytest.mark.parametrize("result", ["abc", None, Point(1, "a")])
def test_a_mapper_must_yield(engine, result):
    with pytest.raises(mrql.Error, match="should yield rows"):
        run_query(engine, mrql.mapper(make_udf(lambda _: result, int, Iterator[str])), "FROM f(1)")


def test_reducer_is_called_once_per_key_with_sorted_values(engine):
    @mrql.reducer
    def format_group(key: tuple[int | None, str], values: Iterator[Point]) -> Iterator[str]:
        yield f"{key} {[tuple(point) for point in values]} {list(values)}"

    query = """FROM (VALUES (1, 1, 'a'), (NULL, 2, NULL), (1, 3, 'b'), (NULL, 4, 'c'),
                            (2, NULL, 'd')) t(k, x, label)
               |> REDUCE format_group(x, label) BY k, 'z' AS z SORT BY x DESC |> ORDER BY k"""
    assert run_query(engine, format_group, query) == [
        (1, "z", "(1, 'z') [(3, 'b'), (1, 'a')] []"),
        (2, "z", "(2, 'z') [] []"),
        (None, "z", "(None, 'z') [(4, 'c'), (2, None)] []"),
    ]


@pytest.mark.parametrize("limit", [1, 10_000, None])
def test_reducer_values_span_batches_and_may_be_partially_consumed(engine, limit):
    @mrql.reducer
    def sum_values(key: int, values: Iterator[int]) -> Iterator[int]:
        yield sum(itertools.islice(values, limit))

    query = """FROM range(40000) t(i) |> REDUCE sum_values(i) BY (i > 5)::INT + (i >= 8192)::INT
               + (i > 35000)::INT AS k SORT BY i |> ORDER BY k"""
    spans = itertools.pairwise([0, 6, 8192, 35001, 40000])
    assert run_query(engine, sum_values, query) == [
        (k, sum(range(*s)[:limit])) for k, s in enumerate(spans)
    ]


def test_reducer_cannot_suppress_an_input_error(engine):
    @mrql.reducer
    def count_days(key: int, days: Iterator[date]) -> Iterator[int]:
        try:
            yield len(list(days))
        except Exception:
            yield 0

    query = """FROM range(9000) t(i) |> EXTEND DATE '9977-01-01' + i::INT AS day
               |> REDUCE count_days(day) BY i // 10000 SORT BY day"""
    with pytest.raises(mrql.Error, match="outside the years"):
        run_query(engine, count_days, query)


class ListAggregate:
    def __init__(self):
        self.parts = []

    def add(self, value: int) -> None:
        self.parts.append(Point(value, None))

    def finish(self) -> list[int]:
        return [part.x for part in self.parts]


class MergingListAggregate(ListAggregate):
    def merge(self, other: MergingListAggregate) -> None:
        self.parts += other.parts


@pytest.mark.parametrize("cls", [ListAggregate, MergingListAggregate])
def test_user_aggregates_match_built_in_aggregates(cls):
    values = [None if n % 7 == 0 else n % 11 for n in range(60)]
    with mrql.Engine(workers=1, split_size=400, batch_rows=8) as engine:
        engine.register(
            "t", pa.table({"i": range(60), "g": [n % 7 for n in range(60)], "v": values})
        )
        engine.add_function(mrql.aggregate(type("f", (cls,), {})))
        for template in [
            "SELECT g, @(v) #) FROM t GROUP BY g ORDER BY g",
            "SELECT @(DISTINCT v ORDER BY v DESC) # AND i > 30), @(v) # AND false) FROM t",
            "SELECT @(v) #) OVER (ORDER BY i ROWS 20 PRECEDING) FROM t ORDER BY i",
        ]:
            udf_query = template.replace("@", "f").replace("#", "FILTER (true")
            built_in_query = template.replace("@", "list").replace("#", "FILTER (v IS NOT NULL")
            assert to_rows(engine.sql(udf_query).to_arrow()) == to_rows(
                engine.sql(built_in_query).to_arrow()
            )


def test_counter_is_a_map_of_counts(engine):
    count_letters = make_udf(Counter, str, Counter[str])
    assert run_query(engine, count_letters, "SELECT f('aba')") == [([("a", 2), ("b", 1)],)]
