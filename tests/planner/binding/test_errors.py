"""A binding error reports the expected message and span."""

from pathlib import Path

import pytest

import mrql
from tests.support.oracle import Oracle

# « and » delimit the expected span. DuckDB rejects these queries too.
INVALID_IN_BOTH = {
    "SELECT «nmae» FROM staff": 'unknown column "nmae".*did you mean "Name"',
    "FROM «staf»": 'unknown table "staf".*did you mean "staff"',
    "SELECT «stuff.id» FROM staff": 'unknown table "stuff".*did you mean "staff"',
    "SELECT «staff.teem» FROM staff": 'no column "teem".*did you mean "team"',
    "SELECT «home.town» FROM staff": 'no field "town"',
    "SELECT «uper(name)» FROM staff": 'unknown function "uper".*did you mean "upper"',
    "FROM «read_cvs('x')»": 'did you mean "read_csv"',
    "SELECT 1::«integr»": 'did you mean "INTEGER"',
    "SELECT 1::«DECIMAL(39, 2)»": "1 to 38 digits",
    "SELECT «team» FROM staff, teams": "ambiguous.*staff.team or teams.team",
    "SELECT «later» + 1, id AS later FROM staff": "before the select list defines it",
    "SELECT random() AS r, «r» + 1": "another value",
    "SELECT «name», count(*) FROM staff GROUP BY team": "must be in GROUP BY",
    "SELECT (SELECT «s.id») FROM staff s GROUP BY team": "must be in GROUP BY",
    "SELECT «*» FROM teams GROUP BY team": '"title" must be in GROUP BY',
    "FROM staff WHERE «sum(id)» > 1": "not allowed in WHERE.*use HAVING",
    "FROM staff WHERE «rank() OVER ()» > 1": "not allowed in WHERE.*use QUALIFY",
    "SELECT sum(«max(id)») FROM staff": "not allowed in an aggregate",
    "SELECT sum(id) FROM staff GROUP BY «1»": "not allowed in GROUP BY",
    "SELECT «grouping(id)» FROM staff GROUP BY team": "keys of GROUP BY",
    "SELECT «rank()» FROM staff": "needs OVER",
    "SELECT rank() OVER «w» FROM staff": 'unknown window "w"',
    "SELECT sum(id) OVER (ROWS «-1» PRECEDING) FROM staff": "negative",
    "SELECT «list(DISTINCT id ORDER BY pay)» FROM staff": "only by its arguments",
    "SELECT «upper(DISTINCT name)» FROM staff": "not an aggregate",
    "SELECT id FROM staff ORDER BY «2»": "no column 2",
    "SELECT id FROM staff ORDER BY «'id'»": "no effect",
    "FROM staff LIMIT «-1»": "LIMIT must be at least 0",
    "FROM staff QUALIFY «id > 1»": "needs a window function",
    "FROM staff WHERE «name < id»": "cannot compare.*VARCHAR and INTEGER",
    "SELECT «CASE WHEN true THEN id ELSE name END» FROM staff": "cannot mix",
    "SELECT «(SELECT 1, 2)»": "returns 2 columns, not 1",
    "SELECT 1 UNION «SELECT 1, 2»": "1 and 2 columns",
    "VALUES (1), («1», 2)": "has 2 values",
    "FROM staff JOIN teams USING («title»)": 'left side of the join has no column "title"',
    "SELECT * EXCLUDE («nothing») FROM staff": 'unknown column "nothing"',
    "SELECT «COLUMNS('z')» FROM staff": "leaves no columns",
    "SELECT «unnest(id)» FROM staff": "needs a list",
    "FROM staff WHERE «unnest(skills)» = 'c'": "not allowed in WHERE",
    "SELECT «$missing»": r"\$missing has no value",
    "«CREATE TABLE staff (a INT)»": "already exists.*OR REPLACE",
    "DROP TABLE «paid»": "DROP VIEW",
    "INSERT INTO teams «VALUES (1)»": "needs 2 columns",
    "INSERT INTO teams («tittle») VALUES (1)": 'did you mean "title"',
}
# DuckDB accepts these, or lacks their syntax.
INVALID_IN_MRQL = {
    "SELECT 1::«UUID»": "type UUID is not supported",
    "SELECT NULL::ENUM(«'a'»)": "ENUM is not supported",
    "SELECT NULL::«UNION»(a INT)": "UNION is not supported",
    "SELECT «lag(id ORDER BY pay) OVER ()» FROM staff": "not supported",
    "FROM staff |> MAP «links(name)»": 'no mapper or reducer named "links"',
    "FROM staff DISTRIBUTE BY id INTO «0»": "at least 1",
    "FROM staff |> SELECT id |> WHERE «name» = ''": 'unknown column "name"',
    "WITH t AS (ITERATE (SELECT 1) STEP («SELECT 1, 2») MAX 1) FROM t": "step returns 2",
    "WITH t AS (ITERATE (SELECT 1) STEP (FROM t) UNTIL («FROM t») MAX 1) FROM t": "one BOOLEAN",
    "CREATE OR REPLACE VIEW paid AS FROM «paid»": "in terms of itself",
}


@pytest.fixture(scope="module")
def oracle():
    with Oracle() as oracle:
        oracle.execute((Path(__file__).parent / "cases" / "tables.sql").read_text())
        yield oracle


@pytest.mark.parametrize(
    ("marked_query", "message"), [*INVALID_IN_BOTH.items(), *INVALID_IN_MRQL.items()]
)
def test_error_has_expected_message_and_span(oracle, marked_query, message):
    query = marked_query.replace("«", "").replace("»", "")
    with pytest.raises(mrql.Error, match=f"(?s){message}") as caught:
        oracle.engine.sql(query).to_arrow()
    span = caught.value.span
    assert f"{query[: span.start]}«{span.text}»{query[span.end :]}" == marked_query
    if marked_query in INVALID_IN_BOTH:
        oracle.check_fails(query)


def test_exponential_operand_expansion_is_rejected(oracle):
    with pytest.raises(mrql.Error, match="over 50,000 parts"):
        oracle.engine.sql(f"SELECT {'nullif(' * 60}id{', 0)' * 60} FROM staff")


def test_exponential_alias_expansion_is_rejected(oracle):
    items = ", ".join(f"a{n} + a{n} AS a{n + 1}" for n in range(60))
    with pytest.raises(mrql.Error, match="aliases over 20,000 times"):
        oracle.engine.sql(f"SELECT 0 AS a0, {items}")
