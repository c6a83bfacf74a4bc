"""The types of JSON values: inferred from a sample, and checked on every value that is read."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from mrql.common.records import record
from mrql.planner import types
from mrql.planner.settings import Settings
from mrql.planner.types import Type, deduplicate_names
from mrql.runtime.casts import bind_cast
from mrql.runtime.casts.json import JsonConverter
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.literals import to_array
from mrql.runtime.columnar.physical_types import get_storage_type
from mrql.runtime.formats.json.records import Members
from mrql.runtime.formats.text.value_formats import (
    TEXT,
    FormatHints,
    ParseResult,
    ValueFormat,
    infer_value_format,
)
from mrql.runtime.kernels.array_types import Mask
from mrql.runtime.kernels.json_reading import NEW_KEY
from mrql.runtime.strings import text
from mrql.runtime.strings.json_values import JsonEntries, JsonValues, quote_strings
from mrql.runtime.temporal.datetimes import DATE_TYPES

_MAX_TYPE_DEPTH = 24  # More deeply nested values have type JSON.
_MAX_FIELDS = 200  # Objects with more distinct keys are inferred as maps.
_NUMBER_FIRST_BYTES = b"-0123456789NnIi"


@record()
class JsonSchema:
    """A SQL type and its JSON representation. A value that was always null has type JSON."""

    type: Type
    children: tuple[JsonSchema, ...] = ()
    keys: tuple[str, ...] = ()
    value_format: ValueFormat = TEXT
    declared: bool = False
    is_placeholder: bool = False  # The sample held only nulls, or only empty objects.


def build_declared_schema(data_type: Type, hints: FormatHints) -> JsonSchema:
    children = [build_declared_schema(child, hints) for child in data_type.children]
    value_format = infer_value_format(to_array([], types.VARCHAR), hints, data_type).value_format
    return JsonSchema(
        data_type, tuple(children), data_type.field_names, value_format, declared=True
    )


def infer_json_schema(
    values: JsonValues,
    hints: FormatHints,
    max_depth: int = _MAX_TYPE_DEPTH,
    max_fields: int = _MAX_FIELDS,
) -> JsonSchema:
    values = values.take(np.flatnonzero(values.mask_nulls().present))
    if not len(values.starts):
        return JsonSchema(types.JSON, is_placeholder=True)
    if max_depth and values.starts_with_any(b"[").all():
        item = infer_json_schema(values.list_entries().values, hints, max_depth - 1)
        return JsonSchema(types.make_list_type(item.type), (item,))
    if max_depth and values.starts_with_any(b"{").all():
        return _infer_object_schema(values.list_entries(), hints, max_depth - 1, max_fields)
    if values.starts_with_any(b"tf").all():
        return JsonSchema(types.BOOLEAN)
    if values.starts_with_any(b'"').all():
        value_format = _infer_string_format(values, hints)
        return JsonSchema(value_format.type, value_format=value_format)
    if values.starts_with_any(_NUMBER_FIRST_BYTES).all():
        value_format = infer_value_format(values.to_raw_text(), FormatHints(".", "")).value_format
        if value_format.type.is_numeric:
            return JsonSchema(value_format.type, value_format=value_format)
    return JsonSchema(types.JSON)


def _infer_string_format(values: JsonValues, hints: FormatHints) -> ValueFormat:
    """JSON strings may be inferred as dates or times, but never as numbers."""
    value_format = infer_value_format(values.to_strings(), hints).value_format
    is_temporal = value_format.type in (*DATE_TYPES, types.TIME)
    schema = JsonSchema(value_format.type, value_format=value_format)
    return (
        value_format
        if is_temporal and not parse_values(values, schema, Settings()).conversion_failures.any()
        else TEXT
    )


def _infer_object_schema(
    entries: JsonEntries, hints: FormatHints, max_depth: int, max_fields: int
) -> JsonSchema:
    encoded_keys = entries.decode_keys().dictionary_encode()
    if not 0 < len(encoded_keys.dictionary) <= max_fields:
        item = infer_json_schema(entries.values, hints, max_depth)
        data_type = types.make_map_type(types.VARCHAR, item.type)
        return JsonSchema(
            data_type, (JsonSchema(types.VARCHAR), item), is_placeholder=not len(encoded_keys)
        )
    keys, codes = encoded_keys.dictionary.to_pylist(), arrays.get_values(encoded_keys.indices)
    members = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    data, starts, stops = entries.values
    children = [
        infer_json_schema(JsonValues(data, starts[m], stops[m]), hints, max_depth) for m in members
    ]
    names = deduplicate_names(key or f"column{index}" for index, key in enumerate(keys))
    data_type = types.make_struct_type(zip(names, [child.type for child in children], strict=True))
    return JsonSchema(data_type, tuple(children), tuple(keys))


def parse_values(values: JsonValues, schema: JsonSchema, settings: Settings) -> ParseResult:
    values = values.mask_nulls()
    data_type = schema.type
    if schema.is_placeholder and not data_type.is_nested:
        return ParseResult(
            pa.nulls(len(values.starts), get_storage_type(data_type)), values.present
        )
    if schema.declared and not data_type.is_nested and schema.value_format.format is None:
        array = JsonConverter(bind_cast(settings, lenient=True), lenient=True).read(
            values, data_type
        )
        return ParseResult(array, values.present & arrays.get_values(array.is_null()))
    if data_type == types.JSON:
        return ParseResult(values.to_compact_json(), np.zeros(len(values.starts), np.bool_))
    first_bytes = {"LIST": b"[", "STRUCT": b"{", "MAP": b"{", "BOOLEAN": b"tf"}.get(data_type.name)
    is_match = values.starts_with_any(
        first_bytes or (_NUMBER_FIRST_BYTES if data_type.is_numeric else b'"')
    )
    is_mismatch = values.present & ~is_match
    array, failures = _parse_matching_values(
        values.apply_mask(is_match) if is_mismatch.any() else values, schema, settings
    )
    return ParseResult(array, failures | is_mismatch)


def _parse_matching_values(
    values: JsonValues, schema: JsonSchema, settings: Settings
) -> ParseResult:
    present, data_type = values.present, schema.type
    valid = None if present.all() else present
    no_failures = np.zeros(len(present), np.bool_)
    if data_type.name == "STRUCT":
        key_indices = range(len(schema.keys))
        members = Members.from_values(values, schema.keys, key_indices)
        children, failures = parse_members(members, schema, key_indices, settings)
        return ParseResult(arrays.from_fields(children, data_type.field_names, valid), failures)
    if data_type.is_nested:
        return _parse_entries(values.list_entries(), schema, valid, settings)
    if data_type == types.BOOLEAN:
        return ParseResult(
            arrays.from_values(values.starts_with_any(b"t"), valid=valid), no_failures
        )
    if data_type.is_numeric:
        return schema.value_format.parse_cells(values, settings)
    unquoted = JsonValues(values.data, values.starts + present, values.stops - present)
    if data_type == types.VARCHAR:
        strings = unquoted.to_raw_text()
        return ParseResult(
            values.to_strings() if (text.get_buffers(strings)[1] == ord("\\")).any() else strings,
            no_failures,
        )
    array, _ = schema.value_format.parse_cells(unquoted, settings)
    return ParseResult(array, present & arrays.get_values(array.is_null()))


def _parse_entries(
    entries: JsonEntries, schema: JsonSchema, valid: Mask | None, settings: Settings
) -> ParseResult:
    arrow_type = get_storage_type(schema.type)
    items, failures = parse_values(entries.values, schema.children[-1], settings)
    if schema.type.name == "MAP":
        names = quote_strings(entries.decode_keys())
        keys, key_failures = parse_values(
            JsonValues.from_array(names), schema.children[0], settings
        )
        failures = failures | key_failures | schema.is_placeholder
        if key_failures.any():  # A map cannot have NULL keys; the caller rejects these rows.
            return ParseResult(
                pa.nulls(len(entries.offsets) - 1, arrow_type),
                _to_parent_mask(entries, key_failures),
            )
        items = arrays.make_map_entries(keys, items, arrow_type)
    array = arrays.from_list_parts(entries.offsets, items, valid, arrow_type)
    return ParseResult(array, _to_parent_mask(entries, failures))


def parse_members(
    members: Members, schema: JsonSchema, key_indices: Sequence[int], settings: Settings
) -> tuple[list[Array], Mask]:
    """Return the fields at `key_indices` and the failure mask.

    Unless `schema.declared`, an object with an unknown key is also a failure.
    """
    failures = (members.parse_status == NEW_KEY) & (not schema.declared)
    columns = []
    for index, values in zip(key_indices, members.columns, strict=True):
        array, member_failures = parse_values(values, schema.children[index], settings)
        columns.append(array)
        failures |= member_failures
    return columns, failures


def _to_parent_mask(entries: JsonEntries, entry_mask: Mask) -> Mask:
    parent_mask = np.zeros(len(entries.offsets) - 1, np.bool_)
    parent_mask[np.searchsorted(entries.offsets, np.flatnonzero(entry_mask), "right") - 1] = True
    return parent_mask
