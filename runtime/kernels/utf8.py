"""Validation of external text, written so that the loops vectorise."""

from typing import Any

import numpy as np

from mrql.runtime.kernels.array_types import Bytes, Ints, Numbers
from mrql.runtime.kernels.jit import inline, kernel
from mrql.runtime.kernels.primitives import to_index


@inline
def _is_invalid_sequence(third: Any, second: Any, last: Any, byte: Any) -> Any:
    """Whether `byte` cannot follow the three before it."""
    expects_continuation = (last >= 0xC0) | (second >= 0xE0) | (third >= 0xF0)
    unused = (byte == 0xC0) | (byte == 0xC1) | (byte > 0xF4)
    overlong = ((last == 0xE0) & (byte < 0xA0)) | ((last == 0xF0) & (byte < 0x90))
    not_scalar_value = ((last == 0xED) & (byte > 0x9F)) | ((last == 0xF4) & (byte > 0x8F))
    return (expects_continuation != (np.int8(byte) < -64)) | unused | overlong | not_scalar_value


@inline
def _get_byte_or_zero(data: Bytes, position: int) -> Any:
    return data[position] if 0 <= position < len(data) else np.uint8(0)


@kernel
def is_utf8(offsets: Numbers, buffer: Bytes) -> bool:
    """Whether every text is valid UTF-8. `offsets` must ascend and be within `buffer`."""
    data = buffer[offsets[0] : offsets[-1]]
    max_byte = np.uint8(0)
    for position in range(len(data)):
        max_byte = max(max_byte, data[position])
    if max_byte < 0x80:
        return True
    is_invalid = False
    for start in range(len(data) - 3):
        is_invalid |= _is_invalid_sequence(
            data[start], data[start + 1], data[start + 2], data[start + 3]
        )
    for start in (-3, -2, -1, len(data) - 3):
        third, second = _get_byte_or_zero(data, start), _get_byte_or_zero(data, start + 1)
        is_invalid |= _is_invalid_sequence(
            third, second, _get_byte_or_zero(data, start + 2), _get_byte_or_zero(data, start + 3)
        )
    for offset in offsets:
        is_invalid |= offset < offsets[-1] and buffer[to_index(offset)] & 0xC0 == 0x80
    return not is_invalid


@kernel
def widen_offsets(offsets: Numbers, size: int, wide: Ints) -> bool:
    """Copy `offsets` to `wide`. Return whether they ascend and are within `size` bytes."""
    descends = False
    wide[0] = offsets[0]
    for row in range(len(offsets) - 1):
        wide[row + 1] = offsets[row + 1]
        descends |= offsets[row] > offsets[row + 1]
    return bool(not descends and 0 <= offsets[0] <= offsets[-1] <= size)


@kernel
def are_spans_in_bounds(starts: Ints, offsets: Ints, size: int) -> bool:
    """Whether the spans at `starts`, with the lengths that `offsets` gives, fit in `size` bytes."""
    outside = False
    for row in range(len(starts)):
        length = offsets[row + 1] - offsets[row]
        outside |= (min(starts[row], length) < 0) | (length > size - starts[row])
    return not outside
