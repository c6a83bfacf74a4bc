"""Convert between arrays and Python values, without rounding, truncation or lossy coercion."""

import dataclasses
import datetime
import itertools
import numbers
import operator
import reprlib
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from mrql.common.errors import Error
from mrql.planner import types
from mrql.planner.types import Type
from mrql.runtime.casts.arrow_conversion import to_public, to_storage
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.literals import from_array
from mrql.runtime.columnar.physical_types import get_public_type, get_storage_type
from mrql.runtime.kernels.array_types import Mask
from mrql.runtime.udf.annotations import AnnotatedType

_DATETIME_DTYPES = {
    "DATE": "datetime64[D]",
    "TIMESTAMP": "datetime64[us]",
    "TIMESTAMPTZ": "datetime64[us]",
}
_PYTHON_CLASSES: dict[str, type] = {
    "NULL": NoneType,
    "BOOLEAN": bool,
    "FLOAT": float,
    "DOUBLE": float,
    "VARCHAR": str,
    "JSON": str,
    "BLOB": bytes,
    "DECIMAL": Decimal,
    "DATE": datetime.date,
    "TIME": datetime.time,
    "TIMESTAMP": datetime.datetime,
    "TIMESTAMPTZ": datetime.datetime,
    "INTERVAL": datetime.timedelta,
} | dict.fromkeys(types.INTEGER_RANGES, int)
# For each class in `_PYTHON_CLASSES`, the other classes that convert to it losslessly.
_COMPATIBLE_CLASSES: dict[type, tuple[type, ...]] = {
    bool: (np.bool_,),
    int: (numbers.Integral,),
    float: (numbers.Integral, np.float32, np.float16),
    bytes: (bytearray, memoryview),
    Decimal: (int,),
}


class InvalidResultError(Error):
    """An invalid UDF result. The message completes the sentence "<function> returned ..."."""


def _make_result_error(value: object, reason: str, hint: str | None = None) -> InvalidResultError:
    return InvalidResultError(f"{reprlib.repr(value)}, {reason}", hint=hint)


def to_python(array: Array, annotated: AnnotatedType) -> list[Any]:
    data_type = annotated.type
    if (
        arrays.is_dictionary_encoded(array)
        and len(array.dictionary) < len(array)
        and not array.null_count
    ):
        entries = np.array(array.dictionary.to_pylist(), object)
        return list(entries.take(arrays.get_values(array.indices)))
    array = arrays.decode_dictionary(array)
    if data_type.is_nested:
        return _set_nulls_to_none(_decode_nested(array, annotated), arrays.get_validity(array))
    if data_type.name in _DATETIME_DTYPES:
        return _decode_datetimes(array, data_type)
    if data_type.is_decimal or data_type == types.TIME:
        return list(to_public(array, data_type).to_pylist())
    items = from_array(array, data_type)
    return (
        [item and _to_timedelta(*item) for item in items] if data_type == types.INTERVAL else items
    )


def _set_nulls_to_none(items: list[Any], valid: Mask | None) -> list[Any]:
    for row in () if valid is None else np.flatnonzero(~valid).tolist():
        items[row] = None
    return items


def _decode_nested(array: Array, annotated: AnnotatedType) -> list[Any]:
    if annotated.type.name == "STRUCT":
        return _decode_structs(array, annotated)
    offsets, items = arrays.get_list_parts(array)
    spans = itertools.pairwise(offsets.tolist())
    if annotated.type.name == "MAP":
        entries = list(
            zip(*map(to_python, items.flatten(), annotated.children, strict=True), strict=True)
        )
        return [dict(entries[start:stop]) for start, stop in spans]
    flat = to_python(items, annotated.children[0])
    lists = [flat[start:stop] for start, stop in spans]
    return list(map(tuple, lists)) if annotated.record_class is tuple else lists


def _decode_structs(array: Array, annotated: AnnotatedType) -> list[Any]:
    """Build records for non-NULL structs only, since `record_class` may validate its fields."""
    valid = arrays.get_validity(array)
    present = array if valid is None else arrays.take(array, np.flatnonzero(valid))
    instances = build_records(
        list(map(to_python, present.flatten(), annotated.children, strict=True)), annotated
    )
    if valid is None:
        return instances
    remaining = iter(instances)
    return [next(remaining) if is_valid else None for is_valid in valid.tolist()]


def build_records(fields: Sequence[Sequence[Any]], annotated: AnnotatedType) -> list[Any]:
    rows, names = zip(*fields, strict=True), annotated.type.field_names
    if annotated.record_class is tuple or not any(names):
        return list(rows)
    if hasattr(annotated.record_class, "_make"):
        return list(map(annotated.record_class._make, rows))
    constructor = annotated.record_class or dict
    return [constructor(**dict(zip(names, row, strict=True))) for row in rows]


def _decode_datetimes(array: Array, data_type: Type) -> list[Any]:
    items = _set_nulls_to_none(
        arrays.get_values(array).astype(_DATETIME_DTYPES[data_type.name]).tolist(),
        arrays.get_validity(array),
    )
    if int in set(map(type, items)):
        raise Error(f"a {data_type} outside the years 1 to 9999 cannot be passed to Python")
    if data_type == types.TIMESTAMPTZ:
        return [item and item.replace(tzinfo=datetime.UTC) for item in items]
    return items


def _to_timedelta(months: int, days: int, microseconds: int) -> datetime.timedelta:
    if months:
        raise Error("an INTERVAL with months cannot be converted to a Python timedelta")
    return datetime.timedelta(days, microseconds=microseconds)


def from_python(items: Sequence[Any], annotated: AnnotatedType) -> Array:
    classes = set(map(type, items))
    if NoneType not in classes:
        return _encode_values(items, classes, annotated)
    if not annotated.nullable:
        raise _make_result_error(
            None, "but its annotation is not optional", 'add "| None" to the annotation'
        )
    classes.remove(NoneType)
    if not annotated.type.is_nested:
        return _encode_values(items, classes, annotated)
    rows = [row for row, item in enumerate(items) if item is not None]
    present = _encode_values([items[row] for row in rows], classes, annotated)
    return arrays.scatter(present, np.array(rows, np.int64), len(items))


def _encode_values(items: Sequence[Any], classes: set[type], annotated: AnnotatedType) -> Array:
    data_type = annotated.type
    if not data_type.is_nested:
        return _encode_scalars(items, classes, data_type)
    if data_type.name == "STRUCT":
        fields = map(
            from_python,
            _extract_fields(items, classes, annotated),
            annotated.children,
            strict=False,
        )
        return arrays.from_fields(list(fields), data_type.field_names)
    _check_classes(
        items,
        classes,
        (Mapping,) if data_type.name == "MAP" else (list, tuple, np.ndarray),
        data_type,
    )
    offsets = arrays.to_offsets(np.fromiter(map(len, items), np.int64, len(items)))
    elements = from_python(list(itertools.chain.from_iterable(items)), annotated.children[0])
    if data_type.name == "MAP":
        if elements.null_count:
            raise _make_result_error(None, "which cannot be the key of a map")
        values = from_python([v for item in items for v in item.values()], annotated.children[1])
        elements = arrays.make_map_entries(elements, values, get_storage_type(data_type))
    return arrays.from_list_parts(offsets, elements, arrow_type=get_storage_type(data_type))


def _extract_fields(
    items: Sequence[Any], classes: set[type], annotated: AnnotatedType
) -> list[list[Any]]:
    """Return one list of values per field. `items` may be records, positional tuples or dicts."""
    names = annotated.type.field_names
    record_classes = (
        (annotated.record_class,) if dataclasses.is_dataclass(annotated.record_class) else ()
    )
    _check_classes(items, classes, (tuple, Mapping, *record_classes), annotated.type)
    if record_classes and classes <= set(record_classes):
        return [list(map(operator.attrgetter(name), items)) for name in names]
    if not all(issubclass(cls, tuple) for cls in classes):
        items = [_to_tuple(item, names) for item in items]
    if set(map(len, items)) - {len(names)}:
        invalid = next(item for item in items if len(item) != len(names))
        raise _make_result_error(
            invalid, f"which does not have the {len(names)} fields {', '.join(names)}"
        )
    return [list(map(operator.itemgetter(index), items)) for index in range(len(names))]


def _to_tuple(item: Any, names: Sequence[str]) -> tuple[Any, ...]:
    if not isinstance(item, Mapping):
        return item if isinstance(item, tuple) else tuple(getattr(item, name) for name in names)
    if item.keys() != set(names):
        raise _make_result_error(item, f"whose keys are not {', '.join(names)}")
    return tuple(item[name] for name in names)


def _check_classes(
    items: Sequence[Any], classes: set[type], allowed: tuple[Any, ...], data_type: Type
) -> None:
    for cls in classes:
        # `datetime` subclasses `date`, but converting it to DATE would drop the time.
        if not issubclass(cls, allowed) or (data_type == types.DATE and hasattr(cls, "hour")):
            value = next(item for item in items if type(item) is cls)
            raise _make_result_error(
                value, f"of type {cls.__name__}, but the declared type is {data_type}"
            )


def _encode_scalars(items: Sequence[Any], classes: set[type], data_type: Type) -> Array:
    expected_class = _PYTHON_CLASSES[data_type.name]
    _check_classes(
        items, classes, (expected_class, *_COMPATIBLE_CLASSES.get(expected_class, ())), data_type
    )
    if expected_class is int and classes - {int}:
        items = [None if item is None else int(item) for item in items]
    if data_type.name in ("TIME", "TIMESTAMP", "TIMESTAMPTZ"):
        _check_zones(items, data_type)
    convert = _make_converter(data_type)
    try:
        return convert(items)
    except _CONVERSION_ERRORS:
        value = _find_first_failure(items, convert)
    hint = None
    if data_type.is_decimal:
        hint = 'round it, or declare a wider type, as in Annotated[Decimal, "DECIMAL(38,20)"]'
    raise _make_result_error(value, f"which a {data_type} cannot hold", hint)


_CONVERSION_ERRORS = (pa.ArrowException, ArithmeticError, ValueError, TypeError, Error)


def _make_converter(data_type: Type) -> Callable[[Sequence[Any]], Array]:
    arrow_type = get_storage_type(data_type)
    if data_type == types.INTERVAL:
        arrow_type = pa.duration("us")
    elif data_type.is_decimal:
        arrow_type = get_public_type(data_type)
    return lambda items: to_storage(pa.array(items, arrow_type), data_type)


def _find_first_failure(items: Sequence[Any], convert: Callable[[Sequence[Any]], Array]) -> Any:
    while len(items) > 1:
        half = len(items) // 2
        try:
            convert(items[:half])
            items = items[half:]
        except _CONVERSION_ERRORS:
            items = items[:half]
    return items[0]


def _check_zones(items: Sequence[Any], data_type: Type) -> None:
    is_zoned = data_type == types.TIMESTAMPTZ
    for item in items:
        if item is not None and (item.tzinfo is not None) != is_zoned:
            if is_zoned:
                raise _make_result_error(
                    item, f"which has no time zone, but the declared type is {data_type}"
                )
            hint = 'for an instant, annotate it as Annotated[datetime, "TIMESTAMPTZ"]'
            raise _make_result_error(item, f"whose time zone a {data_type} cannot hold", hint)
