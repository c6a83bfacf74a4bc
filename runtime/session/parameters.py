"""Python values as the parameters of a query."""

from collections.abc import Mapping

import pyarrow as pa

from mrql.common.errors import Error
from mrql.planner import types
from mrql.planner.binding import literals
from mrql.planner.coercion import make_integer_literal
from mrql.planner.expressions import Literal
from mrql.runtime.casts.arrow_conversion import to_sql_type, to_storage
from mrql.runtime.columnar.literals import from_array


def bind_parameters(values: Mapping[str, object] | None) -> dict[str, Literal]:
    """A `str` becomes an untyped literal, like a quoted string: its context determines its type."""
    if not isinstance(values, Mapping | None):
        raise Error("params must map names to values, as in {'day': '2024-01-31'}")
    return {str(name).lower(): _make_literal(name, value) for name, value in (values or {}).items()}


def _make_literal(name: str, value: object) -> Literal:
    try:
        if isinstance(value, str):
            return literals.make_text_literal(value.encode().decode())
        if isinstance(value, int) and not isinstance(value, bool):
            return make_integer_literal(value)
        if isinstance(value, float):
            return Literal(float(value), types.DOUBLE)
        array = pa.array([value])
    except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
        raise Error(f"the value of ${name} has no SQL type: {error}") from None
    data_type = to_sql_type(array.type)
    return Literal(from_array(to_storage(array, data_type), data_type)[0], data_type)
