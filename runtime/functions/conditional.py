"""Conditional functions, `typeof` and `try`."""

import re
from functools import partial

import pyarrow.compute as pc

from mrql.planner import coercion
from mrql.planner.expressions import Case, Coalesce, Expr, Literal
from mrql.planner.types import BOOLEAN, NULL, VARCHAR
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.expressions import comparisons
from mrql.runtime.expressions.call_context import Invocation
from mrql.runtime.expressions.registry import macro, scalar
from mrql.runtime.expressions.signatures import ANY, T


@macro("coalesce", [T], rest=T, returns=T)
def coalesce(*values: Expr) -> Expr:
    """The first value that is not NULL."""
    return Coalesce(values) if len(values) > 1 else values[0]


@macro("ifnull", [T, T], returns=T)
def ifnull(value: Expr, fallback: Expr) -> Expr:
    """The first value, or the second if that is NULL."""
    return Coalesce((value, fallback))


@macro("if", [ANY, T, T], returns=T)
def if_else(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    """The second argument where the first is true, and else the third."""
    return Case((coercion.cast(condition, BOOLEAN), then, otherwise))


@macro("nullif", [ANY, ANY])
def nullif(value: Expr, other: Expr) -> Expr:
    """The first value, or NULL if it equals the second."""
    typed_value = coercion.cast(value, value.type)
    return Case(
        (coercion.make_comparison("=", value, other), Literal(None, value.type), typed_value)
    )


def _select_extreme(comparison: str, call: Invocation, extreme: Array, *others: Array) -> Array:
    for other in others:
        should_replace = comparisons.compare_values(
            comparison, other, extreme, call.type, call.length
        )
        if extreme.null_count:
            should_replace |= comparisons.is_null(extreme, call.length)
        if (valid := arrays.get_validity(other)) is not None:
            should_replace &= valid
        extreme = (
            other
            if call.type == NULL
            else pc.if_else(arrays.from_values(should_replace), other, extreme)
        )
    return extreme


for _name, _comparison, _adjective in (("greatest", ">", "largest"), ("least", "<", "smallest")):
    _help = f"The {_adjective} of the values that are not NULL."
    scalar(_name, [T], rest=T, returns=T, help=_help, strict=False)(
        partial(_select_extreme, _comparison)
    )


@macro("typeof", [ANY], returns=VARCHAR)
def typeof(value: Expr) -> Expr:
    """The name of the value's type."""
    return Literal(re.sub(r"\bNULL\b", '"NULL"', str(value.type)), VARCHAR)


@scalar("try", [T], returns=T, strict=False)
def try_value(call: Invocation, value: Array) -> Array:
    """The value, or NULL in the rows where computing it is an error."""
    return value  # The evaluator has already replaced errors with NULL.
