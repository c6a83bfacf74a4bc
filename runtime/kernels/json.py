"""Read and write JSON text. A value is a span of bytes, and a missing one starts at -1.

As in DuckDB, JSON may have trailing commas, NaN and Infinity.
"""

from typing import Any

import numpy as np

from mrql.runtime.kernels.array_types import Bytes, Ints, Mask
from mrql.runtime.kernels.jit import inline, kernel
from mrql.runtime.kernels.primitives import (
    are_bytes_equal,
    copy_bytes,
    count_trailing_zeros,
    load_prefix,
    load_word,
    peek_byte,
    to_index,
)
from mrql.runtime.kernels.scanners import skip_digits

QUOTE, BACKSLASH, COMMA, COLON, MINUS, PLUS, DOT, ZERO, NINE = b'"\\,:-+.09'
OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT = b"[]{}"
_E, _U, _SPACE = b"eu "
_LOWER_CASE_BIT = 0x20  # Also converts a bracket to a brace.
_EACH_BYTE, _HIGH_BITS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)
_TRUE, _FALSE, _NULL, _NAN, _INF, _INFINITY = (
    np.uint64(int.from_bytes(word, "little"))
    for word in (b"true", b"false", b"null", b"nan", b"inf", b"infinity")
)
_HEX_DIGITS = np.frombuffer(b"0123456789ABCDEF", np.uint8)
_HEX_VALUES = np.array([bytes(_HEX_DIGITS).find(bytes([b]).upper()) for b in range(256)])
_ESCAPE_LETTERS, _ESCAPED_BYTES = list(b'"\\bfnrt'), list(b'"\\\b\f\n\r\t')
_UNESCAPED, _ESCAPED = np.zeros(256, np.uint8), np.zeros(256, np.uint8)
_UNESCAPED[[*_ESCAPE_LETTERS, ord("/")]] = [*_ESCAPED_BYTES, ord("/")]
_ESCAPED[:_SPACE] = _U
_ESCAPED[_ESCAPED_BYTES] = _ESCAPE_LETTERS
_IS_SPACE = np.isin(np.arange(256), list(b" \t\n\r"))
_ENDS_SCALAR = _IS_SPACE | np.isin(np.arange(256), list(b",]}"))


@inline
def skip_space(data: Bytes, position: int, stop: int) -> int:
    while position < stop and _IS_SPACE[data[to_index(position)]]:
        position += 1
    return position


@inline
def skip_unescaped(data: Bytes, position: int, stop: int) -> int:
    """Return the position of the next quote, backslash or control character, or `stop`."""
    while position + 8 <= len(data) and position < stop:
        word = load_word(data, position)
        quotes = (word ^ _EACH_BYTE * np.uint64(QUOTE)) - _EACH_BYTE
        backslashes = (word ^ _EACH_BYTE * np.uint64(BACKSLASH)) - _EACH_BYTE
        matches = (
            (quotes | backslashes | word - _EACH_BYTE * np.uint64(_SPACE)) & ~word & _HIGH_BITS
        )
        if matches:
            return min(position + (int(count_trailing_zeros(matches)) >> 3), stop)
        position += 8
    while position < stop and not _ESCAPED[data[to_index(position)]]:
        position += 1
    return min(position, stop)


@inline
def _skip_token(data: Bytes, position: int, stop: int) -> int:
    """Return the end of one string, number, keyword or punctuation character."""
    byte = data[to_index(position)]
    position += 1
    if byte == QUOTE:
        while True:
            position = skip_unescaped(data, position, stop)
            if position == stop or data[to_index(position)] == QUOTE:
                return min(position + 1, stop)
            position += 2
    if byte | _LOWER_CASE_BIT not in (OPEN_OBJECT, CLOSE_OBJECT) and byte not in (COMMA, COLON):
        while position < stop and not _ENDS_SCALAR[data[to_index(position)]]:
            position += 1
    return position


@inline
def _skip_value(data: Bytes, position: int, stop: int) -> int:
    depth = 0
    while position < stop:
        bracket = data[to_index(position)] | _LOWER_CASE_BIT
        depth += (bracket == OPEN_OBJECT) - (bracket == CLOSE_OBJECT)
        position = _skip_token(data, position, stop)
        if depth <= 0:
            break
        position = skip_space(data, position, stop)
    return position


@inline
def _find_next_entry(
    data: Bytes, position: int, stop: int, is_object: Any
) -> tuple[int, int, int, int]:
    """Return the spans of the unquoted key and the value that follow a bracket or a value."""
    key = skip_space(data, position, stop)
    if peek_byte(data, key, stop) == COMMA:
        key = skip_space(data, key + 1, stop)
    if key >= stop - 1:
        return -1, -1, -1, -1
    start = key_stop = key + 1
    if is_object:
        key_stop = max(_skip_token(data, key, stop) - 1, start)
        start = min(skip_space(data, skip_space(data, key_stop + 1, stop) + 1, stop), stop)
    else:
        start = key
    return key + 1, key_stop, start, _skip_value(data, start, stop)


@kernel
def _parse_unicode_escape(data: Bytes, position: int, stop: int) -> int:
    """Return the code point of the \\u escape or surrogate pair at `position`, or -1."""
    code_point = 0
    for half in range(2):
        if position + 6 > stop or data[position] != BACKSLASH or data[position + 1] != _U:
            return -1
        code_unit = 0
        for digit in range(position + 2, position + 6):
            code_unit = code_unit << 4 | _HEX_VALUES[data[digit]]
        if code_unit < 0 or (0xDC00 <= code_unit < 0xE000) != half:
            return -1
        if half:
            return 0x10000 + (code_point << 10 | code_unit & 0x3FF)
        if not 0xD800 <= code_unit < 0xDC00:
            return code_unit
        code_point, position = code_unit & 0x3FF, position + 6
    return -1


@inline
def check_string(data: Bytes, position: int, stop: int) -> int:
    """Return the end of the string at `position`, or -1 if it is malformed."""
    position += 1
    while True:
        position = skip_unescaped(data, position, stop)
        byte = peek_byte(data, position, stop)
        if byte != BACKSLASH:
            return position + 1 if byte == QUOTE else -1
        if _UNESCAPED[peek_byte(data, position + 1, stop)]:
            position += 2
            continue
        code_point = _parse_unicode_escape(data, position, stop)
        if code_point < 0:
            return -1
        position += 12 if code_point > 0xFFFF else 6


@inline
def check_scalar(data: Bytes, start: int, stop: int) -> int:
    """Return the end of the number or keyword at `start`, or -1 if it is malformed."""
    digits_start = start + (peek_byte(data, start, stop) == MINUS)
    position = skip_digits(data, digits_start, stop)
    if position == digits_start:
        while position < stop and not _ENDS_SCALAR[data[to_index(position)]]:
            position += 1
        size = position - digits_start
        word = load_prefix(data, digits_start, size)
        is_keyword = digits_start == start and word in (_TRUE, _FALSE, _NULL)
        is_keyword = is_keyword or word | (word >> np.uint64(1) & _EACH_BYTE << np.uint64(5)) in (
            _NAN,
            _INF,
            _INFINITY,
        )
        return position if is_keyword and size <= 8 and data[to_index(position - 1)] else -1
    if data[to_index(digits_start)] == ZERO and position > digits_start + 1:
        return -1
    if peek_byte(data, position, stop) == DOT:
        digits_start = position + 1
        position = skip_digits(data, digits_start, stop)
    if position > digits_start and peek_byte(data, position, stop) | _LOWER_CASE_BIT == _E:
        digits_start = position + 1 + (peek_byte(data, position + 1, stop) in (PLUS, MINUS))
        position = skip_digits(data, digits_start, stop)
    return position if position > digits_start else -1


@kernel
def check_value(data: Bytes, position: int, stop: int, closers: Bytes) -> int:
    """Return the end of the value at `position`, or -1. `closers`, a stack, must be longer."""
    depth, closers[0] = 0, 0
    expects_value, expects_key, may_close = True, False, False
    while position >= 0 and (depth or expects_value):
        position = skip_space(data, position, stop)
        if position == stop:
            return -1
        byte = data[to_index(position)]
        if may_close and depth and byte == closers[to_index(depth)]:
            depth, position = depth - 1, position + 1
            expects_value = expects_key = False
        elif not expects_value:
            position = position + 1 if byte == COMMA and depth else -1
            expects_value, expects_key = True, closers[to_index(depth)] == CLOSE_OBJECT
        elif byte == QUOTE:
            position = check_string(data, position, stop)
            if expects_key and position >= 0:
                position = skip_space(data, position, stop)
                position = position + 1 if peek_byte(data, position, stop) == COLON else -1
            expects_value, may_close, expects_key = expects_key, not expects_key, False
        elif expects_key:
            position = -1
        elif byte | _LOWER_CASE_BIT == OPEN_OBJECT:
            depth, position = depth + 1, position + 1
            closers[to_index(depth)], expects_key, may_close = byte + 2, byte == OPEN_OBJECT, True
        else:
            position = check_scalar(data, position, stop)
            expects_value, may_close = False, True
    return position


@kernel
def validate_values(offsets: Ints, data: Bytes, closers: Bytes, well_formed: Mask) -> None:
    for row in range(len(well_formed)):
        stop = offsets[row + 1]
        end = check_value(data, offsets[row], stop, closers)
        well_formed[row] = end >= 0 and skip_space(data, end, stop) == stop


@kernel
def trim_whitespace(data: Bytes, starts: Ints, stops: Ints) -> None:
    for row in range(len(starts)):
        if starts[row] >= 0:
            starts[row] = skip_space(data, starts[row], stops[row])
            while stops[row] > starts[row] and _IS_SPACE[data[to_index(stops[row] - 1)]]:
                stops[row] -= 1
            if starts[row] == stops[row]:
                starts[row] = -1


@kernel
def decode_string(data: Bytes, position: int, stop: int, target: Bytes, size: int) -> int:
    """Append the unescaped string to `target`, which holds `size` bytes. Return the new size."""
    while position < stop:
        run_length = skip_unescaped(data, position, stop) - position
        copy_bytes(data, position, target, size, run_length)
        position += run_length
        size += run_length
        if position == stop:
            break
        byte = data[to_index(position)]
        code_point = _parse_unicode_escape(data, position, stop) if byte == BACKSLASH else -1
        if code_point < 0:
            position += 1 + (byte == BACKSLASH)
            last = data[to_index(min(position, stop) - 1)]
            target[to_index(size)] = _UNESCAPED[last] if byte == BACKSLASH else byte
            size += 1
            continue
        position += 12 if code_point > 0xFFFF else 6
        trailing = (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000)
        target[size] = code_point >> 6 * trailing | (0xFF80 >> trailing if trailing else 0)
        for offset in range(1, trailing + 1):
            target[size + offset] = 0x80 | code_point >> 6 * (trailing - offset) & 0x3F
        size += trailing + 1
    return size


@kernel
def unescape_strings(data: Bytes, starts: Ints, stops: Ints, offsets: Ints, target: Bytes) -> None:
    for row in range(len(starts)):
        offsets[row + 1] = decode_string(data, starts[row], stops[row], target, offsets[row])


@kernel
def quote_strings(offsets: Ints, data: Bytes, target_offsets: Ints, target: Bytes) -> None:
    size = 0
    for row in range(len(offsets) - 1):
        target[to_index(size)] = QUOTE
        size += 1
        position, stop = offsets[row], offsets[row + 1]
        while True:
            run_length = skip_unescaped(data, position, stop) - position
            copy_bytes(data, position, target, size, run_length)
            position, size = position + run_length + 1, size + run_length
            if position > stop:
                break
            byte = data[to_index(position - 1)]
            letter = _ESCAPED[byte]
            target[size], target[size + 1] = BACKSLASH, letter
            size += 2
            if letter == _U:
                for digit in range(4):
                    target[size + digit] = _HEX_DIGITS[byte >> 12 - 4 * digit & 15]
                size += 4
        target[to_index(size)] = QUOTE
        size += 1
        target_offsets[row + 1] = size


@kernel
def select_members(
    data: Bytes, starts: Ints, stops: Ints, name: Bytes, index: int, scratch: Bytes
) -> None:
    """Narrow each span to its first member called `name` or, for an array, its item at `index`."""
    for row in range(len(starts)):
        position, end = starts[row], stops[row]
        starts[row] = -1
        if position < 0 or data[to_index(position)] | _LOWER_CASE_BIT != OPEN_OBJECT:
            continue
        is_object, stop, item_index = data[to_index(position)] == OPEN_OBJECT, position + 1, 0
        while True:
            key, key_stop, start, stop = _find_next_entry(data, stop, end, is_object)
            size = key_stop - key
            if start < 0 or not is_object:
                is_match = start < 0 or item_index == index
            elif size <= len(name):
                is_match = size == len(name) and are_bytes_equal(data, key, name, 0, size)
                is_match = is_match and skip_unescaped(data, key, key_stop) == key_stop
            elif size <= len(scratch) and skip_unescaped(data, key, key_stop) < key_stop:
                size = decode_string(data, key, key_stop, scratch, 0)
                is_match = size == len(name) and are_bytes_equal(scratch, 0, name, 0, size)
            else:
                is_match = False
            if is_match:
                starts[row], stops[row] = start if start < stop else -1, stop
                break
            item_index += 1


@kernel
def list_entries(data: Bytes, starts: Ints, stops: Ints, offsets: Ints, spans: Ints) -> None:
    """Write the span of each key and value. Those beyond the capacity of `spans` are counted."""
    count = 0
    for row in range(len(starts)):
        position = starts[row]
        if position >= 0 and data[to_index(position)] | _LOWER_CASE_BIT == OPEN_OBJECT:
            is_object, stop = data[to_index(position)] == OPEN_OBJECT, position + 1
            while True:
                key, key_stop, start, stop = _find_next_entry(data, stop, stops[row], is_object)
                if start >= stop:
                    break
                if count < spans.shape[1]:
                    spans[0, count], spans[1, count] = key, key_stop
                    spans[2, count], spans[3, count] = start, stop
                count += 1
        offsets[row + 1] = count


@kernel
def list_runs(data: Bytes, starts: Ints, stops: Ints, offsets: Ints, spans: Ints) -> None:
    """Split each value into runs (start, stop, flag) that omit spaces and trailing commas.

    A flagged run is one real number or escaped string, which has several representations.
    """
    count = 0
    for row in range(len(starts)):
        position, end, run_end = starts[row], stops[row], -1
        while 0 <= position < end:
            byte, stop = data[to_index(position)], _skip_token(data, position, end)
            next_token = skip_space(data, stop, end)
            if byte == QUOTE:
                needs_normalizing = skip_unescaped(data, position + 1, stop) < stop - 1
            elif byte == MINUS or ZERO <= byte <= NINE:
                needs_normalizing = skip_digits(data, position + 1, stop) < stop
                needs_normalizing = needs_normalizing or (
                    byte == MINUS and peek_byte(data, position + 1, stop) == ZERO
                )
            else:
                needs_normalizing = False
            if byte != COMMA or peek_byte(data, next_token, end) | _LOWER_CASE_BIT != CLOSE_OBJECT:
                starts_run = needs_normalizing or position != run_end
                count += starts_run
                if count <= spans.shape[1]:
                    if starts_run:
                        spans[0, count - 1], spans[2, count - 1] = position, needs_normalizing
                    spans[1, count - 1] = stop
                run_end = -1 if needs_normalizing else stop
            position = next_token
        offsets[row + 1] = count
