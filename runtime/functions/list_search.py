"""Functions that compare a list's items: searching, sets and sorting."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrql.common.errors import Error
from mrql.planner.expressions import Expr, Literal
from mrql.planner.types import BIGINT, BOOLEAN, INTEGER, UBIGINT, VARCHAR, make_list_type
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.lists import Lists, zero_nulls
from mrql.runtime.columnar.literals import Value, broadcast, is_scalar
from mrql.runtime.expressions.call_context import Invocation
from mrql.runtime.expressions.registry import macro, make_call, scalar
from mrql.runtime.expressions.signatures import T
from mrql.runtime.functions.lists import LIST
from mrql.runtime.kernels.array_types import Ints, Mask
from mrql.runtime.keys.encoding import ASCENDING, encode_sortable_bytes
from mrql.runtime.keys.hash_table import KeyTable
from mrql.runtime.keys.list_items import assign_item_ids, get_item_keys
from mrql.runtime.keys.sorting import argsort_rows

_SORT_SIGNATURES = ([LIST], [LIST, VARCHAR], [LIST, VARCHAR, VARCHAR])
_DESCENDING = {"asc": False, "ascending": False, "desc": True, "descending": True}
_NULLS_FIRST = {"nulls first": True, "nulls last": False}


def match_items(lists: Lists, value: Value) -> Mask:
    """Return the mask of items equal to their row's `value`. NULL equals NULL; NaN equals NaN."""
    items, needles = lists.items, broadcast(value, 1)
    comparable = arrays.is_bytes(needles.type) or pa.types.is_integer(needles.type)
    if needles.null_count or not comparable:
        items, needles = (encode_sortable_bytes([column]) for column in (items, needles))
    needles = needles[0] if is_scalar(value) else arrays.take(needles, lists.parent_indices)
    return arrays.get_true_mask(pc.equal(items, needles))


def _deduplicate_items(items: Array) -> Lists:
    lists = Lists.from_array(items).drop_nulls()
    return lists.filter_items(assign_item_ids(lists)[1])


def _is_member(lists: Lists, others: Array) -> Mask:
    table = KeyTable()
    table.insert(get_item_keys(Lists.from_array(others)), store_keys=False)
    return table.lookup(get_item_keys(lists)) >= 0 if len(lists.items) else np.zeros(0, np.bool_)


@scalar(
    "list_contains list_has array_contains array_has contains",
    [LIST, T],
    returns=BOOLEAN,
    scalar_args=[1],
    strict=False,
)
def list_contains(call: Invocation, items: Array, value: Value) -> Array:
    """Whether the list contains the value; also `value IN list`."""
    lists = Lists.from_array(items)
    # For an empty list the result is false, even if `value` is NULL.
    valid = None if call.valid is None else call.valid | zero_nulls(lists.lengths == 0, lists.valid)
    return arrays.from_values(lists.count_true(match_items(lists, value)) > 0, valid=valid)


@scalar(
    "list_position list_indexof array_position array_indexof",
    [LIST, T],
    returns=INTEGER,
    scalar_args=[1],
    strict=False,
)
def list_position(call: Invocation, items: Array, value: Value) -> Array:
    """The first position of the value, which may be NULL; NULL if it has none."""
    lists = Lists.from_array(items)
    first_indices, has_match = lists.find_first(match_items(lists, value))
    return arrays.from_values((first_indices - lists.starts + 1).astype(np.int32), valid=has_match)


@scalar("list_has_any array_has_any &&", [LIST, LIST], returns=BOOLEAN)
def list_has_any(call: Invocation, items: Array, others: Array) -> Array:
    """Whether the lists have a common item, other than NULL."""
    needles = Lists.from_array(others).drop_nulls()
    return call.make_result(needles.count_true(_is_member(needles, items)) > 0)


@scalar("list_has_all array_has_all @>", [LIST, LIST], returns=BOOLEAN)
def list_has_all(call: Invocation, items: Array, others: Array) -> Array:
    """Whether the first list contains every item of the second, other than NULL."""
    needles = Lists.from_array(others).drop_nulls()
    return call.make_result(needles.count_true(_is_member(needles, items)) == needles.lengths)


@macro("<@", [LIST, LIST], returns=BOOLEAN)
def is_contained_by(subset: Expr, superset: Expr) -> Expr:
    """Whether the second list contains every item of the first, other than NULL."""
    return make_call("list_has_all", superset, subset)


@scalar("list_distinct array_distinct", [LIST], returns=LIST, accepts_dictionary=True)
def list_distinct(call: Invocation, items: Array) -> Array:
    """The list without duplicates and NULLs, in order of first appearance."""
    return _deduplicate_items(items).to_array()


@scalar("list_unique array_unique", [LIST], returns=UBIGINT, accepts_dictionary=True)
def list_unique(call: Invocation, items: Array) -> Array:
    """The number of distinct items, other than NULL."""
    return call.make_result(_deduplicate_items(items).lengths.astype(np.uint64))


@scalar("list_intersect array_intersect", [LIST, LIST], returns=LIST, strict=False)
def list_intersect(call: Invocation, items: Array, others: Array) -> Array:
    """The distinct items that both lists contain, other than NULL."""
    lists = _deduplicate_items(items)
    return lists.filter_items(_is_member(lists, others)).to_array()


def _get_sort_order(lists: Lists, direction: str, nulls: str) -> Ints:
    descending, nulls_first = _DESCENDING.get(direction.lower()), _NULLS_FIRST.get(nulls.lower())
    if descending is None or nulls_first is None:
        raise Error("a list sorts by 'ASC' or 'DESC', with 'NULLS FIRST' or 'NULLS LAST'")
    return argsort_rows(get_item_keys(lists), [ASCENDING, (descending, nulls_first)])


@scalar(
    "list_sort array_sort",
    *_SORT_SIGNATURES,
    returns=LIST,
    constant_args=[1, 2],
    accepts_dictionary=True,
)
def list_sort(
    call: Invocation, items: Array, direction: str = "asc", nulls: str = "nulls last"
) -> Array:
    """The list in order: 'ASC' or 'DESC', then 'NULLS LAST' or 'NULLS FIRST'."""
    lists = Lists.from_array(items)
    return lists.gather_items(_get_sort_order(lists, direction, nulls), lists.lengths).to_array()


@macro("list_reverse_sort array_reverse_sort", [LIST], [LIST, VARCHAR], returns=LIST)
def list_reverse_sort(items: Expr, *nulls: Expr) -> Expr:
    """The list in descending order."""
    return make_call("list_sort", items, Literal("DESC", VARCHAR), *nulls)


@scalar(
    "list_grade_up array_grade_up grade_up",
    *_SORT_SIGNATURES,
    returns=make_list_type(BIGINT),
    constant_args=[1, 2],
)
def list_grade_up(
    call: Invocation, items: Array, direction: str = "asc", nulls: str = "nulls last"
) -> Array:
    """The positions of the items, in the order in which `list_sort` would put them."""
    lists = Lists.from_array(items)
    positions = lists.positions[_get_sort_order(lists, direction, nulls)]
    return lists.replace_items(arrays.from_values(positions)).to_array()
