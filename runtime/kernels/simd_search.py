"""SIMD searches that process 64 bytes of text at a time.

Text is `offsets` and `data`. A second text holds a value for each row, or one for all of them.
"""

from typing import Any

import numpy as np

from mrql.runtime.kernels.array_types import Bytes, Ints, Mask, Words
from mrql.runtime.kernels.jit import inline, intrinsic, kernel
from mrql.runtime.kernels.primitives import (
    are_bytes_equal,
    count_ones,
    count_trailing_zeros,
    emit_item_address,
    to_index,
)

BLOCK = 64
# Code point classes. `mark_words` changes UNKNOWN to REQUESTED, for its caller to classify.
UNKNOWN, REQUESTED, SEPARATOR, LETTER, IDEOGRAPH = range(5)

_ONE = np.uint64(1)
_PERCENT, _UNDERSCORE = b"%_"


@intrinsic
def match_block_range(typing: Any, data: Any, position: Any, low: Any, high: Any) -> Any:
    from llvmlite import ir
    from numba import types

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        byte = ir.IntType(8)
        vector = ir.VectorType(byte, BLOCK)
        first_lane = ir.VectorType(ir.IntType(32), BLOCK)(None)

        def broadcast(value: Any) -> Any:
            one = builder.insert_element(vector(None), builder.trunc(value, byte), byte(0))
            return builder.shuffle_vector(one, one, first_lane)

        minimum, maximum = arguments[2:]
        block = builder.load(
            emit_item_address(context, builder, signature, arguments, 0, vector), align=1
        )
        distance = builder.sub(block, broadcast(minimum))
        inside = builder.icmp_unsigned("<=", distance, broadcast(builder.sub(maximum, minimum)))
        return builder.bitcast(inside, ir.IntType(BLOCK))

    return types.uint64(data, types.int64, types.int64, types.int64), emit_code


@inline
def _match_range(data: Bytes, position: int, low: Any, high: Any) -> Any:
    """A bit for each of the next 64 bytes, set where low <= byte <= high."""
    if position + BLOCK <= len(data):
        return match_block_range(data, position, low, high)
    bits = np.uint64(0)
    for offset in range(len(data) - position):
        if low <= data[to_index(position + offset)] <= high:
            bits |= _ONE << np.uint64(offset)
    return bits


@inline
def _find_substring(
    data: Bytes, start: int, stop: int, needles: Bytes, needle: int, size: int
) -> Any:
    """Return the first position of `needles[needle:][:size]` in `data[start:stop]`, or -1."""
    if size == 0:
        return start
    first, last = (
        np.int64(needles[to_index(needle)]),
        np.int64(needles[to_index(needle + size - 1)]),
    )
    while start + size <= stop:
        candidates = _match_range(data, start, first, first) & _match_range(
            data, start + size - 1, last, last
        )
        while candidates:
            position = start + count_trailing_zeros(candidates)
            if position + size > stop:
                return -1
            if size <= 2 or are_bytes_equal(data, position, needles, needle, size):
                return position
            candidates &= candidates - _ONE
        start += BLOCK
    return -1


@inline
def _skip_character(data: Bytes, position: int, stop: int) -> int:
    position += 1
    while position < stop and data[to_index(position)] & 0xC0 == 0x80:
        position += 1
    return position


@kernel
def count_characters(data: Bytes, starts: Ints, stops: Ints, counts: Ints) -> None:
    for row in range(len(counts)):
        count = stops[row] - starts[row]
        for position in range(starts[row], stops[row], BLOCK):
            excess_bytes = np.uint64(max(position + BLOCK - stops[row], 0))
            count -= count_ones(_match_range(data, position, 0x80, 0xBF) << excess_bytes)
        counts[row] = count


@kernel
def skip_characters(data: Bytes, starts: Ints, counts: Ints, positions: Ints) -> None:
    """The position `counts` characters after each start. The text must have that many."""
    for row in range(len(starts)):
        position, count = starts[row], counts[row]
        lead_bytes = ~_match_range(data, position, 0x80, 0xBF)
        while count_ones(lead_bytes) <= count:
            position, count = position + BLOCK, count - count_ones(lead_bytes)
            lead_bytes = ~_match_range(data, position, 0x80, 0xBF)
        for _ in range(count):
            lead_bytes &= lead_bytes - _ONE
        positions[row] = position + count_trailing_zeros(lead_bytes)


@kernel
def find_substrings(
    offsets: Ints, data: Bytes, needle_offsets: Ints, needles: Bytes, positions: Ints
) -> None:
    """Each needle's first position in `data` within its row, or -1."""
    step = len(needle_offsets) > 2
    for row in range(len(positions)):
        needle = needle_offsets[to_index(row * step)]
        size = needle_offsets[to_index(row * step + 1)] - needle
        positions[row] = _find_substring(
            data, offsets[row], offsets[row + 1], needles, needle, size
        )


@kernel
def match_like_segments(
    offsets: Ints, data: Bytes, bounds: Ints, segments: Bytes, matches: Mask
) -> None:
    """Match LIKE 'head%segment%…%tail', where only the head and the tail may be empty."""
    last = len(bounds) - 2
    head, tail = bounds[1], bounds[last + 1] - bounds[last]
    # One search for the first segment skips all the rows that do not contain it.
    first_size, first_match, end = bounds[2] - head, -1, offsets[len(matches)]
    for row in range(len(matches)):
        start, stop = offsets[row] + head, offsets[row + 1] - tail
        matches[row] = False
        if start > stop or (head and not are_bytes_equal(data, start - head, segments, 0, head)):
            continue
        if tail and not are_bytes_equal(data, stop, segments, bounds[last], tail):
            continue
        for segment in range(1, last):
            size = bounds[segment + 1] - bounds[segment]
            if segment > 1 or first_match < start:
                position = _find_substring(
                    data, start, stop if segment > 1 else end, segments, bounds[segment], size
                )
                start = end + 1 if position < 0 else position
                if segment == 1:
                    first_match = start
            start = first_match + first_size if segment == 1 else start + size
            if start > stop:
                break
        matches[row] = start <= stop


@kernel
def match_like(
    offsets: Ints, data: Bytes, pattern_offsets: Ints, patterns: Bytes, escape: int, matches: Mask
) -> None:
    """Match any LIKE pattern. Backtracking only to the latest % avoids exponential time."""
    step = len(pattern_offsets) > 2
    for row in range(len(matches)):
        position, stop = offsets[row], offsets[row + 1]
        cursor, end = (
            pattern_offsets[to_index(row * step)],
            pattern_offsets[to_index(row * step + 1)],
        )
        retry_cursor, retry_position = -1, 0
        while position < stop:
            symbol = np.int64(patterns[to_index(cursor)]) if cursor < end else -2
            literal = cursor + (symbol == escape)
            if symbol == _PERCENT and literal == cursor:
                cursor += 1
                retry_cursor, retry_position = cursor, position
                if cursor == end:
                    position = stop
            elif symbol == _UNDERSCORE and literal == cursor:
                cursor, position = cursor + 1, _skip_character(data, position, stop)
            elif literal < end and patterns[to_index(literal)] == data[to_index(position)]:
                cursor, position = literal + 1, position + 1
            elif retry_cursor >= 0:
                retry_position = _skip_character(data, retry_position, stop)
                cursor, position = retry_cursor, retry_position
            else:
                break
        while cursor < end and patterns[to_index(cursor)] == _PERCENT and escape != _PERCENT:
            cursor += 1
        matches[row] = position == stop and cursor == end


@kernel
def split_strings(
    offsets: Ints,
    data: Bytes,
    separator_offsets: Ints,
    separators: Bytes,
    limit: int,
    part_offsets: Ints,
    starts: Ints,
    stops: Ints,
) -> None:
    """Write the first `limit` parts of each row. Those beyond len(starts) are only counted.

    An empty separator splits the text into characters.
    """
    step = len(separator_offsets) > 2
    count = 0
    for row in range(len(offsets) - 1):
        start, stop = offsets[row], offsets[row + 1]
        separator = separator_offsets[to_index(row * step)]
        size = separator_offsets[to_index(row * step + 1)] - separator
        for _ in range(limit):
            if size:
                position = _find_substring(data, start, stop, separators, separator, size)
            elif start < stop:
                position = _skip_character(data, start, stop)
            else:
                break
            if count < len(starts):
                starts[to_index(count)], stops[to_index(count)] = (
                    start,
                    stop if position < 0 else position,
                )
            count += 1
            if position < 0:
                break
            start = position + size
        part_offsets[row + 1] = count


@inline
def _set_bit(bits: Words, position: int) -> None:
    bits[to_index(position >> 6)] |= _ONE << np.uint64(position & 63)


@kernel
def mark_words(data: Bytes, row_starts: Ints, classes: Bytes, inside: Words, breaks: Words) -> int:
    """Set a bit of `inside` for each byte of a word, and of `breaks` at each forced boundary.

    Returns the number of code points marked REQUESTED; the bits are valid only if that is 0.
    """
    requested_count = 0
    for row in row_starts:
        _set_bit(breaks, row)
    for start in range(0, len(data), BLOCK):
        letters = _match_range(data, start, 0x41, 0x5A) | _match_range(data, start, 0x61, 0x7A)
        inside[to_index(start >> 6)] |= letters | _match_range(data, start, 0x30, 0x39)
        lead_bytes = _match_range(data, start, 0xC0, 0xF7)
        while lead_bytes:
            position = start + count_trailing_zeros(lead_bytes)
            lead_bytes &= lead_bytes - _ONE
            lead_byte = np.int64(data[to_index(position)])
            stop = min(position + 2 + (lead_byte >= 0xE0) + (lead_byte >= 0xF0), len(data))
            code_point = lead_byte & (0x7F >> (stop - position))
            for continuation in range(position + 1, stop):
                code_point = code_point << 6 | data[to_index(continuation)] & 0x3F
            kind = classes[to_index(code_point)]
            if kind == UNKNOWN:
                classes[to_index(code_point)] = REQUESTED
                requested_count += 1
            if kind >= LETTER:
                for byte in range(position, stop):
                    _set_bit(inside, byte)
            if kind == IDEOGRAPH:
                _set_bit(breaks, position)
                _set_bit(breaks, stop)
    return requested_count
