"""Decorrelation through every type of plan node."""

import pytest

import mrql
from tests.support.oracle import SUBQUERY_NAMES, Oracle, assert_same_rows, to_rows

# Each returns one column, and runs with each of CORRELATIONS substituted for {on}.
BODIES = [
    "SELECT c FROM u WHERE {on}",
    "SELECT c + t.b FROM u WHERE {on}",
    "SELECT count(*) FROM u WHERE {on}",
    "SELECT count(c) + coalesce(sum(c), t.a) FROM u WHERE {on}",
    "SELECT approx_count_distinct(c) FROM u WHERE {on}",
    "SELECT count(*) FROM u WHERE {on} HAVING count(*) < 2",
    "SELECT sum(c) FROM u WHERE {on} GROUP BY c % 2",
    "SELECT count(*) FROM u WHERE {on} GROUP BY ROLLUP (c)",
    "SELECT DISTINCT c % 2 FROM u WHERE {on}",
    "SELECT DISTINCT ON (c % 2) c FROM u WHERE {on} ORDER BY c",
    "SELECT sum(c) OVER (ORDER BY c) FROM u WHERE {on}",
    "SELECT c FROM u WHERE {on} ORDER BY c DESC LIMIT 2",
    "SELECT c + 1 FROM u WHERE {on} ORDER BY c LIMIT 1 OFFSET 1",
    "SELECT c FROM u WHERE {on} UNION ALL SELECT d FROM v",
    "SELECT d FROM v EXCEPT SELECT c FROM u WHERE {on}",
    "SELECT d FROM v LEFT JOIN u ON u.c = v.c AND {on} WHERE u.c IS NULL",
    "SELECT d FROM (SELECT c FROM u WHERE {on}) JOIN (FROM v WHERE d <> t.a) USING (c)",
    "SELECT x.c FROM (SELECT c FROM u WHERE {on}) AS x RIGHT JOIN v ON x.c = v.c",
    "SELECT unnest([c, t.b]) FROM u WHERE {on}",
    "WITH w AS (FROM u WHERE {on}) SELECT x.c + y.c FROM w AS x, w AS y",
    "SELECT c FROM u WHERE {on} AND EXISTS (FROM v WHERE v.c = u.c AND d <> t.b)",
    "SELECT (SELECT count(*) FROM v WHERE v.c < u.c + t.a) FROM u WHERE {on}",
    "SELECT c FROM u WHERE {on} AND c NOT IN (SELECT d FROM v WHERE v.c <= t.a)",
]
CORRELATIONS = ["u.a = t.a", "(u.a < t.a OR t.b IS NULL)"]


@pytest.mark.parametrize("on", CORRELATIONS)
@pytest.mark.parametrize("body", BODIES)
def test_decorrelation_through_every_plan_node(oracle, body, on):
    body = body.format(on=on)
    oracle.check(f"SELECT *, EXISTS ({body}), b IN ({body}) FROM t", ignored_names=SUBQUERY_NAMES)
    oracle.check(f"FROM t LEFT JOIN LATERAL ({body}) ON true", ignored_names=SUBQUERY_NAMES)


@pytest.mark.parametrize("source", ["u", "u WHERE c > 0", "nothing", "u WHERE u.a = t.a"])
@pytest.mark.parametrize("operator", ["= ANY", "<> ALL", "< ANY", ">= ALL", "<> ANY"])
def test_any_and_all_handle_nulls(oracle, operator, source):
    condition = f"b {operator} (SELECT c FROM {source})"
    oracle.check(f"SELECT *, {condition} FROM t", ignored_names=SUBQUERY_NAMES)
    oracle.check(f"FROM t WHERE {condition}")
    oracle.check(f"FROM t WHERE NOT ({condition}) OR a = 7")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT *, (SELECT count(*) FROM u WHERE u.a = t.a) FROM t",
        "FROM t WHERE (SELECT count(*) FROM u WHERE u.a = t.a + 1) = 0",
        "SELECT *, (SELECT list(c ORDER BY c) FROM u WHERE u.a >= t.a) FROM t",
        "SELECT *, ARRAY(SELECT c FROM u WHERE u.a <= t.a ORDER BY c DESC LIMIT 3) FROM t",
        "SELECT *, (SELECT c FROM nothing), (SELECT t.a + 1) FROM t",
        "SELECT *, (SELECT 5 FROM v WHERE v.c = t.a) FROM t",
        "FROM t WHERE (SELECT max(c) FROM u WHERE u.a = t.a) BETWEEN b AND 5",
        "FROM t WHERE EXISTS (FROM u WHERE u.a = t.a AND c <> b) AND NOT EXISTS (FROM nothing)",
        "FROM t, v WHERE t.a = v.c AND d > (SELECT count(*) FROM u WHERE u.a > t.b)",
        "FROM t, LATERAL (VALUES (a), (b + 1))",
        "FROM t, LATERAL (SELECT count(*), max(c) FROM u WHERE u.a = t.a)",
        "VALUES ((SELECT max(c) FROM u)), (2)",
        "SELECT a, (SELECT count(*) FROM u WHERE u.a = t.a) FROM t GROUP BY a",
        "SELECT sum((SELECT max(c) FROM u WHERE u.a = t.a)) FROM t",
        "FROM t JOIN v ON v.c = (SELECT min(c) FROM u WHERE u.a = t.a)",
        "FROM t LEFT JOIN v ON t.a = v.c AND d IN (SELECT c FROM u)",
        """SELECT *, (WITH RECURSIVE r(n) AS (SELECT t.a UNION SELECT n - 1 FROM r WHERE n > t.b)
           SELECT sum(n) FROM r) FROM t""",
    ],
)
def test_subqueries_in_every_clause_match_duckdb(optimizer_oracle, query):
    optimizer_oracle.check(query, ignored_names=SUBQUERY_NAMES)


@pytest.mark.parametrize("join_type", ["LEFT", "RIGHT", "FULL", "SEMI", "ANTI"])
def test_join_condition_subquery_may_reference_both_sides(optimizer_oracle, join_type):
    optimizer_oracle.check(
        f"FROM t {join_type} JOIN v ON EXISTS (FROM u WHERE u.a = t.a AND u.c = v.c)",
        like=f"""SELECT * EXCLUDE (cs)
                 FROM (SELECT *, (SELECT list(c) FROM u WHERE u.a = t.a) AS cs FROM t)
                 {join_type} JOIN v ON list_contains(cs, c)""",
    )


def test_correlated_full_join_is_decorrelated(optimizer_oracle):
    optimizer_oracle.check(
        "SELECT a, (SELECT count(*) FROM u FULL JOIN v ON u.c = v.c AND u.a = t.a) n FROM t",
        like="""SELECT a, (SELECT count(*) FROM u) + (SELECT count(*) FROM v
                  WHERE NOT EXISTS (FROM u WHERE u.c = v.c AND u.a = t.a)) n FROM t""",
    )


def test_row_in_subquery_uses_three_valued_logic(optimizer_oracle):
    equality = "t.a = u.a AND t.b = u.c"
    optimizer_oracle.check(
        "SELECT *, (a, b) IN (SELECT a, c FROM u WHERE a < 3) AS is_member FROM t",
        like=f"""SELECT *, CASE WHEN EXISTS (FROM u WHERE u.a < 3 AND {equality}) THEN true
                 WHEN NOT EXISTS (FROM u WHERE u.a < 3 AND ({equality}) IS NULL) THEN false END
                 AS is_member FROM t""",
    )


@pytest.mark.parametrize("where", ["true", "u.a = t.a", "u.a < t.a"])
def test_scalar_subquery_with_multiple_rows_fails(optimizer_oracle, where):
    optimizer_oracle.check_fails(
        f"SELECT (SELECT c FROM u WHERE {where}) FROM t", "more than one row"
    )


def test_udf_does_not_shadow_aggregates_used_by_rules():
    @mrql.function
    def count(number: int) -> int:
        return number

    with Oracle() as oracle:
        oracle.engine.add_function(count)
        actual = oracle.engine.sql("FROM range(3) WHERE range NOT IN (SELECT 1)").to_arrow()
    assert_same_rows(to_rows(actual), [(0,), (2,)])
