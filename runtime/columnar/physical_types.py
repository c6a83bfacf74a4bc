"""The Arrow types of each SQL type: the internal storage type, and the public result type.

In storage, text and bytes have 64-bit offsets, so no column is limited to 2 GiB, and a DECIMAL of
up to 18 digits is its unscaled int64. Text, including inside lists and structs, may be
dictionary-encoded with int32 codes; a dictionary may contain duplicate, unused and NULL entries.
"""

from dataclasses import replace
from functools import cache

import pyarrow as pa

from mrql.planner.types import MAX_INT64_PRECISION, MAX_PRECISION, Type

TEXT = pa.large_string()

_PUBLIC_TYPES = {
    "NULL": pa.null(),
    "BOOLEAN": pa.bool_(),
    "TINYINT": pa.int8(),
    "SMALLINT": pa.int16(),
    "INTEGER": pa.int32(),
    "BIGINT": pa.int64(),
    "HUGEINT": pa.decimal128(MAX_PRECISION, 0),
    "UTINYINT": pa.uint8(),
    "USMALLINT": pa.uint16(),
    "UINTEGER": pa.uint32(),
    "UBIGINT": pa.uint64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "VARCHAR": pa.string(),
    "JSON": pa.string(),
    "BLOB": pa.binary(),
    "DATE": pa.date32(),
    "TIME": pa.time64("us"),
    "TIMESTAMP": pa.timestamp("us"),
    "TIMESTAMPTZ": pa.timestamp("us", "UTC"),
    "INTERVAL": pa.month_day_nano_interval(),
}
_STORAGE_TYPES = _PUBLIC_TYPES | {"VARCHAR": TEXT, "JSON": TEXT, "BLOB": pa.large_binary()}


@cache
def get_storage_type(data_type: Type) -> pa.DataType:
    if data_type.is_decimal and data_type.precision <= MAX_INT64_PRECISION:
        return pa.int64()
    return _STORAGE_TYPES.get(data_type.name) or _make_parameterized_type(
        data_type, [get_storage_type(c) for c in data_type.children]
    )


@cache
def get_public_type(data_type: Type) -> pa.DataType:
    # As in DuckDB, name the fields of `(1, 2)`: Arrow consumers cannot distinguish empty names.
    names = (name or f"element{position}" for position, name in enumerate(data_type.field_names, 1))
    data_type = replace(data_type, field_names=tuple(names))
    return _PUBLIC_TYPES.get(data_type.name) or _make_parameterized_type(
        data_type, [get_public_type(c) for c in data_type.children]
    )


def _make_parameterized_type(data_type: Type, children: list[pa.DataType]) -> pa.DataType:
    match data_type.name:
        case "DECIMAL":
            return pa.decimal128(data_type.precision, data_type.scale)
        case "LIST":
            return pa.list_(children[0])
        case "MAP":
            # Without an explicit field, pa.map_ rejects the NULL key type of an empty `MAP {}`.
            return pa.map_(pa.field("key", children[0]).with_nullable(False), children[1])
        case _:
            return pa.struct(list(zip(data_type.field_names, children, strict=True)))
