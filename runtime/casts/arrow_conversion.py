"""Map Arrow types to SQL types, and convert arrays between public and storage representations.

Conversions never round: a value that the SQL type cannot represent raises `Error`.
"""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrql.common.errors import Error
from mrql.planner import types
from mrql.planner.types import MAX_INT64_PRECISION, MAX_PRECISION, Field, Type, deduplicate_names
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.physical_types import get_public_type, get_storage_type
from mrql.runtime.kernels.arithmetic import widen_integers
from mrql.runtime.strings.text import format_uuids
from mrql.runtime.temporal.datetimes import DAY

_TYPES_BY_ARROW_ID = {
    example.id: data_type
    for data_type, examples in {
        types.NULL: [pa.null()],
        types.BOOLEAN: [pa.bool_()],
        types.TINYINT: [pa.int8()],
        types.SMALLINT: [pa.int16()],
        types.INTEGER: [pa.int32()],
        types.BIGINT: [pa.int64()],
        types.UTINYINT: [pa.uint8()],
        types.USMALLINT: [pa.uint16()],
        types.UINTEGER: [pa.uint32()],
        types.UBIGINT: [pa.uint64()],
        types.FLOAT: [pa.float16(), pa.float32()],
        types.DOUBLE: [pa.float64()],
        types.VARCHAR: [pa.string(), pa.large_string(), pa.string_view()],
        types.BLOB: [pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(1)],
        types.DATE: [pa.date32(), pa.date64()],
        types.TIME: [pa.time32("s"), pa.time64("us")],
        types.INTERVAL: [pa.duration("us"), pa.month_day_nano_interval()],
    }.items()
    for example in examples
}
_EXTENSION_TYPES = {
    "arrow.json": types.JSON,
    "arrow.uuid": types.VARCHAR,
    "arrow.bool8": types.BOOLEAN,
}
_ARROW_LIST_TYPES = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)


def to_sql_type(arrow_type: pa.DataType) -> Type:
    if isinstance(arrow_type, pa.BaseExtensionType):
        return _EXTENSION_TYPES.get(arrow_type.extension_name) or to_sql_type(
            arrow_type.storage_type
        )
    if (data_type := _TYPES_BY_ARROW_ID.get(arrow_type.id)) is not None:
        return data_type
    if pa.types.is_timestamp(arrow_type):
        return types.TIMESTAMPTZ if arrow_type.tz else types.TIMESTAMP
    if pa.types.is_decimal(arrow_type):
        scale = max(arrow_type.scale, 0)
        precision = max(arrow_type.precision - arrow_type.scale, 0) + scale
        return (
            types.make_decimal_type(precision, scale)
            if precision <= MAX_PRECISION
            else types.VARCHAR
        )
    if isinstance(arrow_type, pa.DictionaryType | pa.RunEndEncodedType):
        return to_sql_type(arrow_type.value_type)
    if isinstance(arrow_type, pa.MapType):
        return types.make_map_type(
            to_sql_type(arrow_type.key_type), to_sql_type(arrow_type.item_type)
        )
    if isinstance(arrow_type, _ARROW_LIST_TYPES):
        return types.make_list_type(to_sql_type(arrow_type.value_type))
    if isinstance(arrow_type, pa.StructType):
        return types.make_struct_type(to_sql_fields(arrow_type))
    raise Error(f"the Arrow type {arrow_type} is not supported")


def to_sql_fields(schema: pa.Schema) -> tuple[Field, ...]:
    names = deduplicate_names(field.name for field in schema)
    return tuple(map(Field, names, [to_sql_type(field.type) for field in schema], strict=True))


def to_public_schema(fields: Iterable[tuple[str, Type]]) -> pa.Schema:
    return pa.schema([(name, get_public_type(data_type)) for name, data_type in fields])


def to_storage(array: Array, data_type: Type, truncate_nanoseconds: bool = False) -> Array:
    """Convert `array`, which may be chunked, to the storage representation of `data_type`."""
    if isinstance(array, pa.ChunkedArray):
        chunks = [to_storage(chunk, data_type, truncate_nanoseconds) for chunk in array.chunks]
        return arrays.concat(chunks) if chunks else pa.nulls(0, get_storage_type(data_type))
    try:
        if data_type.is_text and arrays.is_dictionary_encoded(array):
            dictionary = _convert_to_storage(array.dictionary, data_type)
            codes = array.indices.cast(pa.int32())
            return pa.DictionaryArray.from_arrays(codes, dictionary, safe=False)
        return _convert_to_storage(array, data_type, truncate_nanoseconds)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        raise Error(
            f"{data_type} cannot hold a value of Arrow type {array.type}: {error}"
        ) from None


def to_public(array: Array, data_type: Type) -> Array:
    """Convert `array` from the storage representation to the public Arrow type of `data_type`."""
    target_type = get_public_type(data_type)
    if (
        arrays.is_dictionary_encoded(array)
        and (text := arrays.decode_short_texts(array, target_type)) is not None
    ):
        return text
    array = arrays.decode_dictionary(array)
    if array.type == target_type:
        return array
    if pa.types.is_null(array.type):
        return pa.nulls(len(array), target_type)
    if data_type.is_nested:
        return rebuild_nested(array, data_type, target_type, to_public)
    if data_type.is_decimal:
        widen_integers(
            arrays.get_values(array),
            words := arrays.allocate_pooled(2 * len(array), np.int64).reshape(-1, 2),
        )
        return arrays.from_values(words, target_type, arrays.get_validity(array))
    if arrays.is_bytes(array.type):
        return _narrow_offsets(array, target_type)
    return array.cast(target_type)


def rebuild_nested(
    array: Array, data_type: Type, arrow_type: pa.DataType, convert: Callable[[Array, Type], Array]
) -> Array:
    """Build a list, map or struct of `arrow_type`, applying `convert` to each child of `array`."""
    valid = arrays.get_validity(array)
    if data_type.name == "STRUCT":
        children = list(map(convert, array.flatten(), data_type.children, strict=True))
        return pa.Array.from_buffers(
            arrow_type, len(array), [arrays.pack_bitmap(valid)], children=children
        )
    offsets, items = arrays.get_list_parts(array)
    if data_type.name == "LIST":
        return arrays.from_list_parts(offsets, convert(items, data_type.item), valid, arrow_type)
    keys, values = map(convert, items.flatten(), data_type.children, strict=True)
    return arrays.from_list_parts(
        offsets, arrays.make_map_entries(keys, values, arrow_type), valid, arrow_type
    )


def _narrow_offsets(array: Array, target_type: pa.DataType) -> Array:
    offsets, data = arrays.get_text_parts(array)
    if offsets[-1] - offsets[0] > np.iinfo(np.int32).max:
        raise Error("a batch of rows holds more than 2 GiB of text in one column")
    offsets32 = np.subtract(
        offsets, offsets[0], arrays.allocate_pooled(len(offsets), np.int32), casting="unsafe"
    )
    buffers = [offsets32, data[offsets[0] : offsets[-1]]]
    valid = arrays.pack_bitmap(arrays.get_validity(array))
    return pa.Array.from_buffers(target_type, len(array), [valid, *map(pa.py_buffer, buffers)])


def _convert_to_storage(array: Array, data_type: Type, truncate: bool = False) -> Array:
    arrow_type, target_type = array.type, get_storage_type(data_type)
    if isinstance(arrow_type, pa.BaseExtensionType):
        if arrow_type.extension_name == "arrow.uuid":
            return format_uuids(
                arrays.get_values(array.storage), arrays.get_validity(array.storage)
            )
        return _convert_to_storage(array.storage, data_type, truncate)
    if pa.types.is_null(arrow_type):
        return pa.nulls(len(array), target_type)
    if pa.types.is_dictionary(arrow_type):
        return _convert_to_storage(array.dictionary, data_type, truncate).take(array.indices)
    if pa.types.is_run_end_encoded(arrow_type):
        return _convert_to_storage(pc.run_end_decode(array), data_type, truncate)
    if truncate and getattr(arrow_type, "unit", None) == "ns":
        nanoseconds = arrays.get_values(array.view(pa.int64()))
        array = arrays.from_values(
            nanoseconds // 1000 * 1000, arrow_type, arrays.get_validity(array)
        )
    if data_type.is_decimal:
        return _convert_decimals(array, data_type)
    if data_type.name == "INTERVAL":
        return _convert_intervals(array)
    if data_type.is_nested:
        return rebuild_nested(
            _normalize_list_layout(array),
            data_type,
            target_type,
            partial(_convert_to_storage, truncate=truncate),
        )
    return array if arrow_type == target_type else array.cast(target_type)


def _normalize_list_layout(array: Array) -> Array:
    if not isinstance(array.type, _ARROW_LIST_TYPES) or pa.types.is_list(array.type):
        return array
    valid = arrays.get_validity(array)
    lengths = arrays.get_values(pc.list_value_length(array))
    offsets = arrays.to_offsets(lengths if valid is None else lengths * valid)
    return arrays.from_list_parts(offsets, array.flatten(), valid)


def _convert_decimals(array: Array, data_type: Type) -> Array:
    is_narrow = data_type.precision <= MAX_INT64_PRECISION
    if is_narrow and array.type == pa.decimal64(data_type.precision, data_type.scale):
        return array.view(pa.int64())
    if pa.types.is_integer(array.type):
        array = array.cast(pa.decimal128(MAX_PRECISION, 0))
    if array.type != get_public_type(data_type):
        array = array.cast(get_public_type(data_type))
    if not is_narrow:
        return array
    return arrays.from_values(arrays.get_values(array)[:, 0], valid=arrays.get_validity(array))


def _convert_intervals(array: Array) -> Array:
    valid = arrays.get_validity(array)
    if not pa.types.is_duration(array.type):
        has_nanoseconds = arrays.get_values(array)[:, 1] % 1000 != 0
        if (has_nanoseconds if valid is None else has_nanoseconds & valid).any():
            raise pa.ArrowInvalid("the interval has sub-microsecond precision")
        return array
    microseconds = arrays.get_values(array.cast(pa.duration("us")).view(pa.int64()))
    remainder = np.fmod(microseconds, DAY)
    days = (microseconds - remainder) // DAY
    return arrays.from_values(
        np.stack([days << 32, remainder * 1000], 1), get_public_type(types.INTERVAL), valid
    )
