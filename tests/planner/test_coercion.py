"""Implicit type coercion, compared with DuckDB."""

import itertools

import duckdb
import pytest

import mrql
from mrql.common.errors import Error
from mrql.planner import coercion, types
from mrql.planner.expressions import Column, Literal
from mrql.runtime.expressions.registry import resolve_function
from mrql.runtime.expressions.signatures import INTEGERS
from tests.support.oracle import connect_duckdb

NUMERIC_TYPES = [
    *INTEGERS,
    types.FLOAT,
    types.DOUBLE,
    types.make_decimal_type(4, 2),
    types.make_decimal_type(38, 30),
]
OTHER_TYPES = [
    *(types.BOOLEAN, types.VARCHAR, types.DATE, types.TIMESTAMP, types.TIMESTAMPTZ, types.INTERVAL),
    *(types.make_list_type(types.INTEGER), types.make_list_type(types.DOUBLE)),
    types.make_struct_type([("a", types.INTEGER)]),
    types.make_struct_type([("b", types.DATE), ("a", types.DOUBLE)]),
]
LITERALS = {str(value): coercion.make_integer_literal(value) for value in (1, -1, 300, 2**40)}


def make_operands(data_types):
    return {
        **{f"c{i}": Column("c", data_type) for i, data_type in enumerate(data_types)},
        **LITERALS,
    }


def find_type_mismatches(data_types, template, resolve_type):
    connection = connect_duckdb()
    connection.execute(
        f"CREATE TABLE t({', '.join(f'c{i} {k}' for i, k in enumerate(data_types))})"
    )
    for (a, left), (b, right) in itertools.combinations(make_operands(data_types).items(), 2):
        try:
            expected = str(connection.sql(f"SELECT {template.format(a, b)} FROM t").types[0])
        except duckdb.Error:
            expected = None
        try:
            actual = str(resolve_type([left, right]))
        except Error:
            actual = None
        if actual != expected:
            formatted = template.format(left.type, b if b in LITERALS else right.type)
            yield f"{formatted}: {actual}, not {expected}"


def test_common_types_match_duckdb():
    assert not list(
        find_type_mismatches(
            NUMERIC_TYPES + OTHER_TYPES, "coalesce({}, {})", coercion.resolve_common_type
        )
    )


@pytest.mark.parametrize("operator", ["+", "*", "/", "//", "%"])
def test_arithmetic_result_types_match_duckdb(operator):
    def resolve_type(arguments):
        return resolve_function(operator, arguments).type

    assert not list(find_type_mismatches(NUMERIC_TYPES, f"{{}} {operator} {{}}", resolve_type))


def test_comparison_preserves_decimal_scale():
    precise, wide = (
        Column("a", types.make_decimal_type(38, 30)),
        Column("b", types.make_decimal_type(38, 0)),
    )
    assert coercion.make_comparison("=", precise, wide).left.type.scale == 30


def test_ordering_text_against_a_number_requires_a_literal():
    number, text = Column("n", types.INTEGER), Column("s", types.VARCHAR)
    assert coercion.make_comparison("=", number, text).right.type == types.INTEGER
    assert (
        coercion.make_comparison("<", number, Literal("5", types.VARCHAR, True)).right.type
        == number.type
    )
    with pytest.raises(Error, match="cannot compare values of type INTEGER and VARCHAR"):
        coercion.make_comparison("<", number, text)


@pytest.mark.parametrize(
    ("expression", "text", "expected"),
    [
        ("$x + 1", "41", "42"),
        ("$x + 2", "1.25", "3.25"),
        ("abs($x)", "-1e-3", "0.001"),
        ("year($x)", "2024-05-06", "2024"),
        ("$x + INTERVAL 1 HOUR", "2024-05-06 10:30:00", "2024-05-06 11:30:00"),
        ("DATE '2024-05-06' - $x", "6", "2024-04-30"),
        ("DATE '2024-05-06' + $x", "2 days", "2024-05-08 00:00:00"),
    ],
)
def test_overload_resolution_preserves_untyped_parameters(expression, text, expected):
    with mrql.Engine(workers=1) as engine:
        result = engine.sql(f"SELECT ({expression})::VARCHAR AS y", params={"x": text})
        assert result.to_arrow()["y"].to_pylist() == [expected]
