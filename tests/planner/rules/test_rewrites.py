"""Rewrite rules preserve results, including where their preconditions do not hold."""

import pyarrow as pa
import pytest

from tests.support.oracle import to_rows

JOIN_TYPES = ["INNER", "LEFT", "RIGHT", "FULL"]


@pytest.mark.parametrize("join_type", JOIN_TYPES)
@pytest.mark.parametrize(
    "condition",
    [
        "t.a = 1",
        "u.a IN (2, 5)",
        "c IS NULL",
        "coalesce(b, 0) < 2",
        "b IS DISTINCT FROM c",
        "(b = 1 AND c = 5) OR (b = 3 AND c = 2)",
        "b = 9 OR c = 7",
        "false",
    ],
)
def test_predicate_pushdown_through_joins_preserves_results(oracle, join_type, condition):
    oracle.check(f"FROM t {join_type} JOIN u ON t.a = u.a WHERE {condition}")
    oracle.check(f"FROM t {join_type} JOIN u ON t.a = u.a AND ({condition})")


@pytest.mark.parametrize("first", JOIN_TYPES)
@pytest.mark.parametrize("second", [*JOIN_TYPES, "SEMI", "ANTI"])
def test_join_chains_match_duckdb(oracle, first, second):
    oracle.check(f"FROM t {first} JOIN u ON t.a = u.a {second} JOIN v ON u.c = v.c")
    oracle.check(f"FROM v {second} JOIN (t {first} JOIN u ON t.a = u.a) ON b = v.c WHERE d > 1")


@pytest.mark.parametrize(
    "query",
    [
        # Expressions
        "SELECT a < 2.5, a >= -1.5, a = 2.5, a = 2.0, a < 3000000000, a IN (1.0, 2.5) FROM t",
        "SELECT DATE '2020-01-01' + a > TIMESTAMP '2020-01-03 12:00:00' FROM t",
        "SELECT NOT (a < 2 OR b = 1), a = 1 OR a = 2 OR a = NULL, a + NULL FROM t",
        "SELECT (a = 1 AND b = 1) OR a = 1, (a > 1 AND b = 3) OR (a > 1 AND s = 'y') FROM t",
        "SELECT CASE WHEN a > 100 THEN 'x'::INTEGER WHEN true THEN b END FROM t",
        "SELECT CASE WHEN s < 'a' THEN s::INTEGER + s::INTEGER END FROM t",
        "SELECT try(s::INTEGER), try(s::INTEGER + 1) FROM t",
        "SELECT a * b + 1, a * b + 2, list_transform([1, 2], lambda x: x + a * b) FROM t",
        # Conditions that can fail
        "FROM t WHERE s < 'a' AND s::INTEGER > 1",
        "FROM (SELECT s::INTEGER AS n FROM t WHERE s < 'a') WHERE n > 1",
        "FROM (SELECT s FROM t GROUP BY s HAVING max(s) < 'a') WHERE s::INTEGER > 1",
        # Filters
        "FROM (SELECT count(*) AS n FROM t) WHERE 1 = 0",
        "FROM (SELECT a, count(*) AS n FROM t GROUP BY a) WHERE (a = 1 AND n = 2) OR a = 7",
        "FROM (SELECT a, count(*) FROM t GROUP BY ROLLUP (a)) WHERE a IS NULL",
        "FROM (SELECT *, count(*) OVER (PARTITION BY a) FROM t) WHERE a = 1 AND b = 2",
        "FROM (FROM u ORDER BY c LIMIT 3) WHERE c > 1",
        "FROM (SELECT 1 AS k, a FROM t UNION ALL SELECT 2, c FROM u) WHERE k = 2 AND a > 2",
        "WITH w AS (SELECT a, sum(c) AS n FROM u GROUP BY a) "
        "FROM w AS x, w AS y WHERE x.a = 1 AND y.n < 5",
        "WITH w AS (SELECT a, sum(c) FROM u GROUP BY a) FROM w WHERE a = 1 UNION ALL FROM w",
        # Joins
        "FROM t, u, v WHERE t.a = u.a AND t.b = u.a AND u.c = v.c",
        "FROM t, u, v WHERE t.a + u.a = v.d AND t.b IS NOT DISTINCT FROM u.c",
        "FROM t LEFT JOIN u USING (a), v WHERE v.c = b AND d IN (SELECT a FROM u)",
        "SELECT b FROM t LEFT JOIN (SELECT a, max(c) FROM u GROUP BY a) USING (a)",
        "SELECT b FROM t LEFT JOIN (SELECT DISTINCT a, c FROM u) USING (a)",
        # Aggregates
        "SELECT a, count(DISTINCT b), sum(DISTINCT b), count(*), sum(b), max(s) FROM t GROUP BY a",
        "SELECT count(DISTINCT a), count(*), sum(c) FROM nothing",
        "SELECT count(DISTINCT a), count(DISTINCT b), avg(a), sum(a), sum(a) + 1 FROM t",
        "SELECT count(*) FROM (SELECT max(a) FROM t WHERE false)",
        "FROM (SELECT a, sum(c) FROM u GROUP BY a) JOIN (SELECT a, sum(c) FROM u GROUP BY a) "
        "USING (a)",
        "SELECT (SELECT sum(c) FROM u WHERE a = 1) AS x, (SELECT sum(c) FROM u WHERE a = 2) AS y",
        # Limits
        "SELECT c + 1 FROM u ORDER BY c LIMIT 2 OFFSET 3",
        "FROM u QUALIFY row_number() OVER (PARTITION BY a ORDER BY c DESC) = 2",
        "FROM u QUALIFY row_number() OVER (ORDER BY c, a) < 3",
        "SELECT *, count(*) OVER w AS n FROM u WINDOW w AS (PARTITION BY a ORDER BY c "
        "ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) QUALIFY row_number() OVER w = 1",
    ],
)
def test_rewrite_preserves_the_result(oracle, query):
    oracle.check(query)


@pytest.mark.parametrize(
    ("aggregates", "join", "is_pushed"),
    [
        ("count(*), sum(x), max(x + 0.5) FILTER (x > 1)", "JOIN", True),
        ("count(x), sum(x), min(x)", "LEFT JOIN", True),
        ("count(*)", "LEFT JOIN", False),
        ("sum(coalesce(x, 1))", "LEFT JOIN", False),
    ],
)
def test_aggregate_is_pushed_below_a_join_only_if_valid(oracle, aggregates, join, is_pushed):
    rows = pa.table({"a": pa.array([1, 3, 4] * 50_000, pa.int32())})
    oracle.register("many", rows.append_column("x", pa.array([None, 1, 2, 3] * 37_500, pa.int32())))
    query = f"SELECT b, {aggregates} FROM t {join} many USING (a) GROUP BY b"
    oracle.check(query)
    assert (" by a" in oracle.engine.sql(f"EXPLAIN {query}").text) == is_pushed


def test_fallible_cast_is_not_pushed_below_a_join(oracle):
    oracle.check(
        "SELECT s FROM t JOIN v ON b = c AND d = 2 WHERE s::INTEGER > 1", like="SELECT '5' AS s"
    )


@pytest.mark.parametrize(
    "query",
    [
        "SELECT bool_and(r = r2) FROM (SELECT r, r AS r2 FROM (SELECT random() AS r FROM t))",
        "SELECT bool_and(r < 0.5) FROM (SELECT random() AS r FROM range(99)) WHERE r < 0.5",
        "SELECT bool_and(x <> y) FROM (SELECT random() + 1 AS x, random() + 1 AS y FROM t)",
        "WITH w AS (SELECT random() AS r) SELECT x.r = y.r FROM w AS x, w AS y",
        "SELECT (SELECT sum(random()) FROM t) <> (SELECT sum(random()) FROM t)",
        "SELECT count(*) BETWEEN 1 AND 999 FROM range(1), range(1000) AS r WHERE random() < 0.5",
    ],
)
def test_volatile_calls_are_neither_duplicated_nor_merged(oracle, query):
    assert to_rows(oracle.engine.sql(query).to_arrow()) == [(True,)]


def test_thousand_union_and_or_branches_are_optimised(oracle):
    union = " UNION ALL ".join(f"SELECT {n} AS n" for n in range(1000))
    assert to_rows(oracle.engine.sql(f"FROM ({union}) WHERE n = 7").to_arrow()) == [(7,)]
    disjunction = " OR ".join(f"(t.a = u.a AND b = {n} AND c = {n + 1})" for n in range(1000))
    oracle.check(f"FROM t, u WHERE {disjunction}", like="FROM t, u WHERE t.a = u.a AND c = b + 1")


@pytest.mark.parametrize("final_operator", ["WHERE x > 0 |> AGGREGATE max(x)", "AGGREGATE max(x)"])
def test_projection_chain_does_not_expand_exponentially(oracle, final_operator):
    doubled = "FROM t JOIN u USING (a) |> SELECT a::DOUBLE AS x" + " |> SELECT x + x AS x" * 60
    assert to_rows(oracle.engine.sql(f"{doubled} |> {final_operator}").to_arrow()) == [
        (3 * 2.0**60,)
    ]


def test_join_chain_of_64_tables_avoids_cross_products(oracle):
    tables = ", ".join(f"range(10) AS r{n * 27 % 64}" for n in range(64))
    conditions = " AND ".join(f"r{n}.range = 9 - r{n + 1}.range" for n in range(63))
    result = oracle.engine.sql(
        f"SELECT r63.range FROM {tables} WHERE {conditions} AND r0.range = 2"
    )
    assert to_rows(result.to_arrow()) == [(7,)]
