"""Compare every aggregate with DuckDB, in a single phase and through combiners."""

import math
from collections import Counter
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import mrql
from mrql.planner import types
from mrql.planner.expressions import Column
from mrql.planner.settings import Settings
from mrql.runtime import aggregates
from mrql.runtime.aggregates.registry import get_descriptions
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.columnar.context import Context
from tests.support.edge_table import EDGE_COLUMNS, create_edge_table, get_edge_columns
from tests.support.oracle import Oracle, assert_same_rows, to_rows

INTEGERS = get_edge_columns("tiny int big ubig huge")
NUMBERS = [*INTEGERS, *get_edge_columns("float double decimal wide")]
QUANTILE_COLUMNS = ["x", *get_edge_columns("int big float decimal wide")]
TEMPORAL_COLUMNS = get_edge_columns("date time timestamp timestamptz")
VARIANCE_COLUMNS = ["x", *get_edge_columns("tiny decimal double")]
SAMPLE_COLUMNS = get_edge_columns("int double wide text list")

# Calls, and the columns to substitute for `@`. No result depends on row order.
CALLS = {
    "count(*), count(@), count(DISTINCT @), count(@) FILTER (k > 5)": EDGE_COLUMNS,
    "sum(@), avg(@), sum(DISTINCT @), avg(DISTINCT @), sum(@) FILTER (c_bool)": NUMBERS,
    "sum(@), count_if(@), bool_and(@), bool_or(@)": ["c_bool"],
    "avg(@)": get_edge_columns("time timestamp timestamptz"),
    # DuckDB adds the remainder of its division to the microseconds.
    "day(avg(@)), round(epoch(avg(@)), 2)": ["c_interval"],
    "fsum(@), favg(@), weighted_avg(@, y + 1), geomean(@ + 38), product(@ / 16)": ["x"],
    "bit_and(@), bit_or(@), bit_xor(@), bit_xor(DISTINCT @)": INTEGERS,
    "min(@), max(@), min(@) FILTER (k < 3)": EDGE_COLUMNS,
    "min(@, 2), max(@, 3)": SAMPLE_COLUMNS,
    "arg_min(@, id), arg_max(@, id), arg_min_null(@, id), arg_max_null(@, id)": EDGE_COLUMNS,
    "arg_min(id, @ ORDER BY id), arg_max(id, @ ORDER BY id DESC)": SAMPLE_COLUMNS,
    "arg_min(@, id, 2), arg_max(@, id, 40)": SAMPLE_COLUMNS,
    "first(@ ORDER BY id), last(@ ORDER BY id), any_value(@ ORDER BY id DESC)": EDGE_COLUMNS,
    "first(id ORDER BY @ DESC NULLS FIRST, id), last(id ORDER BY @, id)": EDGE_COLUMNS,
    "list(@ ORDER BY id), list(@ ORDER BY @ DESC), list(DISTINCT @ ORDER BY @ NULLS FIRST)": (
        EDGE_COLUMNS
    ),
    "list(@ ORDER BY k, id DESC) FILTER (y > 6)": SAMPLE_COLUMNS,
    "string_agg(@ ORDER BY id), string_agg(@, ' | ' ORDER BY id DESC)": get_edge_columns(
        "text int date"
    ),
    "string_agg(DISTINCT @, '' ORDER BY @), string_agg(@, NULL)": ["c_text"],
    "json_group_array(@), json_group_object(id, @)": get_edge_columns("int text list"),
    "histogram(@), entropy(@)": get_edge_columns("bool int decimal wide text date list"),
    "median(@), quantile_disc(@, 0.3), quantile_disc(@, [0, 0.5, 1]), quantile_disc(@, -0.25)": [
        *("x", *get_edge_columns("bool int decimal wide text date time list struct")),
    ],
    "quantile_disc(@, [0, 0.25, 0.75, 1])": get_edge_columns("double ubig huge interval"),
    "quantile_cont(@, 0.25), quantile_cont(@, [0, 0.75, 1]), median(DISTINCT @)": QUANTILE_COLUMNS
    + TEMPORAL_COLUMNS,
    "quantile_cont(@, -0.25), mad(@)": QUANTILE_COLUMNS,
    "median(@)": ["c_interval"],
    "var_samp(@), var_pop(@), stddev(@), stddev_pop(@), sem(@)": VARIANCE_COLUMNS,
    "skewness(@), kurtosis(@), kurtosis_pop(@)": ["x", "y", "c_tiny"],
    "corr(@, y), covar_pop(@, y), covar_samp(@, y), regr_count(@, y), regr_r2(@, y)": ["x", "g"],
    "regr_slope(y, @), regr_intercept(y, @), regr_avgx(@, y), regr_avgy(@, y)": ["x", "g"],
    "regr_sxx(@, y), regr_syy(@, y), regr_sxy(@, y)": ["x", "g"],
    "count(@), sum(@), min(@), max(@), avg(@), list(@), first(@), median(@)": ["NULL", "2"],
}
TESTED_SEPARATELY = {"mode", "approx_top_k", "approx_count_distinct", "approx_quantile"}


@pytest.fixture(scope="module")
def oracle():
    with Oracle() as oracle:
        create_edge_table(oracle, 90, lambda row: row % 5 if row < 86 else row - 80)
        yield oracle


@pytest.fixture(scope="module")
def split_engine(oracle):
    """The same rows, in several tasks and batches."""
    with mrql.Engine(workers=1, split_size=6000, batch_rows=16) as engine:
        engine.register("stored", oracle.duckdb.table("edges").to_arrow_table())
        engine.sql("CREATE VIEW edges AS SELECT * REPLACE (c_huge::HUGEINT AS c_huge) FROM stored")
        yield engine


def make_select_list(calls):
    return ", ".join(calls.replace("@", column) for column in CALLS[calls])


@pytest.mark.parametrize("calls", CALLS)
def test_matches_duckdb(oracle, split_engine, calls):
    for clauses in ("GROUP BY g ORDER BY g", "WHERE g IN (1, 2)", "WHERE id < 0"):
        query = f"SELECT {make_select_list(calls)} FROM edges {clauses}"
        expected = oracle.duckdb.sql(query).to_arrow_table()
        for engine in (oracle.engine, split_engine) if "GROUP" in clauses else (split_engine,):
            actual = engine.sql(query).to_arrow()
            for name, actual_column, expected_column in zip(
                expected.column_names, actual, expected, strict=True
            ):
                actual_column, expected_column = (
                    [actual_column.to_pylist()],
                    [expected_column.to_pylist()],
                )
                assert_same_rows(actual_column, expected_column, context=f"{name} {clauses}")


@pytest.mark.parametrize("calls", CALLS)
def test_result_types_match_duckdb(oracle, calls):
    query = f"SELECT {make_select_list(calls)} FROM edges LIMIT 0"
    expected = oracle.duckdb.sql(query)
    fields = oracle.engine.sql(query).fields
    for name, field, duckdb_type in zip(expected.columns, fields, expected.types, strict=True):
        is_narrow_sum = name.startswith(("sum(", "count_if(")) and not (
            "ubig" in name or "huge" in name
        )
        expected_type = (
            "BIGINT"
            if is_narrow_sum and duckdb_type == "HUGEINT"
            else str(duckdb_type).replace('"', "")
        )
        assert str(field.type) == expected_type, name


def test_every_aggregate_is_tested():
    defined = {entry.names[0] for entry in get_descriptions() if entry.topic == "aggregates"}
    text = " ".join(CALLS).replace("stddev(", "stddev_samp(")
    assert {name for name in defined if f"{name}(" not in text} == TESTED_SEPARATELY


def fetch_row(engine, query):
    (row,) = to_rows(engine.sql(query).to_arrow())
    return row


def test_combiners_preserve_row_order(oracle, split_engine):
    query = "SELECT g, list(id), first(c_text), last(c_text), any_value(k), arg_max(id, y), "
    query += "string_agg(c_text), list(id ORDER BY y) FROM edges GROUP BY g ORDER BY g"
    expected = oracle.duckdb.sql(query.replace("ORDER BY y", "ORDER BY y, id")).fetchall()
    assert to_rows(split_engine.sql(query).to_arrow()) == expected


def test_most_frequent_values(split_engine):
    texts = [text for (text,) in to_rows(split_engine.sql("SELECT c_text FROM edges").to_arrow())]
    most_frequent = [text for text, _ in Counter(t for t in texts if t is not None).most_common(3)]
    query = "SELECT mode(c_text), approx_top_k(c_text, 3), mode(k) FILTER (false) FROM edges"
    assert fetch_row(split_engine, query) == (most_frequent[0], most_frequent, None)


@pytest.mark.parametrize("count", [0, 1, 10, 3000, 60_000, 200_000])
def test_approximate_count(oracle, count):
    rows = f"range({4 * count}) t(i)"
    query = f"SELECT approx_count_distinct(i // 2) FILTER (i % 4 < 2) FROM {rows}"
    assert fetch_row(oracle.engine, query)[0] == pytest.approx(count, rel=0.03)


def test_approximate_quantiles():
    values = np.random.default_rng(1).exponential(size=100_000)
    fractions = [0.0, 0.001, 0.25, 0.5, 0.99, 1.0]
    with mrql.Engine(workers=1, split_size=200_000) as engine:
        engine.register("t", pa.table({"g": np.arange(len(values)) % 2, "v": values}))
        query = f"SELECT g, approx_quantile(v, {fractions}) FROM t GROUP BY g"
        for group, estimates in to_rows(engine.sql(query).to_arrow()):
            group_values = np.sort(values[group::2])
            assert np.searchsorted(group_values, estimates) / len(group_values) == pytest.approx(
                fractions, abs=0.002
            )


def test_approximate_quantiles_of_few_values(oracle):
    oracle.check(
        "SELECT approx_quantile(i, 0.5), approx_quantile(i / 2, 0.5), approx_quantile(i * 1.5, 1), "
        "approx_quantile(DATE '2024-01-01' + i::INTEGER, 0.5), approx_quantile(NULL + i, 0.5) "
        "FROM range(5) t(i)"
    )


MAX_BIGINT = 2**63 - 1


@pytest.mark.parametrize("grouping", ["", "GROUP BY v IS NULL"])
def test_sum_overflows_only_if_the_final_total_does(oracle, grouping):
    def compute_sum(values, type_name):
        rows = ", ".join(f"('{value}'::{type_name})" for value in values)
        return fetch_row(oracle.engine, f"SELECT sum(v) FROM (VALUES {rows}) t(v) {grouping}")[0]

    assert compute_sum([MAX_BIGINT, MAX_BIGINT, -MAX_BIGINT, -MAX_BIGINT - 1, 5], "BIGINT") == 4
    assert compute_sum([MAX_BIGINT, MAX_BIGINT, 7], "HUGEINT") == 2 * MAX_BIGINT + 7
    assert compute_sum(["-9999999999999999.99"] * 20, "DECIMAL(18,2)") == Decimal(
        "-199999999999999999.8"
    )
    max_decimal = 10**38 - 1
    assert compute_sum([max_decimal] * 3 + [-max_decimal] * 2, "DECIMAL(38,0)") == max_decimal
    for values in ([MAX_BIGINT, 1], [-MAX_BIGINT, -2]):
        with pytest.raises(mrql.Error, match="::HUGEINT"):
            compute_sum(values, "BIGINT")
    for values in ([max_decimal, 1], [-max_decimal] * 2, [max_decimal] * 4):
        with pytest.raises(mrql.Error, match="overflow"):
            compute_sum(values, "DECIMAL(38,0)")


@pytest.mark.parametrize(
    ("call", "values", "expected"),
    [
        ("avg(v)", "(0.01), (0.02)", 0.015),
        ("avg(v)", f"({MAX_BIGINT}), ({MAX_BIGINT})", float(MAX_BIGINT)),
        ("stddev(v)", "(1), (3)", math.sqrt(2)),
        ("variance(v)", "(1e9 + 1), (1e9 + 3)", 2.0),
        ("isnan(max(v))", "(1e0), ('nan'), ('inf')", True),
        ("count(DISTINCT v)", "(0e0), ('-0.0'), ('nan'), ('-nan')", 2),
        ("min(v)::VARCHAR", "('-0.0'::DOUBLE)", "-0.0"),
        ("fsum(v)", "(1e100), (1e0), (-1e100)", 1.0),
        ("[first(v), last(v)]", "(NULL), (1), (NULL)", [None, None]),
        ("list(DISTINCT v)", "(NULL), (NULL)", [None]),
    ],
)
def test_cases_where_arrow_and_numpy_differ_from_sql(oracle, call, values, expected):
    assert fetch_row(oracle.engine, f"SELECT {call} FROM (VALUES {values}) t(v)") == (expected,)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("quantile_cont(x, 1.5)", "between"),
        ("quantile_disc(x, [0.5, NULL])", "between"),
        ("quantile_cont(x, y)", "constant"),
        ("string_agg(c_text, c_text)", "constant"),
        ("max(x, 0)", "at least 1"),
        ("sum(c_text)", r"no sum\(VARCHAR\)"),
    ],
)
def test_error_span_is_the_call(oracle, call, message):
    assert oracle.check_fails(f"SELECT {call} FROM edges", message).span.text == call


@pytest.mark.parametrize("seed", range(3))
def test_many_rows_in_many_groups(seed):
    """Enough rows for pruning between batches, selection among ties, and a full sort."""
    rng = np.random.default_rng(seed)
    row_count, group_count = 70_000, [1, 7, 9000][seed]
    words = pa.array([f"word {number}" for number in rng.permutation(300)])
    table = {
        "id": np.arange(row_count),
        "g": rng.integers(group_count, size=row_count),
        "v": rng.integers([10**9, 5, 1000][seed], size=row_count),
        "w": pa.DictionaryArray.from_arrays(rng.integers(300, size=row_count, dtype="i4"), words),
    }
    with Oracle({"t": pa.table(table)}, batch_rows=20_000) as oracle:
        oracle.check(
            "SELECT g, sum(v), min(w), max(w || ''), max(v, 3), median(v), "
            "first(id ORDER BY w, id), "
            "quantile_disc(v, [0.9, 0.1, 0.5]), count(DISTINCT w), histogram(w)::VARCHAR, "
            "list(id ORDER BY v DESC, id)::VARCHAR, string_agg(w ORDER BY w) FROM t GROUP BY g"
        )


def test_dictionary_encoding_is_preserved():
    word = Column("word", types.VARCHAR)
    dictionary = pa.array(["b", "a", None, "b"], pa.large_string())
    batch = Batch({word: arrays.make_dictionary_array(np.array([0, 1, 2, 3, 0, 1]), dictionary)}, 6)
    results = {}
    for name in ("list", "min", "histogram", "count"):
        accumulator = aggregates.Accumulator(
            aggregates.resolve_aggregate(name, [word]), Context(Settings())
        )
        accumulator.update(batch, np.zeros(6, np.int64), 1)
        results[name] = accumulator.finish(2)
    assert arrays.is_dictionary_encoded(results["list"].values)
    assert {name: result.to_pylist() for name, result in results.items()} == {
        "list": [["b", "a", None, "b", "b", "a"], None],
        "min": ["a", None],
        "histogram": [[("a", 2), ("b", 3)], None],
        "count": [5, 0],
    }
