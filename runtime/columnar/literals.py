"""Conversion between literals and Arrow, and operations on values that are scalars or arrays."""

import itertools
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from mrql.planner import types
from mrql.planner.expressions import Literal
from mrql.planner.types import Type
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.physical_types import get_storage_type
from mrql.runtime.kernels.array_types import Mask, Numbers

Value = Any  # An Array, or a pyarrow.Scalar that is broadcast to every row.

_WORD_MASK = (1 << 64) - 1
INTERVAL_LAYOUT = np.dtype([("months", "i4"), ("days", "i4"), ("nanos", "i8")])


def to_array(items: Sequence[Any], data_type: Type) -> Array:
    """Build an array from `Literal` values. Unlike `pyarrow.array`, this does not import pandas."""
    arrow_type = get_storage_type(data_type)
    if data_type == types.NULL:
        return pa.nulls(len(items))
    valid = np.array([item is not None for item in items], bool) if None in items else None
    if data_type.name == "STRUCT":
        return _to_struct_array(items, data_type, valid)
    if data_type.is_nested:
        offsets = arrays.to_offsets(np.array([len(item or ()) for item in items], np.int64))
        inner = to_array(
            list(itertools.chain.from_iterable(filter(None, items))), _get_item_type(data_type)
        )
        if data_type.name == "MAP":
            inner = arrays.make_map_entries(inner.field(0), inner.field(1), arrow_type)
        return arrays.from_list_parts(offsets, inner, valid, arrow_type)
    if arrays.is_bytes(arrow_type):
        texts = [item.encode() if isinstance(item, str) else item or b"" for item in items]
        offsets = arrays.to_offsets(np.array([len(text) for text in texts], np.int64))
        data = np.frombuffer(bytearray().join(texts), np.uint8)
        return arrays.from_text_parts(offsets, data, valid, arrow_type)
    return arrays.from_values(_to_fixed_width(items, data_type), arrow_type, valid)


def _get_item_type(data_type: Type) -> Type:
    if data_type.name == "MAP":
        return types.make_struct_type(zip(("key", "value"), data_type.children, strict=True))
    return data_type.item


def _to_struct_array(items: Sequence[Any], data_type: Type, valid: Mask | None) -> Array:
    children = [
        to_array([None if item is None else item[position] for item in items], child)
        for position, child in enumerate(data_type.children)
    ]
    buffers = [arrays.pack_bitmap(valid)]
    return pa.Array.from_buffers(
        get_storage_type(data_type), len(items), buffers, children=children
    )


def _to_fixed_width(items: Sequence[Any], data_type: Type) -> Numbers:
    if data_type == types.INTERVAL:
        parts = [item or (0, 0, 0) for item in items]
        return np.array([(m, d, micros * 1000) for m, d, micros in parts], INTERVAL_LAYOUT)
    filled = [0 if item is None else item for item in items]
    if pa.types.is_decimal(get_storage_type(data_type)):
        return np.array(
            [(item & _WORD_MASK, (item >> 64) & _WORD_MASK) for item in filled], np.uint64
        )
    return np.array(filled, get_dtype(data_type))


@lru_cache(maxsize=256)
def get_dtype(data_type: Type) -> np.dtype[Any]:
    """Return the dtype of `arrays.get_values` for a fixed-width `data_type`."""
    return arrays.get_values(pa.nulls(0, get_storage_type(data_type))).dtype


def from_array(array: Array, data_type: Type) -> list[Any]:
    """Convert `array` to a list of `Literal` values."""
    array = arrays.decode_dictionary(array)
    items: list[Any]
    if data_type == types.NULL or arrays.is_bytes(array.type):
        items = array.to_pylist()
    elif data_type.name == "STRUCT":
        columns = map(from_array, array.flatten(), data_type.children, strict=True)
        items = list(zip(*columns, strict=True)) or [()] * len(array)
    elif data_type.is_nested:
        offsets, inner = arrays.get_list_parts(array)
        flat = from_array(inner, _get_item_type(data_type))
        items = [tuple(flat[start:stop]) for start, stop in itertools.pairwise(offsets)]
    elif data_type == types.INTERVAL:
        parts = arrays.get_values(array).view(INTERVAL_LAYOUT).ravel().tolist()
        items = [(months, days, nanos // 1000) for months, days, nanos in parts]
    elif pa.types.is_decimal(array.type):
        items = [high << 64 | low & _WORD_MASK for low, high in arrays.get_values(array).tolist()]
    else:
        items = arrays.get_values(array).tolist()
    if (valid := arrays.get_validity(array)) is None:
        return items
    return [item if is_valid else None for item, is_valid in zip(items, valid, strict=True)]


@lru_cache(maxsize=4096)
def to_scalar(literal: Literal) -> pa.Scalar:
    return to_array([literal.value], literal.type)[0]


def from_scalar(scalar: pa.Scalar, data_type: Type) -> Any:
    return from_array(broadcast(scalar, 1), data_type)[0]


def is_scalar(value: Value) -> bool:
    return isinstance(value, pa.Scalar)


def broadcast(value: Value, length: int) -> Array:
    """Repeat a scalar `value` for `length` rows. Return an array unchanged."""
    if not isinstance(value, pa.Scalar):
        return value
    if not value.is_valid:
        return pa.nulls(length, value.type)
    if pa.types.is_nested(value.type):
        # `pa.repeat` concatenates nested values row by row.
        return arrays.take(pa.repeat(value, 1), np.zeros(length, np.int64))
    return pa.repeat(value, length)


def get_numbers(value: Value) -> Numbers:
    """Like `arrays.get_values`. A scalar becomes one row, which numpy broadcasts."""
    return arrays.get_values(broadcast(value, 1))


def intersect_validity(operands: Iterable[Value], length: int) -> Mask | None:
    """Return the mask of rows where no operand is NULL, or None if there are no NULLs."""
    intersection = None
    for operand in operands:
        if isinstance(operand, pa.Scalar) and not operand.is_valid:
            return np.zeros(length, bool)
        if isinstance(operand, pa.Array) and (valid := arrays.get_validity(operand)) is not None:
            intersection = valid if intersection is None else intersection & valid
    return intersection
