"""List construction, slicing and transformation."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrql.common.errors import Error
from mrql.planner.coercion import can_cast_implicitly, cast
from mrql.planner.expressions import Expr, Lambda, Literal
from mrql.planner.types import BIGINT, BOOLEAN, VARCHAR, Type, make_list_type, make_struct_type
from mrql.runtime.casts import cast_array
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.lists import Lists, concat_ranges, zero_nulls
from mrql.runtime.columnar.literals import Value, get_numbers
from mrql.runtime.columnar.physical_types import get_storage_type
from mrql.runtime.expressions.call_context import Invocation, LambdaFunction
from mrql.runtime.expressions.registry import macro, make_call, scalar
from mrql.runtime.expressions.signatures import ANY, LAMBDA, ResolvedTypes, T
from mrql.runtime.functions.size_limits import check_result_size
from mrql.runtime.functions.text import get_slice_bounds
from mrql.runtime.kernels.array_types import Ints
from mrql.runtime.strings import text

LIST, ANY_LIST = make_list_type(T), make_list_type(ANY)
_ITEM_BYTES = 16  # An item, and the index that gathers it.


@scalar("list_value list_pack array_value", [], rest=T, returns=LIST, strict=False)
def list_value(call: Invocation, *items: Array) -> Array:
    """A list: `[a, b, …]`."""
    if not items:
        return Lists(np.zeros(call.length + 1, np.int64), pa.nulls(0)).to_array()
    return Lists.from_columns(items).to_array()


@scalar(
    "length len array_length char_length character_length",
    [LIST],
    returns=BIGINT,
    accepts_dictionary=True,
)
def length(call: Invocation, items: Array) -> Array:
    """The number of items."""
    return pc.list_value_length(items).cast(pa.int64())


@macro("array_length", [LIST, BIGINT], returns=BIGINT)
def array_length(items: Expr, dimension: Expr) -> Expr:
    """The number of items. The dimension must be 1."""
    if dimension != Literal(1, BIGINT):
        raise Error("array_length takes only the dimension 1")
    return make_call("length", items)


@scalar(
    "array_extract list_extract list_element",
    [LIST, BIGINT],
    returns=T,
    scalar_args=[1],
    accepts_dictionary=True,
)
def list_extract(call: Invocation, items: Array, position: Value) -> Array:
    """`list[position]`, from 1, or from the end if negative; NULL if there is no such item."""
    return Lists.from_array(items).take_item(get_numbers(position), call.valid)


def _slice_with_step(call: Invocation, lists: Lists, first: Ints, last: Ints, steps: Ints) -> Array:
    forward = steps >= 0
    low, high = np.where(forward, first, last), np.where(forward, last, first)
    starts, stops = get_slice_bounds(lists.lengths, low, high)
    strides = np.maximum(np.abs(steps), 1)
    counts = zero_nulls(-(np.minimum(starts - stops, 0) // strides), call.valid)
    call.raise_if_any((steps == 0) & (counts > 0), "the step of a slice must not be zero")
    first_indices = lists.starts + np.where(forward, starts, stops - 1)
    indices = concat_ranges(first_indices, counts, int(steps[0]) if len(steps) == 1 else steps)
    return replace(lists.gather_items(indices, counts), valid=call.valid).to_array()


@scalar(
    "array_slice list_slice",
    [LIST, BIGINT, BIGINT],
    returns=LIST,
    scalar_args=[1, 2],
    accepts_dictionary=True,
)
@scalar(
    "array_slice list_slice",
    [LIST, BIGINT, BIGINT, BIGINT],
    returns=LIST,
    scalar_args=[1, 2, 3],
    accepts_dictionary=True,
    can_raise=True,
)
def list_slice(
    call: Invocation, items: Array, first: Value, last: Value, step: Value = None
) -> Array:
    """`list[first:last:step]`: the items at those positions and between."""
    steps = (
        np.ones(1, np.int64) if step is None else np.clip(get_numbers(step), -(1 << 32), 1 << 32)
    )
    return _slice_with_step(
        call, Lists.from_array(items), get_numbers(first), get_numbers(last), steps
    )


def _make_slice(items: Expr, *bounds: int) -> Expr:
    return make_call("array_slice", items, *[Literal(bound, BIGINT) for bound in bounds])


@macro("list_reverse array_reverse", [LIST], returns=LIST)
def list_reverse(items: Expr) -> Expr:
    """The list reversed."""
    return _make_slice(items, -1, 1, -1)


@macro("array_pop_back", [LIST], returns=LIST)
def array_pop_back(items: Expr) -> Expr:
    """The list without its last item."""
    return _make_slice(items, 1, -2)


@macro("array_pop_front", [LIST], returns=LIST)
def array_pop_front(items: Expr) -> Expr:
    """The list without its first item."""
    return _make_slice(items, 2, -1)


@scalar(
    "list_concat list_cat array_concat array_cat", [LIST], rest=LIST, returns=LIST, strict=False
)
def list_concat(call: Invocation, *lists: Array) -> Array:
    """The lists concatenated, skipping NULLs."""
    return Lists.from_columns(lists).flatten().to_array()


@scalar("||", [LIST, LIST], returns=LIST)
def concatenate_lists(call: Invocation, left: Array, right: Array) -> Array:
    """The two lists concatenated; NULL if either is NULL."""
    return replace(Lists.from_columns([left, right]).flatten(), valid=call.valid).to_array()


# Must follow the list overload: at equal cost, the first registered overload is selected.
@macro("||", [ANY, ANY], returns=VARCHAR)
def concatenate_as_text(left: Expr, right: Expr) -> Expr:
    """Any two values concatenated as text."""
    if "LIST" in (left.type.name, right.type.name):
        raise Error(f"cannot concatenate {left.type} and {right.type}", hint="add a CAST")
    return make_call("||", cast(left, VARCHAR), cast(right, VARCHAR))


@macro("list_append array_append array_push_back", [LIST, T], returns=LIST)
def list_append(items: Expr, item: Expr) -> Expr:
    """The list with one more item at its end."""
    return make_call("list_concat", items, make_call("list_value", item))


@macro("list_prepend array_prepend", [T, LIST], returns=LIST)
def list_prepend(item: Expr, items: Expr) -> Expr:
    """The list with one more item at its start."""
    return make_call("list_concat", make_call("list_value", item), items)


@macro("array_push_front", [LIST, T], returns=LIST)
def array_push_front(items: Expr, item: Expr) -> Expr:
    """The list with one more item at its start."""
    return list_prepend(item, items)


@scalar("flatten", [make_list_type(LIST)], returns=LIST, accepts_dictionary=True)
def flatten(call: Invocation, lists: Array) -> Array:
    """The items of a list's lists."""
    return Lists.from_array(lists).flatten().to_array()


@scalar("repeat", [LIST, BIGINT], returns=LIST, can_raise=True)
def repeat(call: Invocation, items: Array, count: Array) -> Array:
    """The list repeated `count` times."""
    lengths = Lists.from_array(items).lengths
    counts = zero_nulls(np.maximum(arrays.get_values(count), 0) * (lengths > 0), call.valid)
    check_result_size(call, counts.astype(np.float64) * lengths, _ITEM_BYTES)
    copies = arrays.take(items, np.repeat(np.arange(call.length), counts))
    return Lists(arrays.to_offsets(counts), copies, call.valid).flatten().to_array()


def _resize_lists(lists: Lists, lengths: Ints) -> Lists:
    indices = concat_ranges(0, lengths)
    in_bounds = indices < np.repeat(lists.lengths, lengths)
    return lists.gather_items(indices + np.repeat(lists.starts, lengths), lengths, in_bounds)


@scalar(
    "list_resize array_resize",
    [LIST, BIGINT],
    [LIST, BIGINT, T],
    returns=LIST,
    strict=False,
    can_raise=True,
)
def list_resize(call: Invocation, items: Array, size: Array, fill_value: Array = None) -> Array:
    """The list truncated to `size`, or padded to it with NULL or `fill_value`."""
    lists = Lists.from_array(items)
    sizes = zero_nulls(arrays.get_values(size), arrays.get_validity(size))
    if (sizes < 0).any():
        raise Error("the size of a list must not be negative")
    lengths = zero_nulls(sizes, lists.valid)
    check_result_size(call, lengths, _ITEM_BYTES)
    if fill_value is None:
        return _resize_lists(lists, lengths).to_array()
    padding_counts = np.maximum(lengths - lists.lengths, 0)
    padding = Lists(
        arrays.to_offsets(padding_counts),
        arrays.take(fill_value, np.repeat(np.arange(call.length), padding_counts)),
    )
    padded = Lists.from_columns([items, padding.to_array()]).flatten()
    return _resize_lists(replace(padded, valid=lists.valid), lengths).to_array()


def _infer_zip_type(arguments: Sequence[Expr]) -> Type:
    return make_list_type(
        make_struct_type(("", a.type.item) for a in arguments if a.type != BOOLEAN)
    )


@scalar(
    "list_zip array_zip",
    *[[ANY_LIST] * count + [BOOLEAN] for count in (2, 3)],
    returns=_infer_zip_type,
    strict=False,
)
@scalar("list_zip array_zip", [ANY_LIST], rest=ANY_LIST, returns=_infer_zip_type, strict=False)
def list_zip(call: Invocation, *columns: Array) -> Array:
    """Structs of the items at each position, to the longest list, or with true the shortest."""
    field_count = len(call.type.item.children)
    lists = [Lists.from_array(column) for column in columns[:field_count]]
    sizes = np.array([operand.lengths for operand in lists])
    use_shortest = len(columns) > field_count and arrays.get_true_mask(columns[-1])
    lengths = np.where(use_shortest, sizes.min(axis=0), sizes.max(axis=0))
    fields = [_resize_lists(operand, lengths).items for operand in lists]
    return Lists(
        arrays.to_offsets(lengths), arrays.from_fields(fields, [""] * field_count)
    ).to_array()


def _select_items(call: Invocation, lists: Lists, selectors: Lists, positions: Ints) -> Array:
    in_bounds = (positions >= 1) & (positions <= lists.lengths[selectors.parent_indices])
    selected = lists.gather_items(
        lists.starts[selectors.parent_indices] + positions - 1, selectors.lengths, in_bounds
    )
    return replace(selected, valid=call.valid).to_array()


def _validate_selectors(call: Invocation, column: Array) -> Lists:
    selectors = Lists.from_array(column)
    if (valid := arrays.get_validity(selectors.items)) is not None:
        call.raise_if_any(
            selectors.count_true(~valid) > 0, f"{call.expr.name} cannot select by NULL"
        )
    return selectors


@scalar("list_select array_select", [LIST, make_list_type(BIGINT)], returns=LIST, can_raise=True)
def list_select(call: Invocation, items: Array, positions: Array) -> Array:
    """The items at `positions`."""
    selectors = _validate_selectors(call, positions)
    return _select_items(
        call, Lists.from_array(items), selectors, arrays.get_values(selectors.items)
    )


@scalar("list_where array_where", [LIST, make_list_type(BOOLEAN)], returns=LIST, can_raise=True)
def list_where(call: Invocation, items: Array, mask: Array) -> Array:
    """The items at the positions where `mask` is true."""
    flags = _validate_selectors(call, mask)
    selected = arrays.get_true_mask(flags.items)
    return _select_items(
        call, Lists.from_array(items), flags.filter_items(selected), flags.positions[selected]
    )


@scalar(
    "array_to_string",
    [make_list_type(VARCHAR), VARCHAR],
    returns=VARCHAR,
    strict=False,
    scalar_args=[1],
)
def array_to_string(call: Invocation, items: Array, separator: Value) -> Array:
    """The items with a separator between them, skipping NULLs; NULL if all are."""
    lists = Lists.from_array(items)
    non_null = lists.drop_nulls()
    valid = zero_nulls((non_null.lengths > 0) | (lists.lengths == 0), lists.valid)
    separator = pc.coalesce(separator, text.make_scalar(","))
    return text.join_lists(replace(non_null, valid=valid), separator)


@macro("array_to_string", [ANY_LIST, VARCHAR], returns=VARCHAR)
def any_array_to_string(items: Expr, separator: Expr) -> Expr:
    """Any items, as text, with a separator between them."""
    return make_call("array_to_string", cast(items, make_list_type(VARCHAR)), separator)


def _apply_lambda(call: Invocation, lists: Lists, body: LambdaFunction) -> Array:
    function = call.expr.arguments[1]
    assert isinstance(function, Lambda)
    if not len(lists.items):
        return pa.nulls(0, get_storage_type(function.type))
    positions = [arrays.from_values(lists.positions)] if len(function.parameters) > 1 else []
    return body([lists.items, *positions], lists.parent_indices)


@scalar(
    "list_transform array_transform list_apply array_apply apply",
    [LIST, LAMBDA],
    returns=lambda arguments: make_list_type(arguments[1].type),
    accepts_dictionary=True,
)
def list_transform(call: Invocation, items: Array, body: LambdaFunction) -> Array:
    """The value of `lambda x: …` or `lambda x, position: …` for each item."""
    lists = Lists.from_array(items)
    return lists.replace_items(_apply_lambda(call, lists, body)).to_array()


@scalar("list_filter array_filter filter", [LIST, LAMBDA], returns=LIST, accepts_dictionary=True)
def list_filter(call: Invocation, items: Array, body: LambdaFunction) -> Array:
    """The items for which `lambda x: …` or `lambda x, position: …` is true."""
    lists = Lists.from_array(items)
    predicate_values = _cast_lambda_results(call, _apply_lambda(call, lists, body), BOOLEAN)
    return lists.filter_items(arrays.get_true_mask(predicate_values)).to_array()


def _cast_lambda_results(call: Invocation, results: Array, target: Type) -> Array:
    """Cast `results` from the lambda's return type to `target`."""
    return cast_array(results, call.argument_types[1], target, call.context.settings)


def _infer_reduce_types(arguments: Sequence[Expr]) -> ResolvedTypes:
    items, function, *initial = arguments
    assert isinstance(function, Lambda)
    if len(function.parameters) < 2:
        raise Error("the lambda of list_reduce takes an accumulator and an item")
    accumulator_type = function.parameters[0].type
    if not all(can_cast_implicitly(value.type, accumulator_type) for value in (function, *initial)):
        raise Error(
            f"the accumulator of this list_reduce is {accumulator_type}",
            hint="CAST the list to a wider type",
        )
    return ResolvedTypes([items.type, LAMBDA, *[accumulator_type] * len(initial)], accumulator_type)


@scalar(
    "list_reduce array_reduce reduce",
    [LIST, LAMBDA],
    [LIST, LAMBDA, ANY],
    returns=_infer_reduce_types,
    strict=False,
    can_raise=True,
)
def list_reduce(
    call: Invocation, items: Array, body: LambdaFunction, initial: Array = None
) -> Array:
    """The items folded by `lambda total, x: …`, from the first of them or from `initial`."""
    lists = Lists.from_array(items)
    if initial is None:
        call.raise_if_any(lists.lengths == 0, "list_reduce of an empty list needs an initial value")
        first_items = lists.take_item(np.ones(1, np.int64))
        accumulators = cast_array(
            first_items, call.argument_types[0].item, call.type, call.context.settings
        )
    else:
        accumulators = initial
    # Sort by descending length, so that `active_rows` is a prefix at each step.
    row_indices = np.argsort(-lists.lengths, kind="stable")
    accumulators, finished = arrays.take(accumulators, row_indices), []
    for index in range(initial is None, lists.lengths.max()):
        active_rows = row_indices[: len(accumulators)]
        active_rows = active_rows[lists.lengths[active_rows] > index]
        finished.append(accumulators[len(active_rows) :])
        item = arrays.take(lists.items, lists.starts[active_rows] + index)
        position = arrays.from_values(np.full(len(active_rows), index + 1))
        accumulators = _cast_lambda_results(
            call, body([accumulators[: len(active_rows)], item, position], active_rows), call.type
        )
    return arrays.take(
        arrays.concat([accumulators, *reversed(finished)]), np.argsort(row_indices), lists.valid
    )
