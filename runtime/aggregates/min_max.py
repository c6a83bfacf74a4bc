"""Aggregates that select rows: the minimum, the maximum, the first and the last."""

from collections.abc import Sequence
from typing import Any

from mrql.common.errors import Error
from mrql.planner.expressions import Expr
from mrql.planner.types import BIGINT, BOOLEAN, Type, make_list_type
from mrql.runtime.aggregates.aggregate_function import AggregateFunction, AggregateSetup, OrderKey
from mrql.runtime.aggregates.buffered_state import FirstRowAggregate, make_top_aggregate
from mrql.runtime.aggregates.fixed_state import MinMaxAggregate
from mrql.runtime.aggregates.order_keys import is_word_sized
from mrql.runtime.aggregates.registry import aggregate
from mrql.runtime.columnar.physical_types import get_storage_type
from mrql.runtime.expressions.constants import evaluate_constant_argument
from mrql.runtime.expressions.signatures import ANY, T

_BY_KEY_TRAITS: dict[str, Any] = {"returns": T, "ordered": True, "idempotent": True}


def resolve_top_type(arguments: Sequence[Expr]) -> Type:
    """Return the result type of a call whose last argument is the maximum list length."""
    count = evaluate_constant_argument(arguments[-1], "the number of values")
    if count is None or count < 1:
        raise Error("the number of values must be at least 1")
    return make_list_type(arguments[0].type)


def _is_max(setup: AggregateSetup) -> bool:
    return "max" in setup.call.name or setup.call.name == "bool_or"


@aggregate("min", [T], returns=T, idempotent=True, help="The least value.")
@aggregate("max", [T], returns=T, idempotent=True, help="The greatest value.")
@aggregate("bool_and", [BOOLEAN], returns=BOOLEAN, idempotent=True, help="Whether all are true.")
@aggregate("bool_or", [BOOLEAN], returns=BOOLEAN, idempotent=True, help="Whether any is true.")
def _build_min_max(setup: AggregateSetup) -> AggregateFunction:
    if is_word_sized(arrow_type := get_storage_type(setup.call.type)):
        return MinMaxAggregate(arrow_type, _is_max(setup))
    return FirstRowAggregate(setup.data_types, [OrderKey(0)], last=_is_max(setup))


@aggregate(
    "min", [ANY, BIGINT], returns=resolve_top_type, value_count=1, help="The n least values."
)
@aggregate(
    "max", [ANY, BIGINT], returns=resolve_top_type, value_count=1, help="The n greatest values."
)
def _build_top_n(setup: AggregateSetup) -> AggregateFunction:
    return make_top_aggregate(setup.data_types, [OrderKey(0, _is_max(setup))], *setup.constants)


def _get_key_order(setup: AggregateSetup) -> list[OrderKey]:
    return [OrderKey(1, _is_max(setup)), *setup.order]


@aggregate(
    "arg_min argmin min_by", [T, ANY], **_BY_KEY_TRAITS, help="The value with the least key."
)
@aggregate(
    "arg_max argmax max_by", [T, ANY], **_BY_KEY_TRAITS, help="The value with the greatest key."
)
@aggregate(
    "arg_min_null", [T, ANY], **_BY_KEY_TRAITS, skip_nulls=[1], help="As `arg_min`, even if NULL."
)
@aggregate(
    "arg_max_null", [T, ANY], **_BY_KEY_TRAITS, skip_nulls=[1], help="As `arg_max`, even if NULL."
)
def _build_arg_min_max(setup: AggregateSetup) -> AggregateFunction:
    return FirstRowAggregate(setup.data_types, _get_key_order(setup))


_TOP_BY_KEY_TRAITS: dict[str, Any] = {
    "returns": resolve_top_type,
    "value_count": 2,
    "ordered": True,
}


@aggregate(
    "arg_min argmin min_by", [ANY, ANY, BIGINT], **_TOP_BY_KEY_TRAITS, help="The n with least keys."
)
@aggregate(
    "arg_max argmax max_by",
    [ANY, ANY, BIGINT],
    **_TOP_BY_KEY_TRAITS,
    help="The n with greatest keys.",
)
def _build_arg_top_n(setup: AggregateSetup) -> AggregateFunction:
    return make_top_aggregate(setup.data_types, _get_key_order(setup), *setup.constants)


@aggregate("any_value", [T], **_BY_KEY_TRAITS, help="The first value that is not NULL.")
@aggregate(
    "first arbitrary", [T], **_BY_KEY_TRAITS, skip_nulls=[], help="The first value, even if NULL."
)
@aggregate(
    "last", [T], returns=T, ordered=True, skip_nulls=[], help="The last value, even if NULL."
)
def _build_first_last(setup: AggregateSetup) -> AggregateFunction:
    return FirstRowAggregate(setup.data_types, setup.order, last=setup.call.name == "last")
