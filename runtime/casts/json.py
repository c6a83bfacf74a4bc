"""Casts between SQL values and JSON."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrql.common.errors import Error
from mrql.common.records import record
from mrql.planner import types
from mrql.planner.coercion import is_unnamed_struct
from mrql.planner.types import BOOLEAN, DOUBLE, JSON, VARCHAR, Type
from mrql.runtime.casts.nested import CastChild
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.lists import Lists
from mrql.runtime.columnar.literals import Value, to_array
from mrql.runtime.columnar.physical_types import TEXT
from mrql.runtime.kernels.array_types import Mask
from mrql.runtime.keys.list_items import assign_item_ids, build_maps
from mrql.runtime.strings import json_values, text
from mrql.runtime.strings.json_values import JsonValues

_DOUBLE_EXACT_DIGITS = 15
_MAX_ERROR_VALUE_LENGTH = 60


def _raise_if_any(mask: Mask, documents: Array, message: str) -> None:
    if mask.any():
        raise Error(
            f"{message}: {documents[int(mask.argmax())].as_py()[:_MAX_ERROR_VALUE_LENGTH]!r}"
        )


def to_json(array: Array, source: Type, cast: CastChild) -> Array:
    """Serialize each value as JSON text. SQL NULL stays NULL."""
    array = arrays.decode_dictionary(array)
    if source == types.NULL:
        return pa.nulls(len(array), TEXT)
    if source == JSON:
        return JsonValues.from_array(array).to_compact_json()
    if source.name == "LIST":
        lists = Lists.from_array(array)
        return enclose_items(
            "[]", lists.replace_items(fill_json_nulls(to_json(lists.items, source.item, cast)))
        )
    if source.name == "MAP":
        entries = Lists.from_array(array)
        keys, values = entries.items.flatten()
        names = cast(keys, source.children[0], VARCHAR)
        return enclose_items(
            "{}",
            entries.replace_items(format_members(names, to_json(values, source.children[1], cast))),
        )
    if source.name == "STRUCT":
        return _write_structs(array, source, cast)
    if source.is_float or 0 < source.precision <= _DOUBLE_EXACT_DIGITS:
        return json_values.format_doubles(cast(array, source, DOUBLE))
    formatted = arrays.decode_dictionary(cast(array, source, VARCHAR))
    return (
        formatted
        if source.is_numeric or source == BOOLEAN
        else json_values.quote_strings(formatted)
    )


def fill_json_nulls(documents: Array) -> Array:
    return pc.coalesce(documents, text.make_scalar("null")) if documents.null_count else documents


def format_members(names: Array, documents: Array) -> Array:
    return text.concatenate_rows(
        [
            json_values.quote_strings(arrays.decode_dictionary(names)),
            ":",
            fill_json_nulls(documents),
        ]
    )


def enclose_items(brackets: str, lists: Lists) -> Array:
    return text.concatenate_rows([brackets[0], text.join_lists(lists, ","), brackets[1]])


def _write_structs(array: Array, source: Type, cast: CastChild) -> Array:
    is_named = not is_unnamed_struct(source)
    names = json_values.quote_strings(to_array(source.field_names, VARCHAR)).to_pylist()
    segments: list[Value | str] = []
    for name, field, data_type in zip(names, array.flatten(), source.children, strict=True):
        prefix = "," if segments else "{" if is_named else "["
        segments += [
            f"{prefix}{name}:" if is_named else prefix,
            fill_json_nulls(to_json(field, data_type, cast)),
        ]
    formatted = text.concatenate_rows([*segments, "}" if is_named else "]"])
    return arrays.from_text_parts(*arrays.get_text_parts(formatted), arrays.get_validity(array))


def from_json(array: Array, target: Type, cast: CastChild, lenient: bool) -> Array:
    """Convert JSON text to `target`. If `target` is JSON, only validate the text."""
    if target != JSON:
        return JsonConverter(cast, lenient, reject_extra_keys=not lenient).read(
            JsonValues.from_array(array), target
        )
    present = arrays.get_values(pc.is_valid(array))
    is_valid = json_values.is_well_formed(array) & present
    if not lenient:
        _raise_if_any(present & ~is_valid, array, "malformed JSON")
    return (
        array if is_valid.all() else arrays.from_text_parts(*arrays.get_text_parts(array), is_valid)
    )


@record()
class JsonConverter:
    """Converts JSON to SQL values. If `lenient`, an unconvertible value becomes NULL."""

    cast: CastChild
    lenient: bool
    reject_extra_keys: bool = False  # Fail on a key that is not a field of the target struct.

    def read(self, values: JsonValues, target: Type) -> Array:
        values = values.mask_nulls()
        match target.name:
            case "JSON":
                return values.to_compact_json()
            case "VARCHAR":
                return self._read_strings(values)
            case "LIST":
                return self._read_lists(self._select_expected(values, b"[", target), target)
            case "MAP":
                return self._read_maps(self._select_expected(values, b"{", target), target)
            case "STRUCT":
                return self._read_structs(values, target)
        return self._read_scalars(values, target)

    def _raise_if_strict(self, failed: Mask, values: JsonValues, message: str) -> None:
        if not self.lenient and failed.any():
            _raise_if_any(failed, values.to_raw_text(), message)

    def _select_expected(self, values: JsonValues, first_bytes: bytes, target: Type) -> JsonValues:
        matches = values.starts_with_any(first_bytes)
        self._raise_if_strict(values.present & ~matches, values, f"cannot convert JSON to {target}")
        return values.apply_mask(matches)

    def _read_lists(self, values: JsonValues, target: Type) -> Array:
        offsets, items, _ = values.list_entries()
        return Lists(offsets, self.read(items, target.item), values.present).to_array()

    def _read_maps(self, values: JsonValues, target: Type) -> Array:
        offsets, items, _ = entries = values.list_entries()
        keys = Lists(
            offsets, self.cast(entries.decode_keys(), VARCHAR, target.children[0]), values.present
        )
        mask = arrays.get_values(pc.is_valid(keys.items))
        if self.lenient:
            mask &= assign_item_ids(keys)[1]
        map_values = self.read(items.take(np.flatnonzero(mask)), target.children[1])
        return build_maps(keys.filter_items(mask), map_values, target)

    def _read_structs(self, values: JsonValues, target: Type) -> Array:
        is_named = not is_unnamed_struct(target)
        objects = self._select_expected(values, b"{" if is_named else b"[", target)
        fields = []
        for index, (name, data_type) in enumerate(target.fields):
            member = objects.get_child(name, index)
            self._raise_if_strict(
                objects.present & ~member.present, values, f'no key "{name}" in JSON'
            )
            fields.append(self.read(member, data_type))
        if self.reject_extra_keys:
            has_extra_keys = np.diff(objects.list_entries().offsets) > len(fields)
            self._raise_if_strict(has_extra_keys, values, f"JSON has a key that {target} lacks")
        return arrays.from_fields(fields, target.field_names, values.present)

    def _read_strings(self, values: JsonValues) -> Array:
        doubles = values.parse_doubles()
        is_finite = arrays.get_true_mask(pc.is_finite(doubles))
        if not is_finite.any():
            return values.to_strings()
        formatted = arrays.decode_dictionary(self.cast(doubles, DOUBLE, VARCHAR))
        return pc.if_else(
            arrays.from_values(is_finite), formatted, values.apply_mask(~is_finite).to_strings()
        )

    def _read_scalars(self, values: JsonValues, target: Type) -> Array:
        if not (target.is_numeric or target == BOOLEAN):
            return self.cast(values.to_strings(), VARCHAR, target)
        is_boolean, is_textual = values.starts_with_any(b"tf"), values.starts_with_any(b'"[{')
        doubles = values.parse_doubles()
        # Integers are kept as text because they may exceed the precision of a DOUBLE.
        integers = values.apply_mask(
            ~(is_boolean | is_textual | arrays.get_values(pc.is_valid(doubles)))
        ).to_raw_text()
        if target == BOOLEAN:
            candidates = [self.cast(integers.cast(pa.float64()), DOUBLE, target)]
        else:
            candidates = [self.cast(integers, VARCHAR, target)]
        candidates.append(self.cast(doubles, DOUBLE, target))
        if is_boolean.any():
            booleans = arrays.from_values(values.starts_with_any(b"t"), valid=is_boolean)
            candidates.append(self.cast(booleans, BOOLEAN, target))
        if is_textual.any():
            candidates.append(
                self.cast(values.apply_mask(is_textual).to_strings(), VARCHAR, target)
            )
        return pc.coalesce(*candidates)
