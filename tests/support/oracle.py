"""Run the same SQL on mrql and on DuckDB, and compare the results."""

import datetime
import math
import re
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

import mrql

RELATIVE_TOLERANCE = 1e-9
# For `ignored_names`: mrql names a subquery by its source text, and DuckDB reformats it.
SUBQUERY_NAMES = r"\((SELECT|WITH) "

_INTEGER_SUM = re.compile(r"\b(sum|count_if)\s*\(", re.IGNORECASE)


def connect_duckdb():
    connection = duckdb.connect(config={"autoinstall_known_extensions": "false", "threads": "1"})
    connection.execute("SET TimeZone = 'UTC'")
    return connection


class Oracle:
    """An mrql engine and a DuckDB connection with the same tables."""

    def __init__(self, tables=None, **options):
        self.engine = mrql.Engine(**{"workers": 1, **options})
        self.duckdb = connect_duckdb()
        for name, table in (tables or {}).items():
            self.register(name, table)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.engine.__exit__(*exception)
        self.duckdb.close()

    def register(self, name, table):
        """Register `table`, an Arrow table or a file path, in both engines."""
        self.engine.register(name, table)
        if isinstance(table, pa.Table):
            # Copy the table: filters pushed into an Arrow scan use Arrow's NaN semantics.
            self.duckdb.register("incoming", table)
            self.duckdb.execute(f'CREATE OR REPLACE TABLE "{name}" AS FROM incoming')
            self.duckdb.unregister("incoming")
        else:
            self.duckdb.execute(f"CREATE OR REPLACE VIEW \"{name}\" AS FROM '{table}'")

    def execute(self, script):
        """Run `script` in both engines and discard the results."""
        self.duckdb.execute(script)
        self.engine.sql(script)

    def check(self, query, *, ordered=False, like=None, params=None, ignored_names=None):
        """Assert that both engines return the same schema and rows, and return mrql's table.

        DuckDB runs `like` instead of `query`, if given. A column's name is not compared if
        DuckDB's name for it matches the regular expression `ignored_names`.
        """
        relation = self.duckdb.sql(like or query, params=params)
        result = self.engine.sql(query, params=params)
        assert_same_schema(result.fields, relation, query, ignored_names)
        actual, expected = result.to_arrow(), relation.to_arrow_table()
        assert actual.column_names == [field.name for field in result.fields], query
        assert_same_rows(to_rows(actual), to_rows(expected), ordered=ordered, context=query)
        return actual

    def check_fails(self, query, match=None):
        """Assert that `query` fails in both engines, and return mrql's error."""
        with pytest.raises(duckdb.Error):
            self.duckdb.execute(query).fetchall()
        with pytest.raises(mrql.Error, match=match) as caught:
            self.engine.sql(query).to_arrow()
        return caught.value


def assert_same_schema(fields, relation, query, ignored_names=None):
    """Compare mrql's `fields` with the column names and SQL types of DuckDB's `relation`."""
    assert len(fields) == len(relation.columns), (
        f"{query}\n{len(fields)} columns, expected {len(relation.columns)}"
    )
    has_sum = bool(_INTEGER_SUM.search(query))
    for field, name, duckdb_type in zip(fields, relation.columns, relation.types, strict=True):
        assert field.name == name or (ignored_names and re.search(ignored_names, name)), (
            f"{query}\ncolumn name {field.name!r}, expected {name!r}"
        )
        assert _is_same_type(field.type, duckdb_type, has_sum), (
            f"{query}\ncolumn {name!r} has type {field.type}, expected {duckdb_type}"
        )


def _is_same_type(actual, expected, has_sum):
    """Compare types recursively, up to the "Differences from DuckDB" in docs/language.md."""
    if actual.is_nested:
        type_ids = {"LIST": ("list", "array"), "MAP": ("map",), "STRUCT": ("struct", "tuple")}
        if expected.id not in type_ids[actual.name]:
            return False
        children = expected.children[:1] if expected.id == "array" else expected.children
        if actual.name == "STRUCT" and list(actual.field_names) != [name for name, _ in children]:
            return False
        pairs = zip(actual.children, children, strict=True)
        return all(_is_same_type(child, other, has_sum) for child, (_, other) in pairs)
    if has_sum and (actual.name, expected.id) == ("BIGINT", "hugeint"):
        return True
    return str(actual) == str(expected).strip('"')  # DuckDB quotes the type NULL.


def to_rows(table):
    """Return the rows of `table` as tuples, since column names may repeat."""
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def assert_same_rows(actual, expected, *, ordered=False, context=""):
    if not ordered:
        actual, expected = sorted(actual, key=_make_sort_key), sorted(expected, key=_make_sort_key)
    mismatches = [pair for pair in zip(actual, expected, strict=False) if not is_same_value(*pair)]
    if mismatches or len(actual) != len(expected):
        actual_row, expected_row = (
            mismatches[0]
            if mismatches
            else (actual[len(expected) :][:1], expected[len(actual) :][:1])
        )
        raise AssertionError(
            f"{context}\n{len(actual)} rows, expected {len(expected)}; the first difference:\n"
            f"     got {actual_row}\nexpected {expected_row}"
        )


def is_same_value(actual, expected):
    """Compare recursively. NaN equals NaN, and floats may differ by RELATIVE_TOLERANCE.

    0.0 equals -0.0, as in SQL: either may be the key of a group that contains both.
    """
    if isinstance(actual, dict) and isinstance(expected, dict):
        return is_same_value(list(actual.items()), list(expected.items()))
    if isinstance(actual, list | tuple) and isinstance(expected, list | tuple):
        return len(actual) == len(expected) and all(
            map(is_same_value, actual, expected, strict=True)
        )
    if isinstance(actual, float) and isinstance(expected, float):
        is_close = math.isclose(actual, expected, rel_tol=RELATIVE_TOLERANCE, abs_tol=1e-12)
        return is_close or (math.isnan(actual) and math.isnan(expected))
    is_same_type = all(
        isinstance(actual, python_type) == isinstance(expected, python_type)
        for python_type in (bool, float)
    )
    return is_same_type and actual == expected


def _make_sort_key(value):
    """Return a sort key for any value. Floats are rounded so that near-equal ones tie."""
    match value:
        case None:
            return (0,)
        case float() if math.isnan(value):
            return (1,)
        case float():
            return (2, float(f"{value:.7g}") if abs(value) > 1e-12 else 0.0)
        case int() | Decimal():
            return (2, value)
        case dict():
            return _make_sort_key(list(value.values()))
        case list() | tuple():
            return (3, [_make_sort_key(item) for item in value])
        case datetime.datetime() if value.tzinfo is not None:
            return (4, str(value.astimezone(datetime.UTC)))
    return (4, str(value))
