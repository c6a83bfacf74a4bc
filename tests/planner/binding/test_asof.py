"""ASOF JOIN, compared with DuckDB. No two quotes tie, so each match is deterministic."""

import pytest

import mrql
from tests.support.oracle import Oracle

TABLES = """
CREATE TABLE trades AS
SELECT n AS id, nullif(n % 7, 6) AS item, nullif(n * 37 % 400, 74) AS at_ FROM range(900) AS t(n);
CREATE TABLE quotes AS
SELECT nullif(n % 5, 4)::INTEGER AS item, nullif(n, 100)::INTEGER AS at_, nullif(n % 3, 0) AS price,
       CASE WHEN n % 4 > 0 THEN {notes: ['n' || n]} END AS more
FROM range(20, 380) AS t(n);
"""


@pytest.fixture(scope="module")
def oracle():
    with Oracle(batch_rows=600) as oracle:
        oracle.execute(TABLES)
        yield oracle


@pytest.mark.parametrize("join_type", ["", "LEFT"])
@pytest.mark.parametrize(
    "condition",
    [
        *(f"ON t.item = q.item AND t.at_ {operator} q.at_" for operator in (">=", ">", "<=", "<")),
        "ON q.at_ + 0.5 < t.at_ AND q.item IS NOT DISTINCT FROM t.item",
        "ON t.at_ >= q.at_",
        "USING (item, at_)",
    ],
)
def test_each_row_joins_its_nearest_match(oracle, join_type, condition):
    oracle.check(f"FROM trades t ASOF {join_type} JOIN quotes q {condition}")


def test_filter_applies_after_the_match(oracle):
    oracle.check(
        "SELECT id, q.at_ FROM trades ASOF JOIN quotes q USING (item, at_) "
        "WHERE price = 1 AND trades.at_ > 200 AND item <> 2"
    )


def test_asof_join_works_as_a_pipe_operator(oracle):
    join = "ASOF LEFT JOIN quotes USING (item, at_)"
    oracle.check(f"FROM trades |> {join}", like=f"FROM trades {join}")


@pytest.mark.parametrize(
    ("join", "message"),
    [
        ("JOIN quotes q ON t.item = q.item", "exactly one"),
        ("JOIN quotes q ON t.item < q.item AND t.at_ < q.at_", "exactly one"),
        ("JOIN quotes q ON t.at_ < q.at_ AND price = 1", "compare the left side with the right"),
        ("FULL JOIN quotes q USING (at_)", "ASOF FULL JOIN is not supported"),
        ("JOIN (SELECT t.id AS at_) USING (at_)", "cannot use the left"),
    ],
)
def test_unsupported_conditions_raise_errors(oracle, join, message):
    with pytest.raises(mrql.Error, match=message):
        oracle.engine.sql(f"FROM trades t ASOF {join}")
