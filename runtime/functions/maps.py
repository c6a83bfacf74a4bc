"""Map construction and lookup."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mrql.common.errors import Error
from mrql.planner.expressions import Expr, Literal
from mrql.planner.types import (
    BOOLEAN,
    NULL,
    UBIGINT,
    Type,
    make_list_type,
    make_map_type,
    make_struct_type,
)
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.lists import Lists
from mrql.runtime.columnar.literals import Value
from mrql.runtime.expressions.call_context import Invocation
from mrql.runtime.expressions.registry import macro, make_call, scalar
from mrql.runtime.expressions.signatures import ANY_STRUCT, K, V
from mrql.runtime.functions.list_search import match_items
from mrql.runtime.functions.structs import make_struct
from mrql.runtime.kernels.array_types import Mask
from mrql.runtime.keys.list_items import assign_item_ids, build_maps

MAP = make_map_type(K, V)
_ENTRY_FIELD_NAMES = ("key", "value")


def _get_entry_field(maps: Array, field_index: int) -> Lists:
    entries = Lists.from_array(maps)
    return entries.replace_items(entries.items.field(field_index))


def _match_key(maps: Array, key: Value) -> tuple[Lists, Mask]:
    return _get_entry_field(maps, 1), match_items(_get_entry_field(maps, 0), key)


@macro("map", [], returns=MAP)
def make_empty_map() -> Expr:
    """An empty map."""
    return Literal((), make_map_type(NULL, NULL))


@scalar("map", [make_list_type(K), make_list_type(V)], returns=MAP, can_raise=True)
def make_map(call: Invocation, keys: Array, values: Array) -> Array:
    """A map from a list of keys and one of values; also `MAP {key: value, …}`."""
    row_indices = np.arange(call.length)
    key_lists, value_lists = (
        Lists.from_array(arrays.take(operand, row_indices, call.valid))
        for operand in (keys, values)
    )
    call.raise_if_any(
        key_lists.lengths != value_lists.lengths, "a map needs as many values as keys"
    )
    return build_maps(key_lists, value_lists.items, call.type)


def _infer_map_type(arguments: Sequence[Expr]) -> Type:
    entry_type = arguments[0].type.item
    if entry_type != NULL and len(entry_type.children) != len(_ENTRY_FIELD_NAMES):
        raise Error("each entry of a map is a struct of a key and a value")
    return make_map_type(*entry_type.children or (NULL, NULL))


@scalar("map_from_entries", [make_list_type(ANY_STRUCT)], returns=_infer_map_type, can_raise=True)
def map_from_entries(call: Invocation, entries: Array) -> Array:
    """A map from a list of (key, value) structs."""
    lists = Lists.from_array(entries)
    keys, values = (
        [lists.items] * 2 if call.argument_types[0].item == NULL else lists.items.flatten()
    )
    return build_maps(lists.replace_items(keys), values, call.type)


@scalar(
    "map_entries",
    [MAP],
    returns=make_list_type(make_struct_type(zip(_ENTRY_FIELD_NAMES, (K, V), strict=True))),
)
def map_entries(call: Invocation, maps: Array) -> Array:
    """The list of `{key, value}` structs."""
    entries = Lists.from_array(maps)
    return entries.replace_items(
        arrays.from_fields(entries.items.flatten(), _ENTRY_FIELD_NAMES)
    ).to_array()


@scalar("map_keys", [MAP], returns=make_list_type(K))
def map_keys(call: Invocation, maps: Array) -> Array:
    """The list of keys."""
    return _get_entry_field(maps, 0).to_array()


@scalar("map_values", [MAP], returns=make_list_type(V))
def map_values(call: Invocation, maps: Array) -> Array:
    """The list of values."""
    return _get_entry_field(maps, 1).to_array()


@scalar("cardinality", [MAP], returns=UBIGINT)
def cardinality(call: Invocation, maps: Array) -> Array:
    """The number of entries."""
    return call.make_result(Lists.from_array(maps).lengths.astype(np.uint64))


@scalar("map_extract_value array_extract struct_extract", [MAP, K], returns=V, scalar_args=[1])
def map_extract_value(call: Invocation, maps: Array, key: Value) -> Array:
    """`map[key]`: the key's value, or NULL."""
    values, matches = _match_key(maps, key)
    first_indices, has_match = values.find_first(matches)
    return arrays.take(values.items, first_indices * has_match, has_match)


@scalar(
    "map_extract element_at", [MAP, K], returns=make_list_type(V), scalar_args=[1], strict=False
)
def map_extract(call: Invocation, maps: Array, key: Value) -> Array:
    """A list of the key's value, or an empty list."""
    values, matches = _match_key(maps, key)
    return values.filter_items(matches).to_array()


@macro("map_contains contains", [MAP, K], returns=BOOLEAN)
def map_contains(maps: Expr, key: Expr) -> Expr:
    """Whether the map has the key."""
    return make_call("list_contains", make_call("map_keys", maps), key)


@macro("map_contains_value", [MAP, V], returns=BOOLEAN)
def map_contains_value(maps: Expr, value: Expr) -> Expr:
    """Whether any key has the value."""
    return make_call("list_contains", make_call("map_values", maps), value)


@macro("map_contains_entry", [MAP, K, V], returns=BOOLEAN)
def map_contains_entry(maps: Expr, key: Expr, value: Expr) -> Expr:
    """Whether the key has the value."""
    return make_call(
        "list_contains",
        make_call("map_entries", maps),
        make_struct(_ENTRY_FIELD_NAMES, (key, value)),
    )


@scalar("map_concat", [MAP, MAP], rest=MAP, returns=MAP, strict=False)
def map_concat(call: Invocation, *maps: Array) -> Array:
    """The entries of all the maps. For a duplicate key, the last value is used."""
    maps_by_row = Lists.from_columns(maps)
    entries = replace(maps_by_row.flatten(), valid=maps_by_row.drop_nulls().lengths > 0)
    keys, values = entries.items.flatten()
    key_ids, is_first = assign_item_ids(entries.replace_items(keys))
    last_indices = np.zeros(is_first.sum(), np.int64)
    np.maximum.at(last_indices, key_ids, np.arange(len(key_ids)))
    return build_maps(
        entries.replace_items(keys).filter_items(is_first),
        arrays.take(values, last_indices),
        call.type,
    )
