"""Parse integers and decimals from text."""

from typing import Any

import numpy as np

from mrql.runtime.kernels.array_types import Bytes, Ints, Mask
from mrql.runtime.kernels.jit import inline, kernel
from mrql.runtime.kernels.primitives import to_index, wide_multiply
from mrql.runtime.kernels.scanners import LOWER_CASE_BIT, is_digit, is_whitespace

_PLUS, _MINUS, _POINT, _ZERO, _UNDERSCORE = b"+-.0_"
_A, _B, _E, _X = b"abex"
_SAFE_DIGITS = 18
_MAX_EXPONENT = 1 << 20


@inline
def _skip_digits(data: Bytes, start: int, stop: int) -> Any:
    """Return the end and digit count of a run. A single underscore may separate two digits."""
    position, count = start, 0
    while position < stop:
        if is_digit(data[to_index(position)]):
            count += 1
        elif not (
            data[to_index(position)] == _UNDERSCORE
            and count
            and position + 1 < stop
            and is_digit(data[to_index(position + 1)])
        ):
            break
        position += 1
    return position, count


@inline
def _append_digit(low: Any, high: Any, base: int, digit: Any) -> Any:
    """Return the 128-bit (low, high) * base + digit. On overflow, the top bit stays set."""
    product, carry = wide_multiply(low, np.uint64(base))
    upper, overflow = wide_multiply(high, np.uint64(base))
    total = product + np.uint64(digit)
    if overflow or np.int64(upper) < 0:
        return total, np.uint64(1 << 63)
    return total, upper + carry + np.uint64(total < product)


@inline
def _read_radix(data: Bytes, start: int, stop: int, base: int) -> Any:
    low, high, is_valid = np.uint64(0), np.uint64(0), start < stop
    for position in range(start, stop):
        byte = np.int64(data[to_index(position)])
        if byte == _UNDERSCORE and start < position < stop - 1:
            continue
        letter = (byte | LOWER_CASE_BIT) - _A
        digit = byte - _ZERO if is_digit(byte) else letter + 10 if letter >= 0 else base
        is_valid = is_valid and bool(digit < base)
        low, high = _append_digit(low, high, base, digit)
    return low, high, is_valid


@inline
def _read_decimal(data: Bytes, start: int, stop: int, scale: int) -> Any:
    """Digits with an optional fraction and exponent, times 10 ** scale, rounded half up."""
    end, integer_digits = _skip_digits(data, start, stop)
    fraction_digits = exponent = 0
    if end < stop and data[to_index(end)] == _POINT:
        end, fraction_digits = _skip_digits(data, end + 1, stop)
    position, is_valid = end, integer_digits + fraction_digits > 0
    if position + 1 < stop and data[to_index(position)] | LOWER_CASE_BIT == _E:
        sign = data[to_index(position + 1)]
        position += 2 if (sign == _MINUS) | (sign == _PLUS) else 1
        is_valid &= position < stop
        while position < stop and is_digit(data[to_index(position)]):
            exponent = min(exponent * 10 + data[to_index(position)] - _ZERO, _MAX_EXPONENT)
            position += 1
        exponent = -exponent if sign == _MINUS else exponent
    low, high, remaining_digits = np.uint64(0), np.uint64(0), integer_digits + exponent + scale
    for index in range(start, end):
        if is_digit(data[to_index(index)]) and remaining_digits >= 0:
            digit = data[to_index(index)] - _ZERO
            low, high = _append_digit(
                low, high, 10 if remaining_digits else 1, digit if remaining_digits else digit // 5
            )
            remaining_digits -= 1
    for _ in range(min(remaining_digits, 40)):
        low, high = _append_digit(low, high, 10, 0)
    return low, high, is_valid and position == stop


@kernel
def parse_simple_decimals(offsets: Ints, data: Bytes, scale: int, out: Ints, failed: Mask) -> None:
    """The fast path of `parse_decimals`: a sign, up to 18 digits, up to `scale` decimal places."""
    for row in range(len(out)):
        start, stop = offsets[row], offsets[row + 1]
        negative = start < stop and data[to_index(start)] == _MINUS
        value, digit_count, point, is_valid = 0, 0, stop, True
        for position in range(start + negative, stop):
            byte = data[to_index(position)]
            if is_digit(byte):
                value, digit_count = value * 10 + (byte - _ZERO), digit_count + 1
            else:
                is_valid &= (byte == _POINT) & (point == stop)
                point = position + 1 if position + 1 < stop else start - scale
        padding_zeros = scale - (stop - point)
        for _ in range(padding_zeros):
            value *= 10
        out[row] = -value if negative else value
        failed[row] = not (
            is_valid and digit_count and 0 <= padding_zeros <= _SAFE_DIGITS - digit_count
        )


@kernel
def parse_decimals(
    offsets: Ints, data: Bytes, scale: int, allow_radix_prefix: bool, out: Ints, failed: Mask
) -> None:
    """Write each number times 10 ** scale as two words. `allow_radix_prefix` accepts 0x and 0b."""
    for row in range(len(out)):
        start, stop = offsets[row], offsets[row + 1]
        while start < stop and is_whitespace(data[to_index(start)]):
            start += 1
        while start < stop and is_whitespace(data[to_index(stop - 1)]):
            stop -= 1
        first = data[to_index(start)] if start < stop else 0
        second = data[to_index(start + 1)] | LOWER_CASE_BIT if start + 1 < stop else 0
        if allow_radix_prefix and first == _ZERO and (second == _X) | (second == _B):
            low, high, is_valid = _read_radix(data, start + 2, stop, 16 if second == _X else 2)
        else:
            start += (first == _MINUS) | (first == _PLUS)
            low, high, is_valid = _read_decimal(data, start, stop, scale)
        failed[row] = not is_valid or np.int64(high) < 0
        if first == _MINUS:
            low, high = ~low + np.uint64(1), ~high + np.uint64(low == 0)
        out[row, 0], out[row, 1] = np.int64(low), np.int64(high)
