"""Scanners of digits, clock times and UTC offsets, shared by the kernels that parse text.

A scanner reads `data` from `start`, never at or after `stop`. It accepts the union of its callers'
grammars and reports what it read, so that each caller can apply its own strictness rules.
"""

from typing import Any

import numpy as np

from mrql.runtime.kernels.array_types import Bytes
from mrql.runtime.kernels.jit import inline
from mrql.runtime.kernels.primitives import peek_byte, to_index

FAILED = 1 << 62  # A position past the end of any text, so every later scan fails too.
LOWER_CASE_BIT = 0x20  # Setting it converts an ASCII letter to lower case.
MICROS_DIGITS = 6
OMITTED = -1  # The digit count of a clock field whose separator is absent too.

_PLUS, _MINUS, _POINT, _COLON, _ZERO, _SPACE, _TAB = b"+-.:0 \t"
_MAX_HOUR_DIGITS = 9
_TEN = np.uint64(10)
_MICROS_PER_UNIT = 10 ** np.arange(MICROS_DIGITS, -1, -1)  # Indexed by a fraction's digit count.


@inline
def is_digit(byte: Any) -> Any:
    return np.uint8(byte - _ZERO) < 10


@inline
def is_whitespace(byte: Any) -> Any:
    """Whether `byte` is a space, TAB, LF, VT, FF or CR."""
    return (byte == _SPACE) | (np.uint8(byte - _TAB) < 5)


@inline
def scan_digits(data: Bytes, start: int, stop: int) -> Any:
    """Return the value, modulo 2**64, and the end of a run of zero or more digits."""
    value, position = np.uint64(0), start
    while position < stop and is_digit(data[to_index(position)]):
        value = value * _TEN + np.uint64(data[to_index(position)] - _ZERO)
        position += 1
    return np.int64(value), position


@inline
def skip_digits(data: Bytes, start: int, stop: int) -> Any:
    return scan_digits(data, start, stop)[1]


@inline
def _scan_two_digits(data: Bytes, start: int, stop: int) -> Any:
    """Like `scan_digits` for at most two digits, but faster for having no loop."""
    tens, units = peek_byte(data, start, stop), peek_byte(data, start + 1, stop)
    if not is_digit(tens):
        return 0, start
    if not is_digit(units):
        return tens - _ZERO, start + 1
    return 10 * (tens - _ZERO) + units - _ZERO, start + 2


@inline
def scan_fraction(data: Bytes, start: int, stop: int) -> Any:
    """Return the digits after a decimal point as truncated millionths, and their end."""
    value, end = scan_digits(data, start, min(stop, start + MICROS_DIGITS))
    return value * _MICROS_PER_UNIT[to_index(end - start)], skip_digits(data, end, stop)


@inline
def scan_clock(data: Bytes, start: int, stop: int) -> Any:
    """Scan `H:[M[:[S[.[f]]]]]`, where H has up to nine digits, M and S up to two, and f any number.

    Returns (hour, minute, second, microseconds), the digit counts of those four, and the end, which
    is FAILED if `H:` is missing or M or S is above 59.
    """
    hour, colon = _scan_two_digits(data, start, stop)
    if peek_byte(data, colon, stop) != _COLON:
        hour, colon = scan_digits(data, start, min(stop, start + _MAX_HOUR_DIGITS))
        if peek_byte(data, colon, stop) != _COLON:
            return (0, 0, 0, 0), (0, 0, 0, 0), FAILED
    minute, end = _scan_two_digits(data, colon + 1, stop)
    second = micros = 0
    minute_digits, second_digits, fraction_digits = end - colon - 1, OMITTED, OMITTED
    if minute_digits and peek_byte(data, end, stop) == _COLON:
        field_start = end + 1
        second, end = _scan_two_digits(data, field_start, stop)
        second_digits = end - field_start
        if second_digits and peek_byte(data, end, stop) == _POINT:
            field_start = end + 1
            micros, end = scan_fraction(data, field_start, stop)
            fraction_digits = end - field_start
    is_valid = colon > start and minute < 60 and second < 60
    digit_counts = colon - start, minute_digits, second_digits, fraction_digits
    return (hour, minute, second, micros), digit_counts, end if is_valid else FAILED


@inline
def _scan_offset_field(data: Bytes, start: int, stop: int) -> Any:
    """Return the value and the end of `[:]DD`, or 0 and `start` if it is absent."""
    first_digit = start + (peek_byte(data, start, stop) == _COLON)
    value, end = _scan_two_digits(data, first_digit, stop)
    return (value, end) if end == first_digit + 2 else (0, start)


@inline
def scan_utc_offset(data: Bytes, start: int, stop: int) -> Any:
    """Scan `±HH[[:]MM[[:]SS]]` without checking the fields' ranges.

    Returns the signed offset in seconds, MM, and the end, which is FAILED if `±HH` is missing.
    """
    sign = peek_byte(data, start, stop)
    hours, end = _scan_two_digits(data, start + 1, stop)
    if (sign != _PLUS and sign != _MINUS) or end != start + 3:
        return 0, 0, FAILED
    minutes, end = _scan_offset_field(data, end, stop)
    seconds, end = _scan_offset_field(data, end, stop)
    seconds += (hours * 60 + minutes) * 60
    return -seconds if sign == _MINUS else seconds, minutes, end
