"""The key encoding shared by hashing, grouping, joining and sorting.

A column of any type is encoded as components of signed integers or bytes. Values compare exactly as
their components do: zeros and NaNs are canonicalized, and NaN is the largest number.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.kernels import sorting
from mrql.runtime.kernels.array_types import Ints, Mask, Numbers
from mrql.runtime.kernels.selection import encode_sortable_floats

type Direction = tuple[bool, bool]  # Descending, NULLs first.
ASCENDING = (False, False)

_SIGN_BIT = np.int64(-(2**63))
_NANOS_PER_DAY = 86_400 * 10**9
_DAYS_PER_MONTH = 30


class KeyComponent(NamedTuple):
    """Either `numbers` or `text`, which may be dictionary-encoded; neither for all-zero flags.

    The first component of a value is its NULL flag. The others are equal for all NULLs.
    """

    numbers: Numbers | None = None
    text: Array = None
    descending: bool = False

    @property
    def xor_mask(self) -> int:
        return -int(self.descending)


def encode_keys(
    columns: Sequence[Array], directions: Sequence[Direction] = ()
) -> list[KeyComponent]:
    """Encode `columns` as components, whose number depends only on the column types."""
    components = []
    for array, (descending, nulls_first) in zip(
        columns, directions or [ASCENDING] * len(columns), strict=True
    ):
        valid = arrays.get_validity(array)
        components.append(
            KeyComponent(None if valid is None else (~valid).view(np.int8), None, nulls_first)
        )
        if pa.types.is_struct(array.type):
            # A NULL field compares greater than every other value.
            fields = array.flatten()
            components += encode_keys(fields, [(descending, descending)] * len(fields))
        elif (text := _encode_text(array, valid)) is not None:
            components.append(KeyComponent(None, text, descending))
        else:
            for numbers in _encode_numbers(array):
                components.append(
                    KeyComponent(numbers if valid is None else numbers * valid, None, descending)
                )
    return components


def _encode_text(array: Array, valid: Mask | None) -> Array:
    if arrays.is_dictionary_encoded(array):
        if valid is None and not array.dictionary.null_count:
            return array
        if len(array.dictionary) > len(array) or not len(array.dictionary):
            return _encode_text(arrays.decode_dictionary(array), valid)
        empty = arrays.from_text_parts(np.zeros(2, np.int64), np.zeros(0, np.uint8))
        entries = _encode_text(array.dictionary, arrays.get_validity(array.dictionary))
        codes = arrays.get_values(array.indices)
        codes = codes if valid is None else np.where(valid, codes, len(entries))
        return arrays.make_dictionary_array(
            codes, pa.concat_arrays([entries, empty.view(entries.type)])
        )
    if arrays.is_bytes(array.type):
        if valid is None:
            return array
        offsets, data = arrays.get_text_parts(array)
        if np.diff(offsets)[~valid].any():
            offsets, data = arrays.get_text_parts(arrays.take(array, np.arange(len(array)), valid))
        return arrays.from_text_parts(offsets, data, arrow_type=array.type)
    if pa.types.is_list(array.type) or pa.types.is_map(array.type):
        offsets, items = arrays.get_list_parts(array)
        item_offsets, data = arrays.get_text_parts(encode_sortable_bytes([items]))
        return arrays.from_text_parts(item_offsets[offsets], data, arrow_type=pa.large_binary())
    return None


def _encode_numbers(array: Array) -> list[Numbers]:
    if pa.types.is_null(array.type):
        return []
    data = arrays.get_values(array)
    if pa.types.is_decimal(array.type):
        return [np.ascontiguousarray(data[:, 1]), data[:, 0] ^ _SIGN_BIT]
    if pa.types.is_interval(array.type):
        months, days = data.view(np.int32)[:, :2].astype(np.int64).T
        carried_days, nanos = np.divmod(data[:, 1], _NANOS_PER_DAY)
        return [months * _DAYS_PER_MONTH + days + carried_days, nanos]
    if data.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            return [_encode_words(np.add(data, 0.0, dtype=np.float64))]
    if data.dtype == np.bool_:
        return [data.view(np.int8)]
    # Restricting the widths limits the number of kernel specializations.
    return [data if data.dtype in (np.int32, np.int64) else _encode_words(data)]


def to_words(array: Array) -> Ints:
    """Encode `array` as order-preserving int64, except that -0.0 sorts before 0.0."""
    return _encode_words(arrays.get_values(array))


def _encode_words(values: Numbers) -> Ints:
    if values.dtype.kind == "f":
        values, words = values.astype(np.float64, copy=False), np.empty(len(values), np.int64)
        encode_sortable_floats(values, values.view(np.int64), words)
        return words
    if values.dtype == np.uint64:
        return values.view(np.int64) ^ _SIGN_BIT
    return as_int64(values)


def from_words(words: Ints, arrow_type: pa.DataType, valid: Mask | None) -> Array:
    """The inverse of `to_words`."""
    dtype = arrays.get_values(pa.nulls(0, arrow_type)).dtype
    if dtype.kind == "f":
        bits = words ^ ((words >> 63) & ~_SIGN_BIT)
        return arrays.from_values(
            bits.view(np.float64).astype(dtype, copy=False), arrow_type, valid
        )
    if dtype == np.uint64:
        words = words ^ _SIGN_BIT
    return arrays.from_values(words.astype(dtype, copy=False), arrow_type, valid)


def as_int64(numbers: Numbers) -> Ints:
    return numbers.astype(np.int64, copy=False)


def encode_sortable_bytes(columns: Sequence[Array], directions: Sequence[Direction] = ()) -> Array:
    """Encode each row as order-preserving bytes. No encoding is a prefix of another."""
    row_count = len(columns[0])
    components = [
        component
        if component.text is None
        else component._replace(text=arrays.decode_dictionary(component.text))
        for component in encode_keys(columns, directions)
    ]
    widths = [
        1 if component.numbers is None else component.numbers.itemsize for component in components
    ]
    fixed_width = sum(
        width for width, component in zip(widths, components, strict=True) if component.text is None
    )
    lengths = np.full(row_count, fixed_width, np.int64)
    for component in components:
        if component.text is not None:
            sorting.measure_escaped(*arrays.get_text_parts(component.text), lengths)
    offsets = arrays.to_offsets(lengths)
    cursors, data = offsets[:-1].copy(), np.empty(offsets[-1], np.uint8)
    for component, width in zip(components, widths, strict=True):
        if component.text is not None:
            sorting.write_escaped(
                *arrays.get_text_parts(component.text), component.xor_mask, cursors, data
            )
        else:
            numbers = (
                np.zeros(row_count, np.int64)
                if component.numbers is None
                else as_int64(component.numbers)
            )
            sorting.write_big_endian(numbers, width, component.xor_mask, cursors, data)
    return arrays.from_text_parts(offsets, data, arrow_type=pa.large_binary())


def find_run_starts(columns: Sequence[Array]) -> Mask:
    """Return the mask of rows that differ from the previous row, including the first row."""
    starts = np.zeros(len(columns[0]), np.bool_)
    starts[:1] = True
    for numbers, text, _ in encode_keys(columns):
        if numbers is not None:
            starts[1:] |= numbers[1:] != numbers[:-1]
        elif text is not None and arrays.is_dictionary_encoded(text):
            # A dictionary may contain duplicates, so different codes may decode to equal text.
            codes = arrays.get_values(text.indices)
            rows = np.flatnonzero(codes[1:] != codes[:-1])
            before, after = (
                arrays.decode_dictionary(arrays.take(text, r)) for r in (rows, rows + 1)
            )
            starts[rows + 1] |= arrays.get_values(pc.not_equal(before, after))
        elif text is not None and len(text):
            starts[1:] |= arrays.get_values(pc.not_equal(text[1:], text[:-1]))
    return starts
