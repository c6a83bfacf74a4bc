"""Parse numbers and dates from spans of a file's text, accepting only lossless conversions.

Each kernel writes a status for every span. A span that starts at -1, or is only spaces, is BLANK.
"""

from typing import Any

import numpy as np

from mrql.runtime.kernels.array_types import Bytes, Floats, Ints, Words
from mrql.runtime.kernels.jit import inline, kernel
from mrql.runtime.kernels.primitives import load_prefix, peek_byte, to_index
from mrql.runtime.kernels.scanners import (
    FAILED,
    LOWER_CASE_BIT,
    MICROS_DIGITS,
    OMITTED,
    scan_clock,
    scan_digits,
    scan_utc_offset,
)

PARSED, WITH_TIME, WITH_OFFSET, NEEDS_SLOW_PATH, BLANK, INVALID = range(6)
ISO, DAY_FIRST, MONTH_FIRST = range(3)

_ZERO, _PLUS, _MINUS, _SPACE, _SLASH, _DOT, _COMMA, _A, _E, _M, _P, _T, _Z = b"0+- /.,aemptz"
_TEN = np.uint64(10)
_POWERS_OF_TEN = 10.0 ** np.arange(23)  # Those that a double represents exactly.
_MONTH_NAMES = (
    b"january february march april may june july august september october november december"
)
_MONTH_KEYS = np.array(
    [[int.from_bytes(word, "little") for word in (n[:3], n[:8])] for n in _MONTH_NAMES.split()],
    np.uint64,
)
_LOWER_CASE_BITS = np.uint64(0x2020202020202020)
_UTC = np.uint64(int.from_bytes(b"UTC", "little"))
_MICROS_PER_SECOND = 1_000_000


@inline
def _trim_spaces(data: Bytes, start: int, stop: int) -> Any:
    if start < 0:
        return 0, 0
    while start < stop and data[to_index(start)] == _SPACE:
        start += 1
    while start < stop and data[to_index(stop - 1)] == _SPACE:
        stop -= 1
    return start, stop


@kernel
def read_integers(data: Bytes, starts: Ints, stops: Ints, out: Ints, statuses: Bytes) -> None:
    """Reject a plus sign or a leading zero, which the integer would not preserve."""
    for row in range(len(starts)):
        start, stop = _trim_spaces(data, starts[row], stops[row])
        negative = peek_byte(data, start, stop) == _MINUS
        first = start + negative
        value, end = scan_digits(data, first, stop)
        out[row] = -value if negative else value
        is_valid = (
            end == stop and 0 < end - first <= 19 and (value >= 0 or (negative and value == -value))
        )
        is_valid = is_valid and (end - first == 1 or data[to_index(first)] != _ZERO)
        statuses[row] = PARSED if is_valid else BLANK if start == stop else INVALID


@inline
def _scan_significand(data: Bytes, start: int, stop: int, point: int) -> Any:
    """Return the significant digits' value (if at most 19), their count, and trailing zeros."""
    value, digit_count, zero_count = np.uint64(0), 0, 0
    for position in range(start, stop):
        byte = data[to_index(position)]
        if byte == _ZERO:
            zero_count += digit_count > 0
        elif byte != point:
            digit_count += zero_count + 1
            if digit_count <= 19:
                for _ in range(zero_count):
                    value *= _TEN
                value = value * _TEN + np.uint64(byte - _ZERO)
            zero_count = 0
    return value, digit_count, zero_count


@kernel
def read_doubles(
    data: Bytes,
    starts: Ints,
    stops: Ints,
    point: int,
    out: Floats,
    statuses: Bytes,
    significands: Words,
    powers: Ints,
) -> None:
    """For NEEDS_SLOW_PATH, write `significands` (0 above 19 digits) and `powers`, not `out`."""
    for row in range(len(starts)):
        start, stop = _trim_spaces(data, starts[row], stops[row])
        sign = peek_byte(data, start, stop)
        first = start + ((sign == _MINUS) | (sign == _PLUS))
        value, end = scan_digits(data, first, stop)
        integer_digits, decimal_places, power = end - first, 0, 0
        is_valid = integer_digits < 2 or data[to_index(first)] != _ZERO
        if peek_byte(data, end, stop) == point:
            fraction, fraction_end = scan_digits(data, end + 1, stop)
            decimal_places, end = fraction_end - end - 1, fraction_end
            is_valid = is_valid and decimal_places > 0
            value = value * np.int64(_POWERS_OF_TEN[min(decimal_places, 15)]) + fraction
        else:
            is_valid = is_valid and integer_digits > 0 and sign != _PLUS
        position = end
        if peek_byte(data, end, stop) | LOWER_CASE_BIT == _E:
            exponent_sign = peek_byte(data, end + 1, stop)
            exponent_start = end + 1 + ((exponent_sign == _MINUS) | (exponent_sign == _PLUS))
            power, position = scan_digits(data, exponent_start, stop)
            is_valid = is_valid and 0 < position - exponent_start <= 3
            power = -power if exponent_sign == _MINUS else power
        power -= decimal_places
        if not is_valid or position < stop:
            statuses[row] = BLANK if start == stop else INVALID
        elif integer_digits + decimal_places <= 15 and -len(_POWERS_OF_TEN) < power < len(
            _POWERS_OF_TEN
        ):
            magnitude = (
                value / _POWERS_OF_TEN[to_index(-power)]
                if power < 0
                else value * _POWERS_OF_TEN[to_index(power)]
            )
            out[row], statuses[row] = -magnitude if sign == _MINUS else magnitude, PARSED
        else:
            significand, digit_count, zero_count = _scan_significand(data, first, end, point)
            significands[row] = significand if digit_count <= 19 else np.uint64(0)
            powers[row], statuses[row] = power + zero_count, NEEDS_SLOW_PATH


@inline
def _scan_date_field(data: Bytes, start: int, stop: int) -> Any:
    """Return (value, digit count, end). The count is 0 for a month name, and -1 if invalid."""
    value, end = scan_digits(data, start, stop)
    if end > start:
        return value, end - start, end
    while _A <= peek_byte(data, end, stop) | LOWER_CASE_BIT <= _Z:
        end += 1
    if 3 <= end - start <= 9:
        size = min(end - start, 8)
        word = load_prefix(data, start, size) | _LOWER_CASE_BITS >> np.uint64(64 - 8 * size)
        for month in range(12):
            if word == _MONTH_KEYS[month, 0] or word == _MONTH_KEYS[month, 1]:
                return month + 1, 0, end
    return -1, -1, end


@inline
def _parse_date(data: Bytes, start: int, stop: int, order: int, month_starts: Ints) -> Any:
    """Return the days since 1970, and the end of the date or -1 if it is invalid."""
    first, first_digits, end = _scan_date_field(data, start, stop)
    separator = peek_byte(data, end, stop)
    second, second_digits, end = _scan_date_field(data, end + 1, stop)
    has_month_name = first_digits == 0 or second_digits == 0
    end += has_month_name and peek_byte(data, end, stop) == _COMMA
    is_valid = separator == peek_byte(data, end, stop)
    is_valid &= (
        (separator == _MINUS)
        | (separator == _SLASH)
        | (separator == _DOT)
        | (has_month_name & (separator == _SPACE))
    )
    third, third_digits, end = _scan_date_field(data, end + 1, stop)
    if first_digits == 4:
        year, month, day = first, second, third
        is_valid &= 0 <= second_digits <= 2 and 1 <= third_digits <= 2
        is_valid &= order != ISO or (separator == _MINUS and not has_month_name)
    else:
        month_first = first_digits == 0 or (order == MONTH_FIRST and not has_month_name)
        month, day = (first, second) if month_first else (second, first)
        year = third if third_digits == 4 else third + (2000 if third < 69 else 1900)
        is_valid &= order != ISO and 0 <= first_digits <= 2 and 0 <= second_digits <= 2
        is_valid &= first_digits + second_digits > 0
        allows_short_year = (
            has_month_name
            or separator == _SLASH
            or (separator == _DOT and first_digits + second_digits == 4)
        )
        is_valid &= third_digits == 4 or (third_digits == 2 and allows_short_year)
    if not (is_valid and 1 <= month <= 12 and year > 0):
        return 0, -1
    index = to_index(year * 12 + month - 1)
    days = month_starts[index] + day - 1
    return days, end if day > 0 and days < month_starts[index + to_index(1)] else -1


@inline
def _parse_time(data: Bytes, start: int, stop: int) -> Any:
    """Return the microseconds since midnight, and the end of the time or -1 if it is invalid."""
    (hour, minute, second, micros), digit_counts, position = scan_clock(data, start, stop)
    hour_digits, minute_digits, second_digits, fraction_digits = digit_counts
    if position == FAILED:
        return 0, -1
    is_valid = hour_digits <= 2 and minute_digits == 2 and second_digits in (2, OMITTED)
    is_valid &= fraction_digits != 0
    while fraction_digits > MICROS_DIGITS:  # Only zeros can be truncated without loss.
        is_valid &= data[to_index(position + MICROS_DIGITS - fraction_digits)] == _ZERO
        fraction_digits -= 1
    suffix_start = position + (peek_byte(data, position, stop) == _SPACE)
    meridiem = peek_byte(data, suffix_start, stop) | LOWER_CASE_BIT
    if (meridiem == _A) | (meridiem == _P) and peek_byte(
        data, suffix_start + 1, stop
    ) | LOWER_CASE_BIT == _M:
        is_valid, position = is_valid and 1 <= hour <= 12, suffix_start + 2
        hour = hour % 12 + (12 if meridiem == _P else 0)
    is_valid &= hour < 24
    return (
        (hour * 60 + minute) * 60 + second
    ) * _MICROS_PER_SECOND + micros, position if is_valid else -1


@inline
def _parse_utc_offset(data: Bytes, start: int, stop: int) -> Any:
    """Return the UTC offset in microseconds, and whether it is valid and ends at `stop`."""
    start += peek_byte(data, start, stop) == _SPACE
    sign = peek_byte(data, start, stop)
    if sign != _PLUS and sign != _MINUS:
        is_utc = stop - start == 3 and load_prefix(data, start, 3) == _UTC
        return 0, is_utc or (stop - start == 1 and sign | LOWER_CASE_BIT == _Z)
    seconds, minutes, end = scan_utc_offset(data, start, stop)
    has_seconds = end - start > 6  # Longer than ±HH:MM.
    in_range = abs(seconds) < 86_400 and minutes < 60
    return seconds * _MICROS_PER_SECOND, end == stop and in_range and not has_seconds


@kernel
def read_timestamps(
    data: Bytes,
    starts: Ints,
    stops: Ints,
    order: int,
    month_starts: Ints,
    out: Ints,
    statuses: Bytes,
) -> None:
    """Write microseconds since 1970. `month_starts` has each month's first day from year 0."""
    for row in range(len(starts)):
        start, stop = _trim_spaces(data, starts[row], stops[row])
        days, end = _parse_date(data, start, stop, order, month_starts)
        timestamp, status = days * 86_400 * _MICROS_PER_SECOND, PARSED
        if 0 <= end < stop and (
            data[to_index(end)] == _SPACE or data[to_index(end)] | LOWER_CASE_BIT == _T
        ):
            time, end = _parse_time(data, end + 1, stop)
            timestamp, status = timestamp + time, WITH_TIME
            if 0 <= end < stop:
                offset, is_valid = _parse_utc_offset(data, end, stop)
                timestamp, status, end = timestamp - offset, WITH_OFFSET, stop if is_valid else -1
        out[row] = timestamp
        statuses[row] = BLANK if start == stop else status if end == stop else INVALID
