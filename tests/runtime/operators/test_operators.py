"""Joins, aggregates and sorts match DuckDB when split, shuffled, broadcast or spilled."""

import random

import pyarrow as pa
import pytest

import mrql
from tests.support.oracle import Oracle

DEFAULT_SETTINGS = {}
SHUFFLED = {"join_strategy": "shuffle", "reducers": 3, "split_size": 4_000, "batch_rows": 256}
BROADCAST = {"join_strategy": "broadcast", "split_size": 4_000, "batch_rows": 256}
LOW_MEMORY = {"task_memory": 12_000, "batch_rows": 128}


def make_table(seed, row_count, key_count):
    """A third of the rows share one key."""
    rng = random.Random(seed)
    ids = [rng.choice([7, 7, None, *rng.choices(range(key_count), k=3)]) for _ in range(row_count)]
    return pa.table(
        {
            "k": pa.array(ids, pa.int32()),
            "name": [None if k is None else f"name {k}" for k in ids],
            "v": [rng.randint(0, 99) for _ in ids],
            "n": range(row_count),
        }
    )


TABLES = {"a": make_table(1, 600, 300), "b": make_table(2, 400, 500), "few": make_table(3, 30, 300)}


@pytest.fixture(
    scope="module",
    params=[DEFAULT_SETTINGS, SHUFFLED, BROADCAST, LOW_MEMORY],
    ids=["default", "shuffled", "broadcast", "low_memory"],
)
def oracle(request):
    with Oracle(TABLES, **request.param) as instance:
        yield instance


@pytest.mark.parametrize("kind", ["", "LEFT", "RIGHT", "FULL"])
@pytest.mark.parametrize(
    "join_template",
    [
        "a x {} JOIN b y ON x.k = y.k AND x.v + y.v = 99",
        "few x {} JOIN a y ON x.name = y.name AND x.v % 9 = y.v % 9",
        "a x {} JOIN few y ON x.k IS NOT DISTINCT FROM y.k AND x.v = y.v",
        "a x {} JOIN b y ON x.n = y.n + 450",
        "few x {} JOIN b y ON x.v > y.n",
        "a x {} JOIN b y ON x.k BETWEEN y.k - 1 AND y.k + y.v // 40",
        "a x {} JOIN b y ON y.k / 2 > x.k / 2 - 1 AND y.k / 2 < x.k / 2 + 0.7 AND x.v <> y.v",
        "a x {} JOIN b y ON x.v % 3 = y.v % 4 AND x.n + 390 <= y.n",
        "few x {} JOIN b y ON x.v = y.v % 2 AND x.n + 200 < y.n AND x.n + 300 < y.n",
        "a x {} JOIN (FROM b WHERE v > 100) y USING (k)",
    ],
)
def test_joins(oracle, kind, join_template):
    oracle.check(f"SELECT x.n, x.name, y.n, y.name FROM {join_template.format(kind)}")


@pytest.mark.parametrize("tables", [("a", "b"), ("few", "a"), ("a", "few")])
@pytest.mark.parametrize("residual", ["", "AND x.v = y.v + 50"])
def test_semi_anti_and_mark_joins(oracle, tables, residual):
    left, right = tables
    exists = f"EXISTS (FROM {right} y WHERE x.k = y.k {residual})"
    oracle.check(f"SELECT n FROM {left} x WHERE {exists}")
    oracle.check(f"SELECT n FROM {left} x WHERE NOT {exists}")
    oracle.check(f"SELECT n, {exists} AS has_match FROM {left} x")


def test_range_join_does_not_enumerate_every_pair():
    ranges = "SELECT 3 * range AS low, 3 * range + 4 AS high FROM range(300000)"
    query = f"SELECT count(*) FROM range(900000) JOIN ({ranges}) ON range >= low AND range < high"
    with Oracle() as oracle:
        oracle.check(query)


def test_range_bound_error_on_an_unmatched_row_is_ignored():
    rows = "SELECT range % 2 AS k, if(k = 0, range::VARCHAR, 'none') AS text FROM range(100)"
    joined = f"range(9) x LEFT JOIN ({rows}) y ON k = x.range * 0 AND x.range > text::INT"
    with mrql.Engine(workers=1) as engine:
        [count] = engine.sql(f"SELECT count(text) FROM {joined}").to_arrow()[0].to_pylist()
    assert count == sum(x > y for x in range(9) for y in range(0, 100, 2))


@pytest.mark.parametrize("keys", ["range * 3 - 50", "-range * 10_000_000_000", "range % 7"])
@pytest.mark.parametrize("kind", ["", "FULL", "ANTI"])
def test_joins_on_dense_sparse_and_extreme_integers(kind, keys):
    extremes = "VALUES (NULL), (-9223372036854775807), (9223372036854775807)"
    left = f"SELECT range - 100 AS k FROM range(400) UNION ALL {extremes}"
    rights = f"{keys} AS j FROM range(70) ORDER BY hash(j)", "9223372036854775807 AS j"
    with Oracle() as oracle:
        for right in rights:
            oracle.check(f"FROM ({left}) {kind} JOIN (SELECT {right}) ON k = j")


def test_a_second_match_of_a_scalar_subquery_is_an_error(oracle):
    oracle.check("SELECT n, (SELECT y.v FROM b y WHERE y.n = x.n) AS v FROM a x")
    oracle.check_fails("SELECT (SELECT y.v FROM b y WHERE y.k = x.k) FROM a x", "more than one row")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT name, v, count(*), sum(n), min(name) FROM a GROUP BY ALL",
        "SELECT n, list(v) FROM a GROUP BY n",
        "SELECT k, list(n ORDER BY n DESC) FROM a GROUP BY k",
        "SELECT k, v % 2, sum(n) FROM a GROUP BY CUBE (k, v % 2)",
        "SELECT k, count(*) FROM a WHERE v > 100 GROUP BY ROLLUP (k)",
        "SELECT y.k, count(*) FROM a x JOIN b y ON x.k = y.k AND x.v = y.v GROUP BY y.k",
        "SELECT y.k, count(*) FROM a x JOIN few y ON x.k = y.k GROUP BY y.k",
        "SELECT y.k, count(*) FROM a x LEFT JOIN few y ON x.k = y.k GROUP BY y.k",
        "SELECT x.k, count(*) FROM few x FULL JOIN b y ON x.k = y.k GROUP BY x.k",
        "SELECT * FROM (SELECT k, sum(v) FROM a GROUP BY k) JOIN (FROM few WHERE v < 50) USING (k)",
        "SELECT n FROM a QUALIFY row_number() OVER (PARTITION BY name ORDER BY k DESC, v, n) <= 2",
        "SELECT n FROM a QUALIFY row_number() OVER (PARTITION BY v ORDER BY k NULLS FIRST, n) <= 3",
        "SELECT name FROM a EXCEPT ALL SELECT name FROM b",
    ],
)
def test_groups(oracle, query):
    oracle.check(query)


@pytest.mark.parametrize(
    "clauses",
    ["ORDER BY name DESC, v, n", "ORDER BY k NULLS FIRST, n DESC LIMIT 200 OFFSET 9", "LIMIT 300"],
)
def test_order(oracle, clauses):
    oracle.check(f"FROM a {clauses}", ordered=True)
    oracle.check(f"SELECT * FROM a WHERE v > 3 {clauses}", ordered=True)


def test_sort_is_stable(oracle):
    oracle.check("FROM a ORDER BY k", like="FROM a ORDER BY k, n", ordered=True)


@pytest.mark.parametrize(
    "query",
    [
        "FROM a ORDER BY name",
        "SELECT name, n, count(*) FROM a GROUP BY ALL",
        "SELECT count(*) FROM a JOIN b USING (name)",
    ],
)
def test_operators_spill_when_task_memory_is_exceeded(query):
    with Oracle(TABLES, **LOW_MEMORY) as oracle:
        assert oracle.engine.sql(query).stats.counters["bytes_spilled"] > 0


def test_combiner_is_bypassed_when_it_does_not_reduce_rows():
    with Oracle(batch_rows=100, split_size="1GB") as oracle:
        query = "SELECT i % {} AS k, count(*) FROM ({}) t(i) GROUP BY k"
        rows = "FROM range(2000) UNION ALL FROM range(1)"
        for key_count, expected_rows in [(10, 11), (1000, 2001)]:
            oracle.check(query.format(key_count, rows))
            counters = oracle.engine.sql(query.format(key_count, rows)).stats.counters
            assert (counters["combine_in"], counters["combine_out"]) == (2001, expected_rows)
