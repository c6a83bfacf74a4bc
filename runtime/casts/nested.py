"""Casts of lists, structs and maps: between nested types, and to and from text."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrql.common.errors import Error
from mrql.planner import types
from mrql.planner.coercion import is_unnamed_struct, match_struct_fields
from mrql.planner.types import VARCHAR, Type
from mrql.runtime.columnar import arrays, literals
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.physical_types import get_storage_type
from mrql.runtime.kernels.array_types import Ints, Mask
from mrql.runtime.kernels.nested_text import split_items
from mrql.runtime.keys.hash_table import KeyTable
from mrql.runtime.strings.text import concatenate_rows, make_scalar

type CastChild = Callable[[Array, Type, Type], Array]

_NEEDS_QUOTES = r"""(?i)^$|^\s|\s$|^null$|[\[\]{}(),:='"\\]"""


def cast_nested(array: Array, source: Type, target: Type, cast: CastChild) -> Array:
    if target.is_text:
        return _format_nested(array, source, cast)
    if source.is_text:
        return _parse_nested(pc.ascii_trim_whitespace(array), target, cast)
    valid = arrays.get_validity(array)
    if source.name == "STRUCT":
        return (_struct_to_map if target.name == "MAP" else _cast_struct)(
            array, source, target, cast
        )
    offsets, items = arrays.get_list_parts(array)
    if source.name == "LIST":
        return arrays.from_list_parts(offsets, cast(items, source.item, target.item), valid)
    keys, values = map(cast, items.flatten(), source.children, target.children, strict=False)
    return _build_maps(offsets, keys, values, valid, target)


def _build_structs(
    children: Sequence[Array], valid: Mask | None, data_type: Type, length: int
) -> Array:
    children = [arrays.decode_dictionary(child) for child in children]
    return pa.Array.from_buffers(
        get_storage_type(data_type), length, [arrays.pack_bitmap(valid)], children=children
    )


def _build_maps(
    offsets: Ints, keys: Array, values: Array, valid: Mask | None, data_type: Type
) -> Array:
    if keys.null_count:
        raise Error("a map's keys cannot be NULL")
    parent_indices = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    key_table = KeyTable()
    key_table.insert([arrays.from_values(parent_indices), keys])
    if key_table.count < len(keys):
        raise Error("a map's keys must be unique")
    arrow_type = get_storage_type(data_type)
    entries = arrays.make_map_entries(keys, values, arrow_type)
    return arrays.from_list_parts(offsets, entries, valid, arrow_type)


def _cast_struct(array: Array, source: Type, target: Type, cast: CastChild) -> Array:
    fields = array.flatten()
    children = [
        pa.nulls(len(array), get_storage_type(data_type))
        if index is None
        else cast(fields[index], source.children[index], data_type)
        for index, data_type in zip(
            match_struct_fields(source, target) or (), target.children, strict=True
        )
    ]
    return _build_structs(children, arrays.get_validity(array), target, len(array))


def _struct_to_map(array: Array, source: Type, target: Type, cast: CastChild) -> Array:
    key_type, value_type = target.children
    pairs = zip(array.flatten(), source.children, strict=True)
    columns = pa.concat_arrays([cast(field, data_type, value_type) for field, data_type in pairs])
    valid = arrays.get_values(array.is_valid())
    row_indices, field_indices = np.nonzero(np.repeat(valid[:, None], len(source.children), axis=1))
    names = arrays.take(literals.to_array(source.field_names, VARCHAR), field_indices)
    values = arrays.take(columns, field_indices * len(array) + row_indices)
    offsets = arrays.to_offsets(valid * len(source.children))
    return _build_maps(offsets, cast(names, VARCHAR, key_type), values, valid, target)


def _quote_strings(text: Array) -> Array:
    escaped = pc.replace_substring(pc.replace_substring(text, "\\", "\\\\"), "'", "\\'")
    return concatenate_rows(["'", escaped, "'"])


def _format_items(items: Array, data_type: Type, cast: CastChild) -> Array:
    text = arrays.decode_dictionary(cast(items, data_type, VARCHAR))
    if not (data_type.is_nested or data_type.is_numeric or data_type == types.JSON):
        needs_quotes = pc.match_substring_regex(text, _NEEDS_QUOTES)
        if needs_quotes.true_count:
            text = pc.if_else(needs_quotes, _quote_strings(text), text)
    return pc.coalesce(text, make_scalar("NULL"))


def _format_nested(array: Array, data_type: Type, cast: CastChild) -> Array:
    if data_type.name == "STRUCT":
        return _format_structs(array, data_type, cast)
    offsets, items = arrays.get_list_parts(array)
    if data_type.name == "LIST":
        formatted, brackets = _format_items(items, data_type.item, cast), "[]"
    else:
        keys, values = (
            _format_items(*pair, cast)
            for pair in zip(items.flatten(), data_type.children, strict=True)
        )
        formatted, brackets = concatenate_rows([keys, "=", values]), "{}"
    lists = arrays.from_list_parts(offsets, formatted, arrays.get_validity(array))
    return concatenate_rows([brackets[0], pc.binary_join(lists, make_scalar(", ")), brackets[1]])


def _format_structs(array: Array, data_type: Type, cast: CastChild) -> Array:
    unnamed = is_unnamed_struct(data_type) and bool(data_type.children)
    labels = _quote_strings(literals.to_array(data_type.field_names, VARCHAR)).to_pylist()
    parts = [literals.broadcast(make_scalar("(" if unnamed else "{"), len(array))]
    for index, (field, child) in enumerate(zip(array.flatten(), data_type.children, strict=True)):
        label = "" if unnamed else f"{labels[index]}: "
        parts += [", " * bool(index) + label, _format_items(field, child, cast)]
    parts.append("}" if not unnamed else ",)" if len(data_type.children) == 1 else ")")
    return arrays.from_text_parts(
        *arrays.get_text_parts(concatenate_rows(parts)), arrays.get_validity(array)
    )


class _SplitItems(NamedTuple):
    """The items of each well-formed row; keys and values alternate."""

    offsets: Ints
    texts: Array
    is_valid: Mask

    def take_alternating(self, start: int) -> Array:
        return arrays.take(self.texts, np.arange(start, len(self.texts), 2))


def _tokenize_items(text: Array, delimiters: bytes) -> _SplitItems:
    offsets, data = arrays.get_text_parts(text)
    capacity = int(offsets[-1] - offsets[0]) + 1
    counts, is_valid = np.empty(len(text), np.int64), arrays.get_values(text.is_valid()).copy()
    ends, quoted, out = (
        np.zeros(capacity + 1, np.int64),
        np.empty(capacity, bool),
        np.empty(capacity, np.uint8),
    )
    split_items(
        offsets, data, np.array(list(delimiters), np.uint8), counts, is_valid, ends, quoted, out
    )
    item_count = counts.sum()
    items = arrays.from_text_parts(ends[: item_count + 1], out)
    present = quoted[:item_count] | arrays.get_values(
        pc.not_equal(pc.ascii_lower(items), make_scalar("null"))
    )
    texts = arrays.from_text_parts(ends[: item_count + 1], out, present)
    return _SplitItems(arrays.to_offsets(counts), texts, is_valid)


def _parse_nested(text: Array, target: Type, cast: CastChild) -> Array:
    if target.name == "STRUCT":
        return _parse_structs(text, target, cast)
    if target.name == "LIST":
        offsets, texts, is_valid = _tokenize_items(text, b"[],")
        return arrays.from_list_parts(offsets, cast(texts, VARCHAR, target.item), is_valid)
    items = _tokenize_items(text, b"{}=")
    keys, values = (cast(items.take_alternating(i), VARCHAR, target.children[i]) for i in range(2))
    return _build_maps(items.offsets // 2, keys, values, items.is_valid, target)


def _parse_structs(text: Array, target: Type, cast: CastChild) -> Array:
    """Parse `{name: value}`, or the positional form `(value, value)` in field order."""
    named, positional = _tokenize_items(text, b"{}:"), _tokenize_items(text, b"(),")
    field_count, row_indices = len(target.children), np.arange(len(text))
    names = literals.to_array([name.lower() for name in target.field_names], VARCHAR)
    name_indices = pc.index_in(pc.utf8_lower(named.take_alternating(0)), value_set=names)
    item_counts = np.diff(positional.offsets)
    parent_indices = np.concatenate(
        [np.repeat(row_indices, np.diff(named.offsets) // 2), np.repeat(row_indices, item_counts)]
    )
    field_indices = np.concatenate(
        [
            np.where(
                arrays.get_values(name_indices.is_valid()),
                arrays.get_values(name_indices),
                field_count,
            ),
            np.arange(item_counts.sum()) - np.repeat(positional.offsets[:-1], item_counts),
        ]
    )
    # The last row of `item_indices` collects the items that match no field.
    item_indices = np.full((field_count + 1, len(text)), -1)
    item_indices[np.minimum(field_indices, field_count), parent_indices] = np.arange(
        len(parent_indices)
    )
    is_valid = (named.is_valid | positional.is_valid) & (item_indices[field_count] < 0)
    texts = pa.concat_arrays([named.take_alternating(1), positional.texts])
    children = [
        cast(arrays.take(texts, indices, is_valid & (indices >= 0)), VARCHAR, data_type)
        for indices, data_type in zip(item_indices, target.children, strict=False)
    ]
    return _build_structs(children, is_valid, target, len(text))
