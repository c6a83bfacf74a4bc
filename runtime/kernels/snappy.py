"""A Snappy decoder optimised for numeric columns, which compress to elements of a few bytes.

Both buffers must have `PADDING_BYTES` after the end that is passed, for wide loads and stores.
"""

from typing import Any

import numpy as np

from mrql.runtime.kernels.array_types import Bytes
from mrql.runtime.kernels.copying import copy_16_bytes
from mrql.runtime.kernels.jit import inline, kernel
from mrql.runtime.kernels.primitives import (
    load_word,
    select_branchless,
    store_word,
    to_index,
    to_signed,
)

_LITERAL, _COPY_4_BYTE_OFFSET = 0, 3
_MAX_BACKOFF_BYTES = 4096


def _describe_tag(tag: int) -> tuple[int, int, int]:
    """Return the element's length, the offset bits in `tag`, and a mask for the next two bytes."""
    kind, count = tag & 3, tag >> 2
    if kind == 1:
        return 4 + (count & 7), tag >> 5 << 8, 0xFF
    return count + 1, 0, 0xFFFF * (kind == 2)


_LENGTH, _OFFSET_HIGH_BITS, _OFFSET_MASK = range(3)
_TAG_TABLE = np.array([_describe_tag(tag) for tag in range(256)]).T.copy()


@inline
def read_varint(data: Bytes, position: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        byte, position = to_signed(data[to_index(position)]), position + 1
        value, shift = value | (byte & 127) << shift, shift + 7
        if byte < 128 or shift == 63:
            return value, position


@inline
def _decode_tag(word: int) -> tuple[int, int]:
    """Return the length and offset of the element in the low bytes of `word`.

    The offset is 0 for a literal, and for a copy with a four-byte offset.
    """
    tag = to_index(word & 255)
    return _TAG_TABLE[_LENGTH, tag], ((word >> 8) & _TAG_TABLE[_OFFSET_MASK, tag]) | _TAG_TABLE[
        _OFFSET_HIGH_BITS, tag
    ]


@inline
def _decode_literal_copy_pairs(
    data: Bytes, position: int, end: int, target: Bytes, written: int, size: int
) -> Any:
    """Decode pairs of a literal of up to four bytes and a short copy, while there are any.

    Such a pair is typically the low and high bytes of a number. Storing it as one word allows
    store-to-load forwarding to the next pair.
    """
    while (position < end) & (written <= size):
        word = to_signed(load_word(data, position))
        literal_bits = 2 * (word & 12) + 8
        copy_word = word >> 8 >> literal_bits
        length, offset = _decode_tag(copy_word)
        if (word & 0xF3) or length > 12 or offset < 8 or offset > written:
            break
        copied = to_signed(load_word(target, written - offset))
        store_word(
            target,
            written,
            np.uint64(copied ^ ((copied ^ (word >> 8)) & ((1 << literal_bits) - 1))),
        )
        store_word(target, written + 8, load_word(target, written + 8 - offset))
        position += (literal_bits >> 3) + 2 + (copy_word & 3)
        written += (literal_bits >> 3) + length
    return position, written


@inline
def _decode_short_elements(
    data: Bytes, position: int, end: int, target: Bytes, written: int, size: int
) -> Any:
    """Decode elements of up to 16 bytes, while there are any, without branching on their kind."""
    source_address, target_address = to_signed(data.ctypes.data), to_signed(target.ctypes.data)
    while (position < end) & (written <= size):
        word = to_signed(load_word(data, position))
        length, offset = _decode_tag(word)
        is_literal = word & 3 == _LITERAL
        if length > 16 or offset > written or select_branchless(is_literal, 16, offset) < length:
            break
        origin = select_branchless(
            is_literal, source_address + position + 1, target_address + written - offset
        )
        copy_16_bytes(origin, target_address + written)
        position += select_branchless(is_literal, ((word & 255) >> 2) + 2, (word & 3) + 1)
        written += length
    return position, written


@inline
def _decode_element(
    data: Bytes, position: int, end: int, target: Bytes, written: int, size: int
) -> Any:
    """Decode one element of any kind. If it is corrupt, the returned `written` exceeds `size`."""
    word = to_signed(load_word(data, position))
    length, offset = _decode_tag(word)
    is_literal = word & 3 == _LITERAL
    if is_literal:
        length_bytes = max(length - 60, 0)
        if length_bytes:
            length = ((word >> 8) & ((1 << (8 * length_bytes)) - 1)) + 1
        origin = to_signed(data.ctypes.data) + position + 1 + length_bytes
        position += 1 + length_bytes + length
    else:
        has_4_byte_offset = word & 3 == _COPY_4_BYTE_OFFSET
        offset = (word >> 8) & 0xFFFFFFFF if has_4_byte_offset else offset
        origin = to_signed(target.ctypes.data) + written - offset
        position += 5 if has_4_byte_offset else (word & 3) + 1
    if position > end or written + length > size or not (is_literal or 0 < offset <= written):
        return position, size + 1
    if is_literal or offset >= 16:
        for step in range(0, length, 16):
            copy_16_bytes(origin + step, to_signed(target.ctypes.data) + written + step)
    elif offset >= 8:
        for step in range(written, written + length, 8):
            store_word(target, step, load_word(target, step - offset))
    else:
        for step in range(written, written + length):
            target[to_index(step)] = target[to_index(step - offset)]
    return position, written + length


@kernel
def decompress_snappy(data: Bytes, position: int, end: int, target: Bytes, size: int) -> bool:
    """Decompress `data[position:end]` into `target[:size]`. Return False if it is corrupt."""
    declared_size, position = read_varint(data, position)
    written = backoff = retry_position = 0
    while (position < end) & (written <= size):
        if position >= retry_position:
            # Back off exponentially where pairs are rare, as in text.
            written_before = written
            position, written = _decode_literal_copy_pairs(
                data, position, end, target, written, size
            )
            backoff = (
                1 if written - written_before > 32 else min(2 * backoff + 1, _MAX_BACKOFF_BYTES)
            )
            retry_position = min(position + backoff, end)
        position, written = _decode_short_elements(
            data, position, retry_position, target, written, size
        )
        if (position < retry_position) & (written <= size):
            position, written = _decode_element(data, position, end, target, written, size)
    return position == end and written == size == declared_size
