"""Compare window functions with DuckDB: in one block, across small blocks, and with spilling."""

import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

import mrql
from mrql.planner import types
from mrql.planner.expressions import Column, Literal
from mrql.planner.plan import Frame, FrameBound, SortKey, Values, Window, WindowCall
from mrql.planner.settings import MB, Settings
from mrql.runtime.aggregates import resolve_aggregate, resolve_window
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.columnar.context import Context
from mrql.runtime.operators.window import run_window
from tests.support.edge_table import EDGE_COLUMNS, create_edge_table, get_edge_columns
from tests.support.oracle import Oracle, assert_same_rows

RANKS = "rank(), dense_rank(), percent_rank(), cume_dist()"
BY_POSITION = [
    "row_number()", "ntile(4)", "ntile(100)", "ntile(k + 1)", "lag(x)", "lead(x, 20)",
    "lag(c_text, -2, 'none')", "lead(x, k - 3, y)", "lag(x, NULL, 1)", "lag(x IGNORE NULLS)",
    "lead(x, 3, -1 IGNORE NULLS)", "lag(x, 0, 5 IGNORE NULLS)", "lag(c_list, 4611686018427387904)",
]  # fmt: skip
# UNORDERED results do not depend on the order of ties; ORDERED results do.
UNORDERED = [
    "count(*)", "count(x)", "sum(c_int)", "sum(x) FILTER (y > 2)", "max(c_double)", "min(c_text)",
    "count(DISTINCT k)", "list(x ORDER BY id)",
]  # fmt: skip
ORDERED = [
    "first_value(x)", "last_value(c_text)", "nth_value(id, 3)", "nth_value(id, k)", "list(id)",
    "first_value(x IGNORE NULLS)", "last_value(x IGNORE NULLS)", "nth_value(x, 2 IGNORE NULLS)",
    "arg_max(id, y)", "any_value(x)",
]  # fmt: skip
OTHER_AGGREGATES = [
    "avg(c_decimal)", "sum(c_wide)", "avg(c_time)", "bit_xor(c_huge)", "bool_or(c_bool)",
    "stddev(x)", "covar_pop(x, y)", "product(y / 4)", "median(x)", "histogram(c_text)",
    "string_agg(c_text, '-')", "max(x, 2)", "sum(DISTINCT k)", "max(c_struct)", "sum(c_double)",
]  # fmt: skip
ROW_FRAMES = [
    "UNBOUNDED PRECEDING",
    "BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
    "BETWEEN 1 PRECEDING AND 1 FOLLOWING",
    "BETWEEN 25 PRECEDING AND 2 PRECEDING",
    "BETWEEN 3 FOLLOWING AND 1 FOLLOWING",
    "BETWEEN (id * 7 % 23) PRECEDING AND (id % 5) FOLLOWING",
    "BETWEEN 9 PRECEDING AND 9 FOLLOWING EXCLUDE CURRENT ROW",
]
PEER_WINDOWS = [
    "",
    "PARTITION BY g",
    "ORDER BY k",
    "PARTITION BY g ORDER BY k DESC NULLS FIRST RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
    "PARTITION BY g ORDER BY k RANGE BETWEEN 2 PRECEDING AND 1 FOLLOWING",
    "ORDER BY k DESC RANGE BETWEEN 1 FOLLOWING AND 3 FOLLOWING",
    "ORDER BY k NULLS FIRST RANGE BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING",
    "ORDER BY id RANGE BETWEEN (id % 9) PRECEDING AND 0 FOLLOWING",
    "PARTITION BY g ORDER BY c_double RANGE BETWEEN 1.5 PRECEDING AND 6 FOLLOWING",
    "ORDER BY c_wide RANGE 3.5 PRECEDING",
    "ORDER BY c_date RANGE INTERVAL 1 DAY PRECEDING",
    "PARTITION BY g ORDER BY k GROUPS BETWEEN 2 PRECEDING AND 1 FOLLOWING EXCLUDE GROUP",
    "ORDER BY c_text, c_bool GROUPS BETWEEN 1 FOLLOWING AND 2 FOLLOWING",
    "PARTITION BY c_bool, g ORDER BY k RANGE UNBOUNDED PRECEDING EXCLUDE TIES",
]


@pytest.fixture(scope="module")
def check():
    small_batches = {"workers": 1, "batch_rows": 12}
    with (
        Oracle() as oracle,
        mrql.Engine(**small_batches) as multi_block,
        mrql.Engine(**small_batches) as spilling,
    ):
        create_edge_table(oracle, 64, lambda row: 1 if row % 4 else row % 12 + row // 56)
        for engine in (multi_block, spilling):
            engine.register("stored", oracle.duckdb.table("edges").to_arrow_table())
            engine.sql(
                "CREATE VIEW edges AS SELECT * REPLACE (c_huge::HUGEINT AS c_huge) FROM stored"
            )
        spilling.sql("SET task_memory = '8kB'")

        def check_calls(calls, over):
            select_list = ", ".join(f"{call} OVER w" for call in calls)
            query = f"SELECT {select_list} FROM edges WINDOW w AS ({over}) ORDER BY id"
            expected = oracle.duckdb.sql(query).to_arrow_table()
            for engine in (oracle.engine, multi_block, spilling):
                for call, actual_column, expected_column in zip(
                    calls, engine.sql(query).to_arrow(), expected, strict=True
                ):
                    actual_column, expected_column = (
                        [*enumerate(column.to_pylist())]
                        for column in (actual_column, expected_column)
                    )
                    assert_same_rows(
                        actual_column,
                        expected_column,
                        ordered=True,
                        context=f"{call} OVER ({over})",
                    )

        yield check_calls


@pytest.mark.parametrize("partition", ["", "PARTITION BY g"])
def test_ranking_and_offset_functions(check, partition):
    check(RANKS.split(", "), f"{partition} ORDER BY k DESC")
    check(RANKS.split(", "), partition)
    check(BY_POSITION, f"{partition} ORDER BY k, id")


@pytest.mark.parametrize("frame", ROW_FRAMES)
def test_frames_of_rows(check, frame):
    check(UNORDERED + ORDERED, f"PARTITION BY g ORDER BY id ROWS {frame}")


@pytest.mark.parametrize("over", PEER_WINDOWS)
def test_frames_of_peers(check, over):
    check(UNORDERED, over)


def test_other_aggregates(check):
    check(OTHER_AGGREGATES, "PARTITION BY g ORDER BY id ROWS BETWEEN 20 PRECEDING AND 1 FOLLOWING")


@pytest.mark.parametrize(
    "over", ["PARTITION BY i % 3 ORDER BY i", "ORDER BY i ROWS 900 PRECEDING EXCLUDE CURRENT ROW"]
)
def test_long_frames(over):
    with Oracle(batch_rows=700) as oracle:
        oracle.check(
            f"""SELECT median(v) OVER w, quantile_disc(v, [0.25, 1]) FILTER (i % 5 > 1) OVER w,
                       count(DISTINCT v) OVER w, max(v::VARCHAR) OVER w, arg_max(v, -i) OVER w
                FROM (SELECT i, nullif(i * 7919 % 1009, 0) AS v FROM range(2000) t(i))
                WINDOW w AS ({over}) ORDER BY i""",
            ordered=True,
            ignored_names=" OVER ",  # DuckDB replaces `w` with its definition.
        )


def test_every_type(check):
    calls = [f"{name}({column})" for column in EDGE_COLUMNS for name in ("lead", "min")]
    check(calls, "ORDER BY id ROWS 14 PRECEDING")
    for key in get_edge_columns("double text interval list"):
        check(["rank()", "count(*)"], f"PARTITION BY {key} ORDER BY c_struct")


def test_invalid_argument_and_empty_input():
    with Oracle() as oracle:
        oracle.check_fails("SELECT ntile(0) OVER () FROM range(2)", "greater than zero")
        oracle.check("SELECT sum(i) OVER (ORDER BY i), lag(i) OVER () FROM range(0) t(i)")


def test_a_partition_larger_than_memory(tmp_path):
    """Peak numpy and Arrow memory stays below `task_memory`, and the results are correct."""
    row_count, batch_rows, task_memory = 600_000, 5000, 3 * MB
    n = Column("n", types.BIGINT)
    frame_start = FrameBound("preceding", Literal(150_000, types.BIGINT))
    calls = [
        WindowCall(resolve_aggregate("sum", [n])),
        WindowCall(resolve_aggregate("max", [n]), Frame(end=FrameBound("following"))),
        WindowCall(resolve_aggregate("min", [n]), Frame("rows", frame_start)),
        WindowCall(resolve_window("cume_dist", [])),
    ]
    outputs = {Column("result", call.function.type): call for call in calls}
    plan = Window(Values((n,), ()), (), (SortKey(n),), outputs)
    context = Context(
        Settings(task_memory=task_memory, batch_rows=batch_rows), spill_directory=str(tmp_path)
    )

    def measure_peak_memory(row_count):
        starts = range(row_count - batch_rows, -1, -batch_rows)
        rows = (
            Batch({n: arrays.from_values(np.arange(s, s + batch_rows))}, batch_rows) for s in starts
        )
        output_count = peak = 0
        for batch in run_window(plan, rows, context):
            i = np.arange(output_count, output_count := output_count + batch.length)
            expected = (
                i * (i + 1) // 2,
                row_count - 1,
                np.maximum(i - 150_000, 0),
                (i + 1) / row_count,
            )
            for column, values in zip(outputs, expected, strict=True):
                assert (arrays.get_values(batch[column]) == values).all()
            peak = max(peak, pa.total_allocated_bytes() + tracemalloc.get_traced_memory()[0])
        assert output_count == row_count
        return peak

    measure_peak_memory(20 * batch_rows)  # Loads the kernels.
    baseline = pa.total_allocated_bytes()
    tracemalloc.start()
    try:
        assert measure_peak_memory(row_count) - baseline < task_memory
    finally:
        tracemalloc.stop()
    assert context.counters["bytes_spilled"] > 8 * row_count


@pytest.mark.parametrize(
    "source", ["range(5000)", "(FROM range(5000) WHERE range % 7 > 0 ORDER BY -range)"]
)
def test_global_aggregates_are_planned_without_a_window_operator(source):
    calls = "range / sum(range) OVER (), count(*) FILTER (range > 9) OVER (), max(range) OVER ()"
    query = f"SELECT range, {calls} FROM {source}"
    with Oracle(batch_rows=100, split_size=4000) as oracle:
        oracle.check(query, ordered=True)
    with mrql.Engine(workers=1, batch_rows=100) as engine:
        assert "Window" not in engine.sql(f"EXPLAIN {query}").text
