"""Schema merging across files: columns are matched by name, and their types are widened."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from mrql.common.errors import Error
from mrql.planner import types
from mrql.planner.coercion import count_integer_digits, resolve_union_type
from mrql.planner.settings import Settings
from mrql.planner.types import MAX_PRECISION, Field, Type
from mrql.runtime.casts.arrow_conversion import rebuild_nested, to_public, to_storage
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.batch import DeferredColumn, materialize_column
from mrql.runtime.columnar.physical_types import get_public_type, get_storage_type
from mrql.runtime.filesystem.files import translate_read_errors
from mrql.runtime.kernels import copying, utf8
from mrql.runtime.kernels.array_types import Ints, Mask

_OFFSET_TYPES: dict[int, np.dtype[Any]] = {
    pa.string().id: np.dtype(np.int32),
    pa.large_string().id: np.dtype(np.int64),
}
# Common Arrow types that are also storage types, and in which every bit pattern is valid.
_PASSTHROUGH_TYPE_IDS = {
    data_type.id for data_type in (pa.int32(), pa.int64(), pa.float64(), pa.date32())
}


class ColumnMapping:
    """The mapping from the columns of one file to `required_fields`. Missing columns are NULL."""

    def __init__(
        self,
        file_fields: Sequence[Field],
        required_fields: Sequence[Field],
        truncate_nanoseconds: bool,
    ) -> None:
        positions_by_name = {
            field.name.lower(): position for position, field in enumerate(file_fields)
        }
        self._file_fields, self._required_fields = file_fields, required_fields
        self._file_positions = [
            positions_by_name.get(field.name.lower()) for field in required_fields
        ]
        self._truncate_nanoseconds = truncate_nanoseconds
        self.positions = sorted(
            {position for position in self._file_positions if position is not None}
        )

    def convert_columns(
        self, columns: Sequence[Array], row_count: int, label: str, settings: Settings
    ) -> list[Array]:
        """Convert `columns`, the file's columns at `positions`, to the required fields."""
        return [
            materialize_column(column)
            for column in self.defer_columns(columns, row_count, label, settings)
        ]

    def defer_columns(
        self, columns: Sequence[Array], row_count: int, label: str, settings: Settings
    ) -> list[DeferredColumn]:
        """Like `convert_columns`, but validate and convert each column only when it is read."""
        columns_by_position = dict(zip(self.positions, columns, strict=False))
        deferred_columns = []
        for position, field in zip(self._file_positions, self._required_fields, strict=True):
            array = pa.nulls(row_count) if position is None else columns_by_position[position]
            source_type = types.NULL if position is None else self._file_fields[position].type
            convert = partial(self._convert_column, array, source_type, field, label, settings)
            deferred_columns.append(
                DeferredColumn(
                    convert, range(row_count), _get_buffer_size(array) // max(row_count, 1) + 1
                )
            )
        return deferred_columns

    def _convert_column(
        self,
        array: Array,
        source_type: Type,
        field: Field,
        label: str,
        settings: Settings,
        span: range,
        indices: Ints | None,
        valid: Mask | None,
    ) -> Array:
        with translate_read_errors(label):
            array.validate()
            array = array if len(span) == len(array) else array[span.start : span.stop]
            if isinstance(array, pa.Array) and source_type == field.type:
                if array.type.id in _OFFSET_TYPES:
                    return _take_validated_text(array, indices, valid)
                if array.type.id in _PASSTHROUGH_TYPE_IDS:
                    return materialize_column(array, indices, valid)
                if indices is not None and _is_narrow_decimal(array, source_type):
                    words = arrays.gather(arrays.get_values(array).ravel(), 2 * indices)
                    return arrays.from_values(words, valid=valid)
            if not source_type.is_decimal:
                array.validate(full=True)
        try:
            converted = _widen_array(
                to_storage(array, source_type, self._truncate_nanoseconds),
                source_type,
                field.type,
                settings,
            )
        except Error as error:
            has_nanoseconds = "[ns" in str(array.type) and not self._truncate_nanoseconds
            hint = "truncate_nanoseconds = true reads microseconds" if has_nanoseconds else None
            message = f'cannot read column "{field.name}" of {label}: {error.message}'
            raise Error(message, hint=hint) from None
        return materialize_column(converted, indices, valid)


def _get_buffer_size(array: Array) -> int:
    """`nbytes` would read the offsets of a string array, which causes page faults."""
    return int(array.get_total_buffer_size())


def _is_narrow_decimal(array: Array, data_type: Type) -> bool:
    """Whether `array` has no NULLs and its storage values are the low words of its decimals."""
    is_narrow = data_type.is_decimal and data_type.precision <= types.MAX_INT64_PRECISION
    return is_narrow and not array.null_count and array.type == get_public_type(data_type)


def _take_validated_text(array: Array, indices: Ints | None, valid: Mask | None) -> Array:
    """Take the strings at `indices`, or all if None, and validate only those as UTF-8."""
    offsets = arrays.view_buffer(
        array.buffers()[1], _OFFSET_TYPES[array.type.id], array.offset, len(array) + 1
    )
    data, source_valid = (
        np.frombuffer(array.buffers()[2] or b"", np.uint8),
        arrays.get_validity(array),
    )
    if indices is not None and valid is None and source_valid is None:
        starts, text_offsets = (
            np.empty(len(indices), np.int64),
            np.empty(len(indices) + 1, np.int64),
        )
        copying.find_spans(offsets, indices, starts, text_offsets)
        _require_valid_offsets(utf8.are_spans_in_bounds(starts, text_offsets, len(data)))
        text = arrays.from_text_parts(text_offsets, arrays.concat_spans(data, starts, text_offsets))
    else:
        _require_valid_offsets(
            utf8.widen_offsets(offsets, len(data), text_offsets := np.empty(len(offsets), int))
        )
        text = arrays.from_text_parts(text_offsets, data, source_valid)
        text = text if indices is None else arrays.take(text, indices, valid)
    if not utf8.is_utf8(*arrays.get_text_parts(text)):
        text.validate(full=True)  # Ignores invalid bytes in NULL slots.
    return text


def _require_valid_offsets(are_valid: bool) -> None:
    if not are_valid:
        raise OSError("the offsets of a string column are corrupt")


def merge_fields(schemas: Iterable[Sequence[Field]]) -> tuple[Field, ...]:
    merged: dict[str, Field] = {}
    for fields in schemas:
        for name, data_type in fields:
            existing = merged.get(name.lower(), Field(name, data_type))
            merged[name.lower()] = Field(existing.name, widen_type(existing.type, data_type))
    return tuple(merged.values())


def widen_type(left: Type, right: Type) -> Type:
    """Return a type for the values of both `left` and `right`, falling back to VARCHAR."""
    if left == right or right == types.NULL:
        return left
    if left == types.NULL:
        return right
    if left.name == right.name == "STRUCT":
        return types.make_struct_type(merge_fields([left.fields, right.fields]))
    if left.name == right.name and left.is_nested:
        return Type(
            left.name, children=tuple(map(widen_type, left.children, right.children, strict=False))
        )
    if left.is_numeric and right.is_numeric:
        return _widen_numbers(left, right)
    if {left, right} == {types.DATE, types.TIMESTAMP}:
        return types.TIMESTAMP
    return types.VARCHAR


def _widen_numbers(left: Type, right: Type) -> Type:
    if left.is_float or right.is_float:
        return types.VARCHAR if max(left.precision, right.precision) > 15 else types.DOUBLE
    if left.is_integer and right.is_integer:
        return resolve_union_type(left, right)
    scale = max(left.scale, right.scale)
    precision = max(count_integer_digits(left), count_integer_digits(right)) + scale
    return (
        types.make_decimal_type(precision, scale) if precision <= MAX_PRECISION else types.VARCHAR
    )


def _widen_array(array: Array, source_type: Type, target_type: Type, settings: Settings) -> Array:
    """Convert `array`, in the storage of `source_type`, to the wider `target_type`."""
    if source_type == target_type:
        return array
    if source_type == types.NULL:
        return pa.nulls(len(array), get_storage_type(target_type))
    if (
        target_type.is_text
        or source_type.is_text
        or (source_type.is_decimal and target_type.is_float)
    ):
        from mrql.runtime.casts import cast_array

        return cast_array(array, source_type, target_type, settings)
    if not target_type.is_nested:
        return to_storage(to_public(array, source_type), target_type)
    if target_type.name == "STRUCT":
        return _widen_struct_array(array, source_type, target_type, settings)
    child_types = iter(source_type.children)
    return rebuild_nested(
        array,
        target_type,
        get_storage_type(target_type),
        lambda child, child_type: arrays.decode_dictionary(
            _widen_array(child, next(child_types), child_type, settings)
        ),
    )


def _widen_struct_array(
    array: Array, source_type: Type, target_type: Type, settings: Settings
) -> Array:
    children_by_name = {
        f.name.lower(): (c, f.type)
        for f, c in zip(source_type.fields, array.flatten(), strict=True)
    }
    missing = (pa.nulls(len(array)), types.NULL)
    children = [
        arrays.decode_dictionary(
            _widen_array(*children_by_name.get(name.lower(), missing), child_type, settings)
        )
        for name, child_type in target_type.fields
    ]
    valid = arrays.pack_bitmap(arrays.get_validity(array))
    return pa.Array.from_buffers(
        get_storage_type(target_type), len(array), [valid], children=children
    )
