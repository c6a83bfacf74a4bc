"""Zero-copy conversion between Arrow and numpy arrays, and `take`, `scatter` and `concat`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrql.runtime.kernels import copying
from mrql.runtime.kernels.array_types import Bytes, Ints, Mask, Numbers

type Array = Any  # pyarrow ships no types.

_DTYPES: dict[int, np.dtype[Any]] = {
    arrow_type.id: np.dtype(dtype)
    for arrow_type, dtype in {
        **{pa.from_numpy_dtype(np.dtype(d)): d for d in "i1 i2 i4 i8 u1 u2 u4 u8 f4 f8".split()},  # noqa: SIM905
        pa.date32(): "i4",
        pa.time64("us"): "i8",
        pa.timestamp("us"): "i8",
    }.items()
}
_ARROW_TYPES = {np.dtype(d): pa.from_numpy_dtype(d) for d in set(_DTYPES.values())}
_INT_DTYPES_BY_SIZE = {size: np.dtype(f"i{size}") for size in (1, 2, 4, 8)}
_UNCHECKED = pc.TakeOptions(boundscheck=False)
_MIN_KERNEL_ROWS = 512  # For fewer rows, one pyarrow call is faster than several kernel calls.
_ZEROS = np.zeros(1 << 18, np.int64)
_BYTE, _INT32, _INT64 = np.dtype(np.uint8), np.dtype(np.int32), np.dtype(np.int64)


def view_buffer(buffer: pa.Buffer | None, dtype: np.dtype[Any], start: int, count: int) -> Numbers:
    if buffer is None or not buffer.size or not count:
        return np.zeros(count, dtype)
    return np.frombuffer(buffer, dtype, count, start * dtype.itemsize)


def allocate_pooled(count: int, dtype: type) -> Numbers:
    """Like `np.empty`, from Arrow's memory pool, which avoids page faults in a user's process."""
    return np.frombuffer(pa.allocate_buffer(count * np.dtype(dtype).itemsize), dtype)


def get_zeros(count: int) -> Ints:
    """Return zeros that are shared and must not be mutated.

    Allocating new zeros would evict a batch's columns from the CPU cache.
    """
    return _ZEROS[:count] if count <= len(_ZEROS) else np.zeros(count, np.int64)


def is_fixed_width(arrow_type: pa.DataType) -> bool:
    return arrow_type.id in _DTYPES


def is_bytes(arrow_type: pa.DataType) -> bool:
    return bool(pa.types.is_large_string(arrow_type) or pa.types.is_large_binary(arrow_type))


def is_dictionary_encoded(array: Array) -> bool:
    return isinstance(array, pa.DictionaryArray)


def get_values(array: Array) -> Numbers:
    """Return the values buffer of `array`, undefined at NULLs. Callers must not mutate it.

    Dates and times are integers. A wide decimal or an interval is a row of two int64.
    """
    arrow_type = array.type
    if (dtype := _DTYPES.get(arrow_type.id)) is not None:
        return view_buffer(array.buffers()[1], dtype, array.offset, len(array))
    if pa.types.is_boolean(arrow_type):
        return _unpack_bitmap(array.buffers()[1], array.offset, len(array))
    if arrow_type.byte_width != 16:
        raise TypeError(f"{arrow_type} has no numeric storage")
    return view_buffer(array.buffers()[1], _INT64, 2 * array.offset, 2 * len(array)).reshape(-1, 2)


def get_integers(array: Array) -> Numbers | None:
    """Return the values if `array` is stored as signed integers, else None."""
    return get_values(array) if _DTYPES.get(array.type.id, _BYTE).kind == "i" else None


def get_validity(array: Array) -> Mask | None:
    """Return the mask of non-NULL values, or None if `array` has no NULLs."""
    if is_dictionary_encoded(array) and array.dictionary.null_count:
        return get_values(pc.is_valid(array.dictionary).take(array.indices).fill_null(False))
    if not array.null_count:
        return None
    if pa.types.is_null(array.type):
        return np.zeros(len(array), np.bool_)
    return _unpack_bitmap(array.buffers()[0], array.offset, len(array))


def get_true_mask(array: Array) -> Mask:
    """Return the mask of true values in a boolean `array`; NULL counts as false."""
    valid = get_validity(array)
    return get_values(array) if valid is None else get_values(array) & valid


def _unpack_bitmap(bitmap: pa.Buffer | None, start: int, count: int) -> Mask:
    first_byte, bit_offset = divmod(start, 8)
    packed = view_buffer(bitmap, _BYTE, first_byte, (bit_offset + count + 7) // 8)
    return np.unpackbits(packed, count=bit_offset + count, bitorder="little")[bit_offset:].view(
        np.bool_
    )


def pack_bitmap(mask: Mask | None) -> pa.Buffer | None:
    return None if mask is None else pa.py_buffer(np.packbits(mask, bitorder="little"))


def from_values(data: Numbers, arrow_type: pa.DataType = None, valid: Mask | None = None) -> Array:
    """The inverse of `get_values`."""
    if data.dtype == np.bool_:
        return pa.Array.from_buffers(pa.bool_(), len(data), [pack_bitmap(valid), pack_bitmap(data)])
    buffers = [pack_bitmap(valid), pa.py_buffer(np.ascontiguousarray(data))]
    return pa.Array.from_buffers(arrow_type or _ARROW_TYPES[data.dtype], len(data), buffers)


def get_text_parts(array: Array) -> tuple[Ints, Bytes]:
    """Return the buffers of decoded text or bytes: value i is data[offsets[i] : offsets[i + 1]]."""
    _, offsets, data = array.buffers()
    size = 0 if data is None else data.size
    return view_buffer(offsets, _INT64, array.offset, len(array) + 1), view_buffer(
        data, _BYTE, 0, size
    )


def from_text_parts(
    offsets: Ints, data: Bytes, valid: Mask | None = None, arrow_type: pa.DataType = None
) -> Array:
    buffers = [pack_bitmap(valid), pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(arrow_type or pa.large_string(), len(offsets) - 1, buffers)


def get_list_parts(array: Array) -> tuple[Ints, Array]:
    """Return the zero-based offsets and the items of lists or maps. A NULL list has no items."""
    offsets = view_buffer(array.buffers()[1], _INT32, array.offset, len(array) + 1).astype(np.int64)
    items = array.values.slice(offsets[0], offsets[-1] - offsets[0])
    offsets -= offsets[0]
    valid = get_validity(array)
    if valid is not None and (lengths := np.diff(offsets))[~valid].any():
        items = items.filter(from_values(np.repeat(valid, lengths)))
        offsets = to_offsets(lengths * valid)
    return offsets, items


def from_list_parts(
    offsets: Ints, items: Array, valid: Mask | None = None, arrow_type: pa.DataType = None
) -> Array:
    """The inverse of `get_list_parts`. A map requires `arrow_type`."""
    if offsets[-1] > np.iinfo(np.int32).max:
        raise OverflowError("a batch of lists contains more than 2,147,483,647 items")
    buffers = [pack_bitmap(valid), pa.py_buffer(offsets.astype(np.int32))]
    arrow_type = arrow_type or pa.list_(items.type)
    return pa.Array.from_buffers(arrow_type, len(offsets) - 1, buffers, children=[items])


def make_map_entries(keys: Array, values: Array, arrow_type: pa.DataType) -> Array:
    """Build the entry structs for maps of type `arrow_type`."""
    return pa.StructArray.from_arrays([keys, values], fields=list(arrow_type.field(0).type))


def from_fields(fields: Sequence[Array], names: Sequence[str], valid: Mask | None = None) -> Array:
    """Build a struct array from one or more `fields`."""
    arrow_type = pa.struct([(name, field.type) for name, field in zip(names, fields, strict=True)])
    return pa.Array.from_buffers(arrow_type, len(fields[0]), [pack_bitmap(valid)], children=fields)


def to_offsets(lengths: Numbers) -> Ints:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def make_dictionary_array(codes: Numbers, dictionary: Array, valid: Mask | None = None) -> Array:
    indices = from_values(codes.astype(np.int32, copy=False), valid=valid)
    return pa.DictionaryArray.from_arrays(indices, dictionary, safe=False)


def decode_dictionary(array: Array) -> Array:
    """Remove dictionary encoding from `array`, including inside lists and structs."""
    if is_dictionary_encoded(array):
        if (text := decode_short_texts(array, array.dictionary.type)) is not None:
            return text
        return take(array.dictionary, get_values(array.indices), get_validity(array.indices))
    if not _has_dictionary(array.type):
        return array
    if pa.types.is_list(array.type):
        offsets, items = get_list_parts(array)
        return from_list_parts(offsets, decode_dictionary(items), get_validity(array))
    fields = [decode_dictionary(field) for field in array.flatten()]
    return from_fields(fields, array.type.names, get_validity(array))


def decode_short_texts(array: Array, arrow_type: pa.DataType) -> Array:
    """Decode a dictionary array to `arrow_type`, which may have 32-bit or 64-bit offsets.

    This is the fast path for small dictionaries of short texts; return None for any other.
    """
    entries, count = array.dictionary, len(array)
    is_repetitive = max(8 * len(entries), _MIN_KERNEL_ROWS) <= count < 1 << 26
    if not (is_repetitive and is_bytes(entries.type) and len(entries) and not entries.null_count):
        return None
    offsets, data = get_text_parts(entries)
    if (max_length := int(np.diff(offsets).max())) > 16:
        return None
    codes, valid = get_values(array.indices), get_validity(array.indices)
    data = np.concatenate(
        [data[offsets[0] : offsets[-1]], np.zeros(copying.PADDING_BYTES, np.uint8)]
    )
    # Append an empty entry for NULL.
    offsets = np.append(offsets, offsets[-1]) - offsets[0]
    codes = codes if valid is None else np.where(valid, codes, np.int32(len(entries)))
    target_offsets = allocate_pooled(count + 1, np.int64 if is_bytes(arrow_type) else np.int32)
    target = allocate_pooled(count * max_length + copying.PADDING_BYTES, np.uint8)
    copying.copy_short_strings(offsets, data, codes, target_offsets, target)
    return from_text_parts(target_offsets, target[: target_offsets[-1]], valid, arrow_type)


def _has_dictionary(arrow_type: pa.DataType) -> bool:
    children = (arrow_type.field(index).type for index in range(arrow_type.num_fields))
    return pa.types.is_dictionary(arrow_type) or any(map(_has_dictionary, children))


def take(array: Array, indices: Ints, valid: Mask | None = None) -> Array:
    """Return the values at `indices`, NULL where `valid` is false. Bounds are not checked."""
    arrow_type = array.type
    if arrow_type.id in _DTYPES and len(array):
        indices, valid = _merge_validity(array, indices, valid)
        return from_values(gather(get_values(array), indices), arrow_type, valid)
    if is_dictionary_encoded(array):
        codes = take(array.indices, indices, valid)
        return pa.DictionaryArray.from_arrays(codes, array.dictionary, safe=False)
    has_offsets = (
        is_bytes(arrow_type) or pa.types.is_list(arrow_type) or pa.types.is_map(arrow_type)
    )
    if (
        len(indices) < _MIN_KERNEL_ROWS
        or not len(array)
        or not (has_offsets or pa.types.is_struct(arrow_type))
    ):
        return pc.call_function(
            "array_take", [array, from_values(indices, valid=valid)], _UNCHECKED
        )
    indices, valid = _merge_validity(array, indices, valid)
    if has_offsets:
        return _take_spans(array, indices, valid)
    fields = [take(array.field(index), indices) for index in range(arrow_type.num_fields)]
    return pa.Array.from_buffers(arrow_type, len(indices), [pack_bitmap(valid)], children=fields)


def _merge_validity(array: Array, indices: Ints, valid: Mask | None) -> tuple[Ints, Mask | None]:
    indices = indices if valid is None else indices * valid
    if not array.null_count:
        return indices, valid
    source_valid = np.empty(len(indices), np.bool_)
    copying.gather_bits(
        np.frombuffer(array.buffers()[0], _BYTE), array.offset, indices, source_valid
    )
    return indices, source_valid if valid is None else source_valid & valid


def gather(source: Numbers, indices: Numbers) -> Numbers:
    """Return `source[indices]`, without numpy's index widening and bounds checks."""
    target = np.empty(len(indices), source.dtype)
    if source.dtype is (int_dtype := _INT_DTYPES_BY_SIZE[source.itemsize]):
        copying.gather(source, indices, target)
    else:  # One kernel specialization handles all dtypes of a width.
        copying.gather(source.view(int_dtype), indices, target.view(int_dtype))
    return target


def _take_spans(array: Array, indices: Ints, valid: Mask | None) -> Array:
    is_text = is_bytes(array.type)
    source_offsets = view_buffer(
        array.buffers()[1], _INT64 if is_text else _INT32, array.offset, len(array) + 1
    )
    starts, offsets = (
        allocate_pooled(len(indices), np.int64),
        allocate_pooled(len(indices) + 1, np.int64),
    )
    copying.find_spans(source_offsets, indices, starts, offsets)
    if valid is not None:
        offsets = to_offsets(np.diff(offsets) * valid)
    if is_text:
        data = concat_spans(get_text_parts(array)[1], starts, offsets)
        return from_text_parts(offsets, data, valid, array.type)
    items = array.values
    if is_fixed_width(items.type) and not items.null_count:
        items = from_values(concat_spans(get_values(items), starts, offsets), items.type)
    else:
        shifts = np.repeat(starts - offsets[:-1], np.diff(offsets))
        items = take(items, np.arange(len(shifts)) + shifts)
    return from_list_parts(offsets, items, valid, array.type)


def concat_spans(data: Numbers, starts: Ints, offsets: Ints) -> Numbers:
    """Copy span i of `data`, which begins at starts[i], to result[offsets[i] : offsets[i + 1]]."""
    size = int(offsets[-1]) * data.itemsize
    target = allocate_pooled(size + copying.PADDING_BYTES, np.uint8)
    copying.copy_spans(data.view(np.uint8), starts, offsets, data.itemsize, target)
    return target[:size].view(data.dtype)


def scatter(values: Array, indices: Ints, length: int) -> Array:
    """Return an array of `length` with `values` at the ascending `indices`, NULL elsewhere."""
    if len(indices) == length:
        return values
    source_indices = np.full(length, -1)
    source_indices[indices] = np.arange(len(indices))
    return take(values, source_indices.clip(0), source_indices >= 0)


def concat(arrays: Sequence[Array]) -> Array:
    """Concatenate arrays of one SQL type, preserving dictionary encoding if that is smaller."""
    if len(arrays) == 1:
        return arrays[0]
    if all(is_dictionary_encoded(array) for array in arrays):
        starts: dict[tuple[int, ...], int] = {}
        dictionaries, entry_count = [], 0
        for array in arrays:
            if (key := get_memory_key(array.dictionary)) not in starts:
                starts[key] = entry_count
                dictionaries.append(array.dictionary)
                entry_count += len(array.dictionary)
        if len(dictionaries) == 1 or entry_count <= min(
            sum(map(len, arrays)), np.iinfo(np.int32).max
        ):
            indices = [
                _shift_codes(a.indices, starts[get_memory_key(a.dictionary)]) for a in arrays
            ]
            dictionary = concat(dictionaries)
            return pa.DictionaryArray.from_arrays(pa.concat_arrays(indices), dictionary, safe=False)
    return pa.concat_arrays([decode_dictionary(array) for array in arrays])


def _shift_codes(codes: Array, offset: int) -> Array:
    return (
        from_values(get_values(codes) + np.int32(offset), valid=get_validity(codes))
        if offset
        else codes
    )


def get_memory_key(text: Array) -> tuple[int, ...]:
    """Return a key that is equal for views of the same buffers, while one of them is alive."""
    addresses = [0 if buffer is None else buffer.address for buffer in text.buffers()]
    return (text.offset, len(text), *addresses)
