"""The oracle fails on every kind of difference between two results."""

import pytest

from tests.support.oracle import SUBQUERY_NAMES, Oracle, is_same_value


@pytest.fixture(scope="module")
def oracle():
    with Oracle() as oracle:
        yield oracle


@pytest.mark.parametrize(
    ("query", "like", "message"),
    [
        ("SELECT 1 AS a", "SELECT 1 AS b", "column name 'a', expected 'b'"),
        ("SELECT 1 AS a", "SELECT 1 AS A", "column name 'a', expected 'A'"),
        ("SELECT 1 AS a LIMIT 0", "SELECT 1 AS a, 2 LIMIT 0", "1 columns, expected 2"),
        ("SELECT 1 AS a", "SELECT 2 AS a", "first difference"),
        ("SELECT 1 AS a", "SELECT 1 AS a FROM range(2)", "1 rows, expected 2"),
        ("SELECT sum(1)::INTEGER AS a", "SELECT sum(1) AS a", "INTEGER, expected HUGEINT"),
    ],
)
def test_check_fails_on_different_results(oracle, query, like, message):
    with pytest.raises(AssertionError, match=message):
        oracle.check(query, like=like)


@pytest.mark.parametrize(
    ("actual_type", "expected_type"),
    [
        ("INTEGER", "BIGINT"),
        ("BIGINT", "HUGEINT"),
        ("HUGEINT", "DECIMAL(38, 0)"),
        ("DECIMAL(9, 2)", "DECIMAL(10, 2)"),
        ("VARCHAR", "JSON"),
        ("INTEGER[]", "INTEGER"),
        ("INTEGER", "INTEGER[]"),
        ("INTEGER[]", "BIGINT[]"),
        ("MAP(INTEGER, DATE)", "MAP(INTEGER, TIME)"),
        ("STRUCT(a INTEGER)", "STRUCT(a BIGINT)"),
        ("STRUCT(a INTEGER)", "STRUCT(b INTEGER)"),
        ("STRUCT(a INTEGER)", "STRUCT(a INTEGER, b INTEGER)"),
        ("STRUCT(a STRUCT(b DATE))[]", "STRUCT(a STRUCT(c DATE))[]"),
    ],
)
def test_check_fails_on_different_types_and_field_names(oracle, actual_type, expected_type):
    with pytest.raises(AssertionError, match="column 'a' has type"):
        oracle.check(f"SELECT NULL::{actual_type} AS a", like=f"SELECT NULL::{expected_type} AS a")


def test_check_accepts_the_documented_type_differences(oracle):
    oracle.check("SELECT sum(1) AS a, count_if(true) AS b, NULL AS c, [1, 2]::INTEGER[2] AS d")


def test_ignored_names_applies_only_to_matching_columns(oracle):
    query = "SELECT (SELECT 1 + 1), 2 AS a"
    oracle.check(query, ignored_names=SUBQUERY_NAMES)
    with pytest.raises(AssertionError, match="column name 'a'"):
        oracle.check(query, like="SELECT (SELECT 1 + 1), 2 AS b", ignored_names=SUBQUERY_NAMES)


def test_struct_values_compare_field_names():
    assert not is_same_value({"a": 1}, {"b": 1})
