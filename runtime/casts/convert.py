"""Dispatch a cast by source and target type. Converters return NULL for unconvertible values."""

from functools import partial

import numpy as np
import pyarrow as pa

from mrql.common.errors import Error
from mrql.planner import types
from mrql.planner.coercion import can_cast
from mrql.planner.settings import Settings
from mrql.planner.types import Type
from mrql.runtime.casts import blobs, json, nested, number_text, numeric
from mrql.runtime.columnar import arrays, literals
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.literals import Value
from mrql.runtime.columnar.physical_types import get_storage_type
from mrql.runtime.temporal import formatting, parsing
from mrql.runtime.temporal.datetimes import DateTimeArray

_MAX_ERROR_VALUE_LENGTH = 100


def cast_array(
    array: Array, source: Type, target: Type, settings: Settings, lenient: bool = False
) -> Array:
    """Cast `array` to `target`. An unconvertible value raises, or becomes NULL if `lenient`."""
    if source == target or (source, target) == (types.JSON, types.VARCHAR):
        return array
    if source == types.NULL or not len(array):
        return pa.nulls(len(array), get_storage_type(target))
    if not can_cast(source, target):
        raise Error(f"cannot cast {source} to {target}")
    array = arrays.decode_dictionary(array)
    if types.JSON in (source, target):
        return _cast_json(array, source, target, settings, lenient)
    with np.errstate(all="ignore"):
        result = _dispatch_cast(array, source, target, settings, lenient)
    if not lenient and result.null_count > array.null_count:
        failed = arrays.get_values(array.is_valid()) & arrays.get_values(result.is_null())
        formatted = format_value(array, source, int(failed.argmax()), settings)
        hint = "it is out of range" if source.is_numeric else "TRY_CAST gives NULL instead"
        raise Error(f"cannot convert {formatted} to {target}", hint=hint)
    return result


def bind_cast(settings: Settings, lenient: bool = False) -> nested.CastChild:
    """Bind `settings` and `lenient` to `cast_array`, for casting the children of nested values."""
    return partial(cast_array, settings=settings, lenient=lenient)


def _cast_json(
    array: Array, source: Type, target: Type, settings: Settings, lenient: bool
) -> Array:
    if source.is_text:
        return json.from_json(array, target, bind_cast(settings, lenient), lenient)
    return json.to_json(array, source, bind_cast(settings))


def _dispatch_cast(
    array: Array, source: Type, target: Type, settings: Settings, lenient: bool
) -> Array:
    if source.is_nested or target.is_nested:
        return nested.cast_nested(array, source, target, bind_cast(settings, lenient))
    non_text_type = target if source.is_text else source
    if non_text_type == types.BLOB:
        return blobs.parse_blobs(array) if source.is_text else blobs.format_blobs(array)
    if non_text_type.is_numeric or non_text_type == types.BOOLEAN:
        if source.is_text:
            return number_text.parse_numbers(array, target)
        if target.is_text:
            return number_text.format_numbers(array, source)
        return numeric.cast_numeric(array, source, target)
    if source.is_text:
        return parsing.parse_temporal(array, target, settings.time_zone)
    if target.is_text:
        return formatting.format_temporal(array, source, settings.time_zone)
    return DateTimeArray.from_value(array, source, settings.time_zone).to_array(
        target, arrays.get_validity(array)
    )


def format_value(value: Value, data_type: Type, row_index: int, settings: Settings) -> str:
    """Format row `row_index` of `value` for an error message, truncating long text."""
    row = (
        literals.broadcast(value, 1)
        if literals.is_scalar(value)
        else value[row_index : row_index + 1]
    )
    text: str | None = cast_array(row, data_type, types.VARCHAR, settings)[0].as_py()
    if text is None:
        return "NULL"
    if len(text) > _MAX_ERROR_VALUE_LENGTH:
        text = text[:_MAX_ERROR_VALUE_LENGTH] + "…"
    return text if data_type.is_numeric else repr(text)
