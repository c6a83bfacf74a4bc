"""Reading and building JSON. A path is `$.a[0]`, the pointer `/a/0`, a key, or an index from 0."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from mrql.common.errors import Error
from mrql.planner.expressions import Expr, Literal
from mrql.planner.types import (
    BIGINT,
    BOOLEAN,
    JSON,
    NULL,
    UBIGINT,
    VARCHAR,
    Type,
    make_list_type,
    make_struct_type,
)
from mrql.runtime.casts import bind_cast
from mrql.runtime.casts import json as json_casts
from mrql.runtime.casts.type_names import parse_sql_type
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.lists import Lists
from mrql.runtime.columnar.literals import broadcast, to_array
from mrql.runtime.columnar.physical_types import TEXT
from mrql.runtime.expressions.call_context import Invocation
from mrql.runtime.expressions.constants import evaluate_constant_argument
from mrql.runtime.expressions.registry import macro, make_call, scalar
from mrql.runtime.expressions.signatures import ANY
from mrql.runtime.strings import json_paths, json_values, regex, text
from mrql.runtime.strings.json_values import JsonValues

type Extractor = Callable[[JsonValues], Array]

_TYPE_NAMES = ("NULL", "OBJECT", "ARRAY", "VARCHAR", "BOOLEAN", "UBIGINT", "BIGINT", "DOUBLE")


def _path_function(
    names: str, value_type: Type, *extra_signatures: Sequence[Type]
) -> Callable[[Extractor], Extractor]:
    """Register an `Extractor` of the value at a path. Wildcards and path lists return lists."""

    def infer_result_type(arguments: Sequence[Expr]) -> Type:
        path = arguments[1]
        steps = json_paths.parse_path(path.value or "") if isinstance(path, Literal) else ()
        return make_list_type(value_type) if json_paths.has_wildcard(steps) else value_type

    def register_extractor(extractor: Extractor) -> Extractor:
        def extract_at_path(call: Invocation, documents: Array, path: str | int = "$") -> Array:
            values, steps = JsonValues.from_array(documents), json_paths.parse_path(path)
            if call.type == value_type:
                return _propagate_nulls(
                    extractor(json_paths.evaluate_path(values, steps)), documents
                )
            offsets, matches = json_paths.evaluate_wildcard_path(values, steps)
            return Lists(offsets, extractor(matches), values.present).to_array()

        def extract_at_paths(
            call: Invocation, documents: Array, paths: Sequence[str | None]
        ) -> Array:
            values = JsonValues.from_array(documents)
            if None in paths:
                raise Error("a JSON path must not be NULL")
            results = [
                extractor(json_paths.evaluate_path(values, json_paths.parse_path(p))) for p in paths
            ]
            if not results:
                return Lists(
                    np.zeros(call.length + 1, np.int64), extractor(values)[:0], values.present
                ).to_array()
            return replace(Lists.from_columns(results), valid=values.present).to_array()

        traits: dict[str, Any] = {
            "constant_args": [1],
            "can_raise": True,
            "help": extractor.__doc__,
        }
        scalar(names, [JSON, VARCHAR], returns=infer_result_type, **traits)(extract_at_path)
        if extra_signatures:
            scalar(names, *extra_signatures, returns=value_type, **traits)(extract_at_path)
        scalar(
            names, [JSON, make_list_type(VARCHAR)], returns=make_list_type(value_type), **traits
        )(extract_at_paths)
        return extractor

    return register_extractor


def _propagate_nulls(results: Array, documents: Array) -> Array:
    valid = arrays.get_validity(documents)
    return results if valid is None else arrays.take(results, np.arange(len(valid)), valid)


@_path_function("json_extract json_extract_path", JSON, [JSON, BIGINT])
def json_extract(values: JsonValues) -> Array:
    """`json -> path`, `json.key` or `json[index]`: the JSON at the path."""
    return values.to_compact_json()


@_path_function("json_extract_string json_extract_path_text", VARCHAR, [JSON, BIGINT])
def json_extract_string(values: JsonValues) -> Array:
    """`json ->> path`: the value at the path as text, a string without its quotes."""
    return values.to_strings()


@_path_function("json_value", VARCHAR, [JSON, BIGINT])
def json_value(values: JsonValues) -> Array:
    """The JSON at the path; NULL for null, an array or an object."""
    return values.apply_mask(~values.starts_with_any(b"[{")).mask_nulls().to_compact_json()


@_path_function("json_exists", BOOLEAN)
def json_exists(values: JsonValues) -> Array:
    """Whether there is a value at the path."""
    return arrays.from_values(values.present)


@_path_function("json_array_length", UBIGINT, [JSON])
def json_array_length(values: JsonValues) -> Array:
    """The number of an array's items; 0 for any other value."""
    offsets = values.apply_mask(values.starts_with_any(b"[")).list_entries().offsets
    return arrays.from_values(np.diff(offsets).astype(np.uint64), valid=values.present)


@_path_function("json_keys", make_list_type(VARCHAR), [JSON])
def json_keys(values: JsonValues) -> Array:
    """An object's keys; none for any other value."""
    entries = values.apply_mask(values.starts_with_any(b"{")).list_entries()
    return Lists(entries.offsets, entries.decode_keys(), values.present).to_array()


@_path_function("json_type", VARCHAR, [JSON])
def json_type(values: JsonValues) -> Array:
    """OBJECT, ARRAY, VARCHAR, BOOLEAN, UBIGINT, BIGINT, DOUBLE or NULL."""
    numbers = text.fill_nulls(
        values.apply_mask(values.starts_with_any(b"-0123456789")).to_raw_text()
    )
    is_integer = arrays.get_true_mask(regex.compile_regex(r"-?\d{1,20}").is_full_match(numbers))
    padded = pc.ascii_lpad(pc.ascii_ltrim(numbers, "-"), 20, "0")
    is_negative = values.starts_with_any(b"-")
    fits_unsigned, fits_signed = (
        is_integer & arrays.get_true_mask(pc.less_equal(padded, text.make_scalar(f"{limit:020}")))
        for limit in (2**64 - 1, 2**63)
    )
    conditions = [values.is_null, *map(values.starts_with_any, (b"{", b"[", b'"', b"tf"))]
    conditions += [fits_unsigned & ~is_negative, fits_signed & is_negative]
    type_indices = np.select(conditions, range(len(conditions)), len(conditions))
    return arrays.take(to_array(_TYPE_NAMES, VARCHAR), type_indices, values.present)


_ENTRY_TYPE = make_struct_type(
    [("key", VARCHAR), ("value", JSON), ("type", VARCHAR), ("atom", JSON)]
)


@scalar(
    "json_each",
    [JSON],
    [JSON, VARCHAR],
    returns=make_list_type(_ENTRY_TYPE),
    constant_args=[1],
    can_raise=True,
)
def json_each(call: Invocation, documents: Array, path: str = "$") -> Array:
    """In FROM, a row for each item or member of the value at the path, or for any other value."""
    if json_paths.has_wildcard(steps := json_paths.parse_path(path)):
        raise Error("the path of json_each cannot have a wildcard")
    values = json_paths.evaluate_path(JsonValues.from_array(documents), steps)
    is_container = values.starts_with_any(b"[{")
    entries = values.apply_mask(is_container).list_entries()
    entry_lists = Lists(entries.offsets, None)
    index_keys = arrays.from_values(entry_lists.positions - 1).cast(TEXT)
    in_array = arrays.from_values(values.starts_with_any(b"[")[entry_lists.parent_indices])
    keys = pc.if_else(in_array, index_keys, entries.decode_keys())

    output_lists = Lists(
        arrays.to_offsets(np.where(is_container, entry_lists.lengths, values.present)), None
    )
    is_entry = is_container[output_lists.parent_indices]
    entry_indices = np.where(is_entry, np.cumsum(is_entry) - 1, -1)
    items, scalar_values = (
        entries.values.take(entry_indices),
        values.apply_mask(~is_container).take(output_lists.parent_indices),
    )
    items = JsonValues(values.data, *np.where(is_entry, items[1:], scalar_values[1:]))
    atoms = items.apply_mask(~items.starts_with_any(b"[{")).mask_nulls()
    fields = [
        arrays.scatter(keys, np.flatnonzero(is_entry), len(is_entry)),
        items.to_compact_json(),
    ]
    fields += [json_type(items), atoms.to_compact_json()]
    return output_lists.replace_items(
        arrays.from_fields(fields, _ENTRY_TYPE.field_names)
    ).to_array()


@scalar(
    "array_extract struct_extract",
    [JSON, VARCHAR],
    [JSON, BIGINT],
    returns=JSON,
    is_macro=True,
    internal=True,
)
def extract_member(document: Expr, key: Expr) -> Expr:
    """`json.key`, `json['key']` and `json[index]`."""
    if isinstance(key, Literal) and isinstance(name := key.value, str):
        pointer = "/" + name.replace("~", "~0").replace("/", "~1")
        key = Literal(f"$[{name}]" if name.isascii() and name.isdigit() else pointer, VARCHAR)
    return make_call("json_extract", document, key)


@macro("json", [JSON], returns=JSON)
def minify_json(document: Expr) -> Expr:
    """The JSON without spaces."""
    return make_call("json_extract", document, Literal("$", VARCHAR))


@scalar("json_valid", [VARCHAR], returns=BOOLEAN)
def json_valid(call: Invocation, documents: Array) -> Array:
    """Whether the text is JSON."""
    return call.make_result(json_values.is_well_formed(documents))


def _serialize_argument(call: Invocation, index: int) -> Array:
    cast = bind_cast(call.context.settings)
    return json_casts.to_json(call.arguments[index], call.argument_types[index], cast)


def _enclose_entries(call: Invocation, brackets: str, entries: Sequence[Array]) -> Array:
    if not entries:
        return broadcast(text.make_scalar(brackets), call.length)
    return json_casts.enclose_items(brackets, Lists.from_columns(entries))


@scalar("to_json json_quote array_to_json row_to_json", [ANY], returns=JSON)
def to_json(call: Invocation, value: Array) -> Array:
    """Any value as JSON."""
    return _serialize_argument(call, 0)


@scalar("json_array", [], rest=ANY, returns=JSON, strict=False)
def json_array(call: Invocation, *values: Array) -> Array:
    """A JSON array of the values."""
    items = [
        json_casts.fill_json_nulls(_serialize_argument(call, index)) for index in range(len(values))
    ]
    return _enclose_entries(call, "[]", items)


def _infer_object_type(arguments: Sequence[Expr]) -> Type:
    if len(arguments) % 2 or any(key.type != VARCHAR for key in arguments[::2]):
        raise Error("json_object takes pairs of a VARCHAR key and a value")
    return JSON


@scalar("json_object", [], rest=ANY, returns=_infer_object_type, strict=False, can_raise=True)
def json_object(call: Invocation, *arguments: Array) -> Array:
    """A JSON object: `json_object(key, value, …)`."""
    if any(keys.null_count for keys in arguments[::2]):
        raise Error("the keys of a JSON object must not be NULL")
    key_indices = range(0, len(arguments), 2)
    return _enclose_entries(
        call,
        "{}",
        [
            json_casts.format_members(arguments[i], _serialize_argument(call, i + 1))
            for i in key_indices
        ],
    )


def _structure_to_type(structure: Any) -> Type:
    match structure:
        case "NULL":
            return NULL
        case str(name):
            return parse_sql_type(name)
        case [item]:
            return make_list_type(_structure_to_type(item))
        case dict(fields) if fields:
            return make_struct_type(
                (name, _structure_to_type(field)) for name, field in fields.items()
            )
    raise Error(
        "a JSON structure must consist of type names, one-item arrays and non-empty objects"
    )


def _infer_structure_type(arguments: Sequence[Expr]) -> Type:
    if (structure := evaluate_constant_argument(arguments[1], "the structure")) is None:
        return NULL
    try:
        return _structure_to_type(json.loads(structure))
    except ValueError, RecursionError:
        raise Error("the structure is not JSON, or is nested too deeply") from None


@scalar(
    "from_json json_transform",
    [JSON, VARCHAR],
    returns=_infer_structure_type,
    constant_args=[1],
    help="""JSON as a structure such as `'{"id": "BIGINT", "tags": ["VARCHAR"]}'`, with NULL for """
    "missing or unconvertible values.",
)
@scalar(
    "from_json_strict json_transform_strict",
    [JSON, VARCHAR],
    returns=_infer_structure_type,
    constant_args=[1],
    can_raise=True,
    help="Like `from_json`, but a missing or unconvertible value is an error.",
)
def from_json(call: Invocation, documents: Array, structure: str) -> Array:
    lenient = not call.expr.can_raise
    reader = json_casts.JsonConverter(bind_cast(call.context.settings, lenient), lenient)
    return reader.read(JsonValues.from_array(documents), call.type)
