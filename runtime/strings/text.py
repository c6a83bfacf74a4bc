"""Vectorized slicing, concatenation and conversion of string arrays."""

import binascii
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrql.planner.types import VARCHAR
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.lists import Lists, zero_nulls
from mrql.runtime.columnar.literals import Value, broadcast, to_array
from mrql.runtime.kernels import simd_search
from mrql.runtime.kernels import text as kernels
from mrql.runtime.kernels.array_types import Bytes, Ints, Mask, Numbers


@lru_cache(maxsize=256)
def make_scalar(text: str) -> pa.Scalar:
    return to_array([text], VARCHAR)[0]


def get_buffers(text: Value) -> tuple[Ints, Bytes]:
    """Return zero-based offsets and exactly the bytes that they span. A scalar is one row."""
    offsets, data = arrays.get_text_parts(broadcast(text, 1))
    return offsets - offsets[0] if offsets[0] else offsets, data[offsets[0] : offsets[-1]]


def get_byte_lengths(text: Array) -> Ints:
    """Return the byte length of each row; 0 for NULL."""
    return zero_nulls(np.diff(arrays.get_text_parts(text)[0]), arrays.get_validity(text))


def is_ascii(data: Bytes) -> bool:
    return bool(data.max(initial=0) < 0x80)


def count_characters(text: Array) -> Ints:
    """Return the number of code points in each row; 0 for NULL."""
    offsets, data = get_buffers(text)
    return zero_nulls(
        count_span_characters(data, offsets[:-1], offsets[1:]), arrays.get_validity(text)
    )


def count_span_characters(data: Bytes, starts: Ints, stops: Ints) -> Ints:
    """Return the number of code points in each span of `data`."""
    if is_ascii(data):
        return stops - starts
    counts = np.empty(len(starts), np.int64)
    simd_search.count_characters(data, starts, stops, counts)
    return counts


def to_lowercase(text: Array) -> Array:
    return pc.ascii_lower(text) if is_ascii(get_buffers(text)[1]) else pc.utf8_lower(text)


def fill_nulls(text: Value) -> Value:
    """Replace each NULL in `text` with the empty string."""
    if isinstance(text, pa.Scalar):
        return text if text.is_valid else make_scalar("")
    return pc.coalesce(text, make_scalar("")) if text.null_count else text


def extract_spans(data: Bytes, starts: Ints, stops: Ints, valid: Mask | None = None) -> Array:
    """Copy each span of `data` into a string array. Spans must be in bounds where `valid`."""
    offsets = arrays.to_offsets(zero_nulls(stops - starts, valid))
    starts = np.ascontiguousarray(zero_nulls(starts, valid))
    return arrays.from_text_parts(offsets, arrays.concat_spans(data, starts, offsets), valid)


def slice_characters(text: Array, start: Ints, stop: Ints, valid: Mask | None) -> Array:
    """Return the characters [`start`, `stop`) of each row. Both must be within the row's length."""
    offsets, data = get_buffers(text)
    counts = np.maximum(stop - start, 0)
    if is_ascii(data):
        starts = offsets[:-1] + start
        return extract_spans(data, starts, starts + counts, valid)
    starts, stops = np.empty((2, len(text)), np.int64)
    simd_search.skip_characters(data, offsets[:-1], start, starts)
    simd_search.skip_characters(data, starts, counts, stops)
    return extract_spans(data, starts, stops, valid)


def trim_characters(text: Array, trim_set: str, left: bool = True, right: bool = True) -> Array:
    offsets, data = get_buffers(fill_nulls(text))
    is_trimmed = np.zeros(max(map(ord, trim_set), default=0) + 1, np.bool_)
    is_trimmed[list(map(ord, trim_set))] = True
    starts, stops = offsets[:-1].copy(), offsets[1:].copy()
    kernels.trim_characters(data, is_trimmed, left, right, starts, stops)
    is_unchanged = (stops - starts).sum() == len(data)
    return text if is_unchanged else extract_spans(data, starts, stops, arrays.get_validity(text))


def concatenate_rows(segments: Sequence[Value | str]) -> Array:
    """Concatenate `segments` per row; NULL if any is NULL. At least one must be an array."""
    values = [make_scalar(segment) if isinstance(segment, str) else segment for segment in segments]
    return pc.binary_join_element_wise(*values, make_scalar("").cast(values[0].type))


def join_lists(lists: Lists, separator: Value | str = "") -> Array:
    """Join the items of each list with `separator`. No item may be NULL."""
    if not isinstance(separator, str):
        return pc.binary_join(lists.to_array(), separator)
    if separator:
        return pc.binary_join(lists.to_array(), make_scalar(separator))
    offsets, data = arrays.get_text_parts(lists.items)
    return arrays.from_text_parts(offsets[lists.offsets], data, lists.valid)


def split_spans(text: Array, separator: Value, limit: int = 1 << 62) -> tuple[Ints, Ints, Ints]:
    """Return row offsets, and starts and stops in `get_buffers`, of up to `limit` parts per row."""
    offsets, data = get_buffers(text)
    row_offsets = np.zeros(len(text) + 1, np.int64)
    capacity = min(len(text) * limit, len(text) + len(data) // 4)
    while True:
        starts, stops = np.empty((2, capacity), np.int64)
        simd_search.split_strings(
            offsets, data, *get_buffers(separator), limit, row_offsets, starts, stops
        )
        if row_offsets[-1] <= capacity:
            return row_offsets, starts[: row_offsets[-1]], stops[: row_offsets[-1]]
        capacity = row_offsets[-1]


def split_strings(text: Array, separator: Value) -> Lists:
    text, valid = fill_nulls(text), arrays.get_validity(text)
    offsets, starts, stops = split_spans(text, separator)
    return Lists(offsets, extract_spans(get_buffers(text)[1], starts, stops), valid)


def to_code_points(text: Array) -> tuple[Ints, Numbers]:
    """Return the row offsets and the code point of each character. A NULL row is empty."""
    text = fill_nulls(text)
    utf32 = str(get_buffers(text)[1].data, "utf-8").encode("utf-32-le")
    return arrays.to_offsets(count_characters(text)), np.frombuffer(utf32, np.int32).copy()


def from_code_points(offsets: Ints, points: Numbers, valid: Mask | None = None) -> Array:
    utf8 = str(points.astype("<u4").data, "utf-32-le").encode()
    if len(utf8) > len(points):
        widths = 1 + np.searchsorted([0x80, 0x800, 0x10000], points, side="right")
        offsets = arrays.to_offsets(widths)[offsets]
    return arrays.from_text_parts(offsets, np.frombuffer(utf8, np.uint8), valid)


def from_bytes(items: Iterable[bytes], valid: Mask | None = None) -> Array:
    rows = list(items)
    offsets = arrays.to_offsets(np.fromiter(map(len, rows), np.int64, len(rows)))
    return arrays.from_text_parts(offsets, np.frombuffer(b"".join(rows), np.uint8), valid)


def format_uuids(rows: Numbers, valid: Mask | None = None) -> Array:
    """Format each 16-byte row of `rows` as a UUID."""
    digits = np.frombuffer(binascii.hexlify(rows.tobytes()), np.uint8).reshape(-1, 32)
    formatted = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1)
    return arrays.from_text_parts(np.arange(len(rows) + 1) * 36, formatted.ravel(), valid)


def to_bytes(text: Array) -> list[bytes]:
    """Return each row as `bytes` (empty for NULL), for per-value library functions."""
    offsets, data = get_buffers(fill_nulls(text.view(pa.large_string())))
    bounds = offsets.tolist()
    return list(map(data.tobytes().__getitem__, map(slice, bounds, bounds[1:], strict=False)))


def transform_where(mask: Mask, text: Array, transform: Callable[[Array], Any]) -> Array:
    """Apply `transform` to the rows of `text` that `mask` selects; leave the others unchanged."""
    if not mask.any():
        return text
    selection = arrays.from_values(mask)
    return pc.replace_with_mask(text, selection, transform(text.filter(selection)))
