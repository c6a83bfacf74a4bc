"""List reductions: any aggregate over a list's items, and vector distances."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mrql.common.errors import Error
from mrql.planner.expressions import Column, Expr, Literal
from mrql.planner.plan import AggregateCall
from mrql.planner.types import DOUBLE, FLOAT, VARCHAR, Type, make_list_type
from mrql.runtime.aggregates import Accumulator, resolve_aggregate
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.batch import Batch
from mrql.runtime.columnar.lists import Lists
from mrql.runtime.columnar.literals import get_dtype
from mrql.runtime.expressions.call_context import Invocation
from mrql.runtime.expressions.constants import evaluate_constant_argument
from mrql.runtime.expressions.evaluator import evaluate
from mrql.runtime.expressions.registry import ALL_ARGS, macro, make_call, scalar
from mrql.runtime.expressions.signatures import ANY
from mrql.runtime.functions.lists import LIST
from mrql.runtime.kernels.array_types import Floats

_AGGREGATES = """any_value approx_count_distinct avg bit_and bit_or bit_xor bool_and bool_or count
entropy first histogram kurtosis kurtosis_pop last mad max median min mode product sem skewness
stddev_pop stddev_samp string_agg sum var_pop var_samp"""


def _resolve_list_aggregate(arguments: Sequence[Expr]) -> tuple[AggregateCall, Column]:
    items, function, *others = arguments
    name, item = (
        evaluate_constant_argument(function, "the aggregate's name"),
        Column("item", items.type.item),
    )
    constants = [
        Literal(evaluate_constant_argument(a, "an aggregate's argument"), a.type) for a in others
    ]
    if (call := resolve_aggregate((name or "").lower(), [item, *constants])) is None:
        raise Error(f'there is no aggregate named "{name}"')
    return call, item


def _infer_result_type(arguments: Sequence[Expr]) -> Type:
    return _resolve_list_aggregate(arguments)[0].type


@scalar(
    "list_aggregate list_aggr array_aggregate array_aggr aggregate",
    [LIST, VARCHAR],
    rest=ANY,
    returns=_infer_result_type,
    constant_args=ALL_ARGS[1:],
    can_raise=True,
)
def list_aggregate(call: Invocation, items: Array, *constants: object) -> Array:
    """The aggregate of that name over the items: `list_aggregate(list, 'string_agg', '-')`."""
    lists = Lists.from_array(items)
    aggregate, item = _resolve_list_aggregate(call.expr.arguments)
    item_batch, column = (
        Batch({item: lists.items}, len(lists.items)),
        Column("item", aggregate.arguments[0].type),
    )
    inputs = item_batch.extend({column: evaluate(aggregate.arguments[0], item_batch, call.context)})
    accumulator = Accumulator(
        replace(aggregate, arguments=(column, *aggregate.arguments[1:])), call.context
    )
    if inputs.length:
        accumulator.update(inputs, lists.parent_indices, call.length)
    return arrays.take(accumulator.finish(call.length), np.arange(call.length), lists.valid)


def _register_shorthand(name: str) -> None:
    @macro(f"list_{name}", [LIST], help=f"The aggregate `{name}` over the items.")
    def expand_macro(items: Expr) -> Expr:
        return make_call("list_aggregate", items, Literal(name, VARCHAR))


for _name in _AGGREGATES.split():
    _register_shorthand(_name)


def _compute_vector_metric(call: Invocation, left: Array, right: Array) -> Array:
    row_indices = np.arange(call.length)
    first, second = (
        Lists.from_array(arrays.take(operand, row_indices, call.valid)) for operand in (left, right)
    )
    call.raise_if_any(first.lengths != second.lengths, "the vectors must be of one length")
    if first.items.null_count or second.items.null_count:
        raise Error("a vector must not contain NULL")
    x, y = arrays.get_values(first.items), arrays.get_values(second.items)

    def compute_dot_product(a: Floats, b: Floats) -> Floats:
        return np.bincount(first.parent_indices, a * b, call.length).astype(get_dtype(call.type))

    match call.expr.name:
        case "list_distance":
            return call.make_result(np.sqrt(compute_dot_product(differences := x - y, differences)))
        case "list_dot_product":
            return call.make_result(compute_dot_product(x, y))
        case "list_negative_dot_product":
            return call.make_result(-compute_dot_product(x, y))
    cosines = np.clip(
        compute_dot_product(x, y) / np.sqrt(compute_dot_product(x, x) * compute_dot_product(y, y)),
        -1,
        1,
    )
    is_distance = call.expr.name == "list_cosine_distance"
    return call.make_result(1 - cosines if is_distance else cosines, first.lengths > 0)


for _names, _help in {
    "list_distance array_distance <->": "The Euclidean distance between two vectors.",
    "list_dot_product list_inner_product array_dot_product array_inner_product": "The dot product.",
    "list_negative_dot_product list_negative_inner_product": "Minus the dot product.",
    "list_cosine_similarity array_cosine_similarity": "The cosine of two vectors' angle.",
    "list_cosine_distance array_cosine_distance <=>": "One minus the cosine of two vectors' angle.",
}.items():
    for _data_type in (DOUBLE, FLOAT):
        scalar(
            _names, [make_list_type(_data_type)] * 2, returns=_data_type, can_raise=True, help=_help
        )(_compute_vector_metric)
