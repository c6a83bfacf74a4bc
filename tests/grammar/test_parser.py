"""The parser produces the expected syntax tree."""

import re
from decimal import Decimal

import pytest

from mrql.common.errors import Error
from mrql.grammar import syntax
from mrql.grammar.parser import get_keywords, is_complete, parse_script, parse_type
from mrql.grammar.words import FUNCTION_ONLY, RESERVED
from tests.support.corpora import require_corpus
from tests.support.oracle import connect_duckdb


def parse_expression(text):
    (item,) = parse_script(f"SELECT {text}")[0].items
    return item.expression


EQUIVALENT_EXPRESSIONS = {
    "a::INT[]": "CAST(a AS int[3])",
    "DATE '2024-01-31'": "'2024-01-31'::date",
    "timestamp with time zone '2024-01-31'": "'2024-01-31'::timestamptz",
    "a::DOUBLE PRECISION": "a::double",
    "a::timestamp(3) without time zone": "a::timestamp(3)",
    "INTERVAL '1 day'": "'1 day'::interval",
    "INTERVAL '3' month": "to_months(3)",
    "INTERVAL 1.5 SECONDS": "to_seconds(1.5::double)",
    "INTERVAL (n) day": "to_days(trunc(n::double)::bigint)",
    "extract(YEAR FROM d)": "date_part('year', d)",
    "substring(s FROM 2 FOR 3)": "substring(s, 2, 3)",
    "substring(s FOR 3)": "substring(s, 1, 3)",
    "position('a' IN s)": "instr(s, 'a')",
    "trim(LEADING 'x' FROM s)": "ltrim(s, 'x')",
    "trim(BOTH FROM s)": "trim(s)",
    "t.s.upper().left(2)": "LEFT(upper(t.s), 2)",
    "[1, 2,]": "list_value(1, 2)",
    "{a: 1, 'b c': 2}": 'struct_pack(a := 1, "b c" => 2)',
    "MAP {1: 'a'}": "map([1], ['a'])",
    "l[2:]": "array_slice(l, 2, -1)",
    "l[:-:-1]": "array_slice(l, -1, 1, -1)",
    "l[1].f": "struct_extract(array_extract(l, 1), 'f')",
    "[x + 1 FOR x IN l IF x]": "list_transform(list_filter(l, lambda x: x), lambda x: x + 1)",
    "list_filter(j -> 'a', x -> x -> 'b' = 1)": "list_filter(j->'a', lambda x: (x->'b') = 1)",
    "l.list_reduce((a, b) -> a + b)": "list_reduce(l, lambda a, b: a + b)",
    "coalesce(a, j -> 'k')": "coalesce(a, json_extract(j, 'k'))",
    "j -> 'a' ->> 'b' || 'c'": "json_extract_string(json_extract(j, 'a'), 'b') || 'c'",
    "j -> 'a' || 'b'": "json_extract(j, 'a' || 'b')",
    "a NOT IN (1)": "NOT a IN ((1))",
    "a IN t.l": "contains(t.l, a)",
    "a IN ((SELECT 1))": "a = ANY (SELECT 1)",
    "a > ALL (l)": "NOT a <= SOME (SELECT unnest(l))",
    "a IS TRUE": "a::boolean IS NOT DISTINCT FROM true",
    "a IS NULL::int": "(a ISNULL)::int",
    "z AT TIME ZONE 'UTC'": "timezone('UTC', z)",
    "percentile_cont(0.5) WITHIN GROUP (ORDER BY a)": "quantile_cont(a, 0.5)",
    "sum(a) OVER (ROWS 1 PRECEDING)": "sum(a) OVER (ROWS BETWEEN 1 PRECEDING AND CURRENT ROW)",
    r"E'it\'s\x41\101\t'": "'it''sAA\t'",
    "$tag$ $$ ' $tag$": "' $$ '' '",
    "1 /* a /* nested */ comment */ + -- more\r\n 1_000": "1 + 1000",
}
EQUIVALENT_STATEMENTS = {
    "FROM t": "SELECT * FROM t",
    "\ufeffFROM t\r\nSELECT a, WHERE b;;": "select a from t where b",
    "TABLE main.t": "FROM t",
    "FROM sales.csv": "FROM 'sales.csv'",
    "SELECT n: a FROM x: t": "SELECT a n FROM t AS x",
    "FROM a, LATERAL (FROM b)": "FROM a CROSS JOIN ((FROM b))",
    "FROM a, b JOIN c ON p": "FROM a, (b INNER JOIN c ON p)",
    "FROM a JOIN b LEFT JOIN c ON p ON q": "FROM a JOIN (b LEFT OUTER JOIN c ON p) ON q",
    "FROM VALUES (1), (2) t(a)": "FROM (VALUES (1), (2)) AS t(a)",
    "FROM read_csv('a', Header = true)": "FROM read_csv('a', header := true)",
    "FROM t USING SAMPLE 5% (system, 7)": "FROM t TABLESAMPLE system(5 PERCENT) REPEATABLE (7)",
    "FROM t GROUP BY ROLLUP (a, (b, c))": "FROM t GROUP BY GROUPING SETS ((a, b, c), a, ())",
    "FROM t GROUP BY CUBE (a, b)": "FROM t GROUP BY GROUPING SETS ((a, b), a, b, ())",
    "FROM t OFFSET 2 ROWS FETCH FIRST 3 ROWS ONLY": "FROM t LIMIT 3 OFFSET 2",
    "FROM t CLUSTER BY a INTO 4": "FROM t DISTRIBUTE BY a INTO 4 SORT BY a",
    "FROM a UNION FROM b INTERSECT FROM c": "(FROM a) UNION DISTINCT (FROM b INTERSECT FROM c)",
    "FROM a EXCEPT FROM b EXCEPT FROM c": "(FROM a EXCEPT FROM b) EXCEPT FROM c",
    "PIVOT t ON y IN (a, 2 AS b) USING sum(v)": "FROM t PIVOT (sum(v) FOR y IN ('a', 2 b))",
    "UNPIVOT t ON a, b INTO NAME n VALUE v": "FROM t UNPIVOT (v FOR n IN (a, b))",
    "DESCRIBE t": "DESCRIBE SELECT * FROM t",
    "COPY t (a) TO 'x' WITH (FORMAT csv)": "COPY (SELECT a FROM t) TO 'x' (format 'csv')",
    "SET TIME ZONE 'UTC'": "SET TimeZone TO UTC",
    "CREATE TEMP TABLE t (a INT NULL)": "CREATE TABLE t (a int)",
    "WITH x AS NOT MATERIALIZED (FROM t) FROM x": "WITH x AS (FROM t) FROM x",
}


@pytest.mark.parametrize(("text", "other"), EQUIVALENT_EXPRESSIONS.items())
def test_equivalent_expressions_parse_to_equal_trees(text, other):
    assert parse_expression(text) == parse_expression(other)


@pytest.mark.parametrize(("text", "other"), EQUIVALENT_STATEMENTS.items())
def test_equivalent_statements_parse_to_equal_trees(text, other):
    assert parse_script(text) == parse_script(other)


@pytest.mark.parametrize(
    ("text", "kind", "value"),
    [
        ("-9223372036854775808", "integer", -(2**63)),
        ("-0." + "1" * 37, "decimal", Decimal("-0." + "1" * 37)),
        ("9" * 40, "double", 1e40),
        ("1.e3", "double", 1000.0),
        ("'é''\\n'", "string", "é'\\n"),
    ],
)
def test_literal_has_expected_kind_and_value(text, kind, value):
    literal = parse_expression(text)
    assert (literal.kind, literal.value) == (kind, value)


def test_span_covers_the_source_text():
    product = parse_expression("(a + 1) * f(b,\n c)")
    assert [node.span.text for node in (product, *product.arguments)] == [
        "(a + 1) * f(b,\n c)",
        "a + 1",
        "f(b,\n c)",
    ]


def test_nested_type_parses():
    (record,) = parse_type('STRUCT(year DECIMAL(9, 2), "A b" MAP(text, int))[]').children
    assert record.field_names == ("year", "A b")
    assert [(c.name, c.modifiers, len(c.children)) for c in record.children] == [
        ("decimal", (9, 2), 0),
        ("map", (), 2),
    ]


def test_every_pipe_operator_parses():
    (query,) = parse_script("""
        FROM t |> EXTEND a b |> SET a = 1 |> DROP b |> RENAME a AS c |> AS u |> WHERE c
        |> LEFT JOIN v USING (c) |> UNION ALL (FROM v), (FROM w) |> DISTINCT
        |> AGGREGATE count(*) n GROUP BY c |> DISTRIBUTE BY RANGE (c DESC) INTO 3 SORT BY n
        |> MAP f(c) |> REDUCE g(n) BY c SORT BY n |> SELECT c |> ORDER BY c LIMIT 1""")
    assert " ".join(type(step).__name__.removeprefix("Pipe") for step in query.operators) == (
        "Select Edit Edit Edit As Where Join SetOperation Select Aggregate OrderLimit Map Reduce "
        "Select OrderLimit"
    )
    assert query.operators[10].distribution.by_range


def test_iterate_clauses_parse():
    (query,) = parse_script(
        "WITH t AS (ITERATE (FROM a) STEP (FROM t) UNTIL (FROM b) MAX 9) FROM t"
    )
    loop = query.tables[0].query
    assert [loop.start, loop.step, loop.until] == parse_script("FROM a; FROM t; FROM b")
    assert loop.max_rounds.value == 9


def test_keywords_unreserved_in_duckdb_are_identifiers():
    connection = connect_duckdb()
    keyword_query = "SELECT upper(keyword_name) FROM duckdb_keywords() WHERE keyword_category IN ?"
    reserved_rows = connection.execute(keyword_query, [["reserved", "type_function"]]).fetchall()
    assert {word for (word,) in reserved_rows} >= RESERVED | FUNCTION_ONLY
    template = """
        WITH {0} AS (FROM t {0}) SELECT {0}, {0}.{0} AS {0}, f({0} + 1) OVER (ORDER BY {0})
        FROM {0} JOIN u {0} ON {0} WHERE {0} GROUP BY {0} ORDER BY {0} LIMIT 1"""
    for word in get_keywords() - RESERVED - FUNCTION_ONLY | {"day"}:
        assert parse_script(template.format(word)) == parse_script(template.format(f'"{word}"')), (
            word
        )


def test_reserved_word_is_an_identifier_after_dot_or_as():
    assert parse_script("SELECT t.order AS from FROM t") == parse_script(
        'SELECT t."order" AS "from" FROM t'
    )


def test_long_lists_and_chains_are_flat():
    assert len(parse_expression(f"a IN ({', '.join(['1'] * 100_000)})").arguments) == 100_001
    assert len(parse_expression(" OR ".join(["a = 1"] * 1000)).arguments) == 1000
    assert len(parse_script(" UNION ALL ".join(["SELECT 1"] * 1000))[0].operands) == 1000


@pytest.mark.parametrize(
    ("text", "expected"),
    [("a; -- end", True), ("a", False), ("a ';", False), ("a -- ;", False), ("a; /* ;", False)],
)
def test_is_complete_requires_a_final_semicolon(text, expected):
    assert is_complete(text) == expected


def test_benchmark_queries_parse():
    paths = list(require_corpus().rglob("*.sql"))
    assert len(paths) > 121
    for path in paths:
        assert isinstance(parse_script(path.read_text())[-1], syntax.Statement)


def test_deleted_or_duplicated_token_parses_or_raises_error():
    texts = [*EQUIVALENT_STATEMENTS, *(f"SELECT {text}" for text in EQUIVALENT_EXPRESSIONS)]
    for text in texts:
        for token in re.finditer(r"\w+|\S", text):
            before, after = text[: token.start()], text[token.end() :]
            for mutated in (before, before + after, f"{before}{token[0]} {token[0]}{after}"):
                try:
                    parse_script(mutated)
                except Error as error:
                    assert error.span and not re.search(r"<\w+>", error.message), mutated
