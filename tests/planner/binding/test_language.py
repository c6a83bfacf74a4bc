"""Each query under cases/ returns DuckDB's schema and rows.

Where DuckDB lacks the syntax, it runs the equivalent query after `-- means`.
"""

import re
from pathlib import Path

import pytest

import mrql
from mrql.common.errors import Span
from mrql.planner.binding.scope import BoundExpression
from mrql.planner.expressions import FALSE, TRUE
from tests.support.oracle import Oracle, assert_same_rows, to_rows

CASES = Path(__file__).parent / "cases"
QUERIES = [
    pytest.param(query, id=f"{path.stem}-{number}")
    for path in sorted(CASES.glob("*.sql"))
    if path.stem != "tables"
    for number, query in enumerate(path.read_text().split(";\n")[:-1], 1)
]


@pytest.fixture(scope="module")
def oracle():
    with Oracle() as oracle:
        oracle.execute((CASES / "tables.sql").read_text())
        yield oracle


@pytest.mark.parametrize("case", QUERIES)
def test_query_matches_duckdb(oracle, case):
    query, _, like = case.partition("-- means")
    ends_with_order = re.search(r"ORDER BY ([^()]|\([^()]*\))*$", like or query)
    oracle.check(query, like=like, ordered=bool(ends_with_order))


def test_language_reference_examples_run():
    manual = (Path(__file__).parents[3] / "docs" / "language.md").read_text()
    with mrql.Engine(workers=1) as engine:
        for script in re.findall(r"```sql\n(.*?)```", manual, re.DOTALL):
            assert engine.sql(script).to_arrow().num_rows, script


def test_parameters_bind_as_values_in_every_clause(oracle):
    params = {"name": "ash'; DROP TABLE staff", "least": 2, "most": 2}
    query = "SELECT id, $name FROM staff WHERE id >= $least ORDER BY id LIMIT $most"
    oracle.check(query, params=params, ordered=True)


@pytest.mark.parametrize("number", ["2.5", "-.125", "25e-1", "3000000000"])
@pytest.mark.parametrize(
    "expression",
    [
        *("id > $x", "$x = id", "id BETWEEN $x AND 4", "id IN (1, $x)", "pay * $x", "id + $x"),
        *("$x * 2", "coalesce(team, $x)", "greatest(id, $x)", "list_contains([id], $x)"),
        *("CASE WHEN id > 1 THEN id ELSE $x END", "$x IN (SELECT id FROM staff)", "[id, $x]"),
    ],
)
def test_text_parameter_in_numeric_context_parses_as_a_number(oracle, expression, number):
    query = f"SELECT {expression} FROM staff"
    actual = oracle.engine.sql(query, params={"x": number}).to_arrow()
    expected = oracle.duckdb.sql(query.replace("$x", f"({number})")).fetchall()
    assert_same_rows(to_rows(actual), expected)


def test_text_parameter_in_text_context_is_unchanged(oracle):
    oracle.check(
        "SELECT name || $x, $x, name = $x, concat(id, $x) FROM staff", params={"x": "02.50"}
    )


def test_query_parameters_override_view_parameters():
    with mrql.Engine(workers=1) as engine:
        engine.sql("CREATE VIEW open AS SELECT $n AS n")
        engine.sql("CREATE VIEW preset AS SELECT $n AS n", params={"n": 1})
        assert to_rows(engine.sql("FROM open, preset", params={"n": 2}).to_arrow()) == [(2, 2)]
        assert to_rows(engine.sql("FROM preset").to_arrow()) == [(1,)]


def test_insert_fills_defaults_and_converts_each_value(oracle):
    oracle.execute("""
        CREATE TABLE notes (id BIGINT NOT NULL, body VARCHAR DEFAULT 'none', day DATE);
        INSERT INTO notes VALUES (1, 2, '2024-01-31'), ('2', 'two', NULL), (2.6, NULL, NULL);
        INSERT INTO notes (day, ID) SELECT joined, id FROM staff;
        INSERT INTO notes BY NAME SELECT 'named' AS body, 9 AS id;
        CREATE TABLE IF NOT EXISTS notes (other INTEGER)""")
    oracle.check_fails("INSERT INTO notes (body) VALUES ('no id')", match="NOT NULL")
    oracle.check("FROM notes", ordered=True)
    oracle.check("DESCRIBE notes", ordered=True)
    oracle.execute("DROP TABLE notes; DROP TABLE IF EXISTS notes")
    oracle.check_fails("FROM notes", match="unknown table")


def test_seeded_sample_is_deterministic(oracle):
    def sample_rows(seed):
        query = f"FROM range(1000) USING SAMPLE reservoir(10 ROWS) REPEATABLE ({seed})"
        return to_rows(oracle.engine.sql(query).to_arrow())

    assert sample_rows(1) == sample_rows(1) != sample_rows(2)


def test_volatile_operand_is_evaluated_once(oracle):
    query = "SELECT count(*) FROM range(1000) WHERE random() BETWEEN 0.6 AND 0.4"
    oracle.check(query)


@pytest.mark.parametrize(
    "query",
    [
        f"FROM range(1000) WHERE range IN {tuple(range(0, 300_000, 3))}",
        f"SELECT id FROM staff WHERE {' OR '.join(f'id + team = {n}' for n in range(12, 1012))}",
        " UNION ALL ".join(f"SELECT {n}" for n in range(1000)),
    ],
    ids=["100,000 values", "1,000 ORs", "1,000 UNIONs"],
)
def test_long_queries_match_duckdb(oracle, query):
    oracle.check(query)


def test_create_table_as_rejects_column_types(oracle):
    oracle.check_fails("CREATE TABLE typed (a INT NOT NULL) AS SELECT NULL", match="only the names")


@pytest.mark.parametrize(
    "query",
    [
        "FROM range(5) INTERSECT ALL FROM range(3)",
        "SELECT ARRAY(FROM range(3) ORDER BY 1) AS items",
        "FROM range(3) WITH ORDINALITY",
        "SELECT sum(1) FROM (FROM range(100) USING SAMPLE 10% (reservoir))",
    ],
)
def test_udfs_do_not_shadow_functions_used_by_desugaring(query):
    with Oracle() as oracle:
        for name in ("count", "list", "row_number", "least", "round"):

            def return_zero(first: int, second: int = 0) -> int:
                return 0

            return_zero.__name__ = name
            oracle.engine.add_function(mrql.function(return_zero))
        oracle.check(query)


def test_constant_argument_uses_the_session_time_zone():
    hour = "hour(TIMESTAMPTZ '2024-01-01 00:00:00+00')::INTEGER"
    with mrql.Engine(workers=1, time_zone="Europe/Athens") as engine:
        assert to_rows(engine.sql(f"SELECT round(1.2345, {hour})::TEXT").to_arrow()) == [("1.23",)]


def test_bound_expressions_compare_without_their_spans():
    first_span, second_span = Span("a, a", 0, 1), Span("a, a", 3, 4)
    assert (
        len({BoundExpression(TRUE, span=first_span), BoundExpression(TRUE, span=second_span)}) == 1
    )
    assert BoundExpression(TRUE, span=first_span) != BoundExpression(FALSE, span=first_span)


def test_a_method_call_on_a_column_named_interval_is_not_named_as_an_interval(oracle):
    result = oracle.engine.sql('SELECT interval.to_hex() FROM (SELECT 255 AS "interval")')
    assert result.to_arrow().to_pylist() == [{"to_hex(interval)": "FF"}]
