"""A syntax error reports its span and its cause."""

import pytest

from mrql.common.errors import Error
from mrql.grammar.parser import MAX_DEPTH, MAX_SCRIPT_LENGTH, parse_script


def get_parse_error(text):
    with pytest.raises(Error) as caught:
        parse_script(text)
    return caught.value


@pytest.mark.parametrize(
    ("text", "span_text", "message"),
    [
        ("SELEC 1", "SELEC", "did you mean SELECT"),
        ("SELECT a FORM t", "t", 'did you mean FROM for "FORM"'),
        ("SELECT a FROM t WHERE;", ";", "expected an expression"),
        ("SELECT (a + 1 FROM t", "FROM", 'expected ")" or ","'),
        ("SELECT CASE WHEN a 1 END", "1", "expected THEN, but"),
        ("SELECT a FROM", "", "a table, a 'file' or a subquery, but found the end of the text"),
        ("SELECT a < b < c", "<", "comparisons do not chain"),
        ("SELECT order FROM t", "order", 'write "order"'),
        ("SELECT a, group FROM t", "FROM", 'write "group"'),
        ("FROM data/x.csv", "/", "single quotes"),
        ("FROM t |> WHER a", "WHER", "a pipe operator"),
        ("WITH t AS (ITERATE (FROM a) STEP (FROM t)) FROM t", ")", "expected MAX or UNTIL"),
        ("SELECT 'a", "'a", "string is never closed"),
        ("SELECT 1 /* /* */", "/* /* */", "comment is never closed"),
        ("SELECT 0x1F", "0", "a number is directly followed by a name"),
        ("SELECT \x1b", "\x1b", 'found "\\x1b"'),
        ("SELECT '\udcff'", "\udcff", "not valid UTF-8"),
        ("FROM t; UPDATE t SET a = 1", "UPDATE", "UPDATE is not supported"),
        ("FROM a POSITIONAL JOIN b", "POSITIONAL", "POSITIONAL JOIN is not supported"),
        ("FROM a POSITIONAL JOIN b", "POSITIONAL", "POSITIONAL JOIN is not supported"),
        ("CREATE TABLE t (a INT PRIMARY KEY)", "PRIMARY", "PRIMARY KEY is not supported"),
        ("COPY t FROM 'a.csv'", "FROM", "COPY … FROM is not supported"),
        ("SELECT a COLLATE nocase", "COLLATE", "COLLATE is not supported"),
        ("FROM t LIMIT 10%", "", "LIMIT … % is not supported"),
    ],
)
def test_error_has_expected_span_and_message(text, span_text, message):
    error = get_parse_error(text)
    assert error.span.text == span_text
    assert message in str(error)


@pytest.mark.parametrize(
    "text",
    [
        "SELECT " + "(" * 10_000,
        "SELECT " + "NOT " * (MAX_DEPTH + 1) + "a",
        "SELECT a" + " + a" * 5000,
        "FROM (" * MAX_DEPTH + "FROM t" + ")" * MAX_DEPTH,
    ],
    ids=["parentheses", "prefixes", "a sum", "subqueries"],
)
def test_nesting_depth_is_limited(text):
    assert f"more than {MAX_DEPTH} levels" in get_parse_error(text).message


def test_script_length_is_limited():
    assert (
        f"the limit is {MAX_SCRIPT_LENGTH:,}"
        in get_parse_error("x" * (MAX_SCRIPT_LENGTH + 1)).message
    )
