"""Format floats as the shortest round-trip decimal, by Giulietti's Schubfach algorithm."""

from typing import Any

import numpy as np

from mrql.runtime.kernels.array_types import Bytes, Ints, Numbers
from mrql.runtime.kernels.jit import inline, kernel
from mrql.runtime.kernels.primitives import store_word, to_index, to_signed, wide_multiply

MAX_TEXT_BYTES = 32  # Includes padding for a word-sized store.

_PLUS, _MINUS, _POINT, _ZERO, _E = b"+-.0e"
_INFINITY, _NAN = (np.uint64(int.from_bytes(word, "little")) for word in (b"inf", b"nan"))
_MIN_POWER = -292


def _compute_leading_bits(power: int) -> tuple[int, int]:
    """Return the leading 128 bits of 10 ** power, rounded up, as (high, low)."""
    shift = 127 - (power * 1741647 >> 19)
    numerator, denominator = (
        10 ** max(power, 0) << max(shift, 0),
        10 ** max(-power, 0) << max(-shift, 0),
    )
    return divmod(int(-(-numerator // denominator)), 1 << 64)


_POWERS_OF_TEN = np.array(
    [_compute_leading_bits(power) for power in range(_MIN_POWER, 325)], np.uint64
)


@inline
def _multiply_by_power(number: int, power: int) -> Any:
    """Return the top word of `number` times the leading bits of 10 ** power, rounded to odd."""
    index = to_index(power - _MIN_POWER)
    carry = wide_multiply(_POWERS_OF_TEN[index, 1], np.uint64(number))[1]
    low, high = wide_multiply(_POWERS_OF_TEN[index, 0], np.uint64(number))
    low += carry
    return to_signed(to_signed(high) + (low < carry) | (low > np.uint64(1)))


@inline
def _find_shortest_decimal(significand: int, exponent2: int, at_binade: Any) -> tuple[int, int]:
    """Return the digits and decimal exponent of significand * 2 ** exponent2.

    `at_binade` marks a power of two, whose lower neighbour is half as far away as its upper one.
    """
    exponent10 = exponent2 * 1262611 - 524031 * at_binade >> 22
    shift = exponent2 + (-exponent10 * 1741647 >> 19) + 1
    lower_bound = _multiply_by_power(4 * significand - 2 + at_binade << shift, -exponent10) + (
        significand & 1
    )
    upper_bound = _multiply_by_power(4 * significand + 2 << shift, -exponent10) - (significand & 1)
    quarters = _multiply_by_power(4 * significand << shift, -exponent10)
    digits, shorter = quarters >> 2, quarters // 40
    round_up = 40 * shorter + 40 <= upper_bound
    if digits >= 10 and (lower_bound <= 40 * shorter) != round_up:
        return shorter + round_up, exponent10 + 1
    round_up = 4 * digits + 4 <= upper_bound
    if (lower_bound <= 4 * digits) == round_up:
        round_up = (quarters & 3) + (digits & 1) > 2
    return digits + round_up, exponent10


@inline
def _write_decimal(number: int, exponent10: int, digits: Bytes, out: Bytes, size: int) -> int:
    """Append in DuckDB's format (1.0, 0.0001, 1e-05, 1e+16). Return the new `size`."""
    remaining, digit_count = np.uint64(number), 0
    for zeros, unit in ((8, 10**8), (4, 10**4), (2, 100), (1, 10), (1, 10)):
        if remaining and remaining % np.uint64(unit) == 0:
            remaining, exponent10 = remaining // np.uint64(unit), exponent10 + zeros
    while remaining:
        digits[to_index(digit_count)] = _ZERO + to_signed(remaining % np.uint64(10))
        remaining, digit_count = remaining // np.uint64(10), digit_count + 1
    power = exponent10 + digit_count - 1 if digit_count else 0
    scientific = power < -4 or power >= 16
    units_index = 0 if scientific else power  # The index of the digit before the point.
    for index in range(
        min(units_index, 0), digit_count if scientific else max(digit_count, units_index + 2)
    ):
        out[to_index(size)] = _POINT
        size += index == units_index + 1
        out[to_index(size)] = (
            digits[to_index(digit_count - 1 - index)] if 0 <= index < digit_count else _ZERO
        )
        size += 1
    if not scientific:
        return size
    out[to_index(size)], out[to_index(size + 1)] = _E, _MINUS if power < 0 else _PLUS
    out[to_index(size + 2)], power = _ZERO + abs(power) // 100, abs(power)
    size += 2 + (power >= 100)
    out[to_index(size)], out[to_index(size + 1)] = _ZERO + power // 10 % 10, _ZERO + power % 10
    return size + 2


@kernel
def format_floats(
    words: Numbers, fraction_bits: int, bias: int, digits: Bytes, ends: Ints, out: Bytes
) -> None:
    """`words` are the bits of floats, as signed integers."""
    size = 0
    for row in range(len(words)):
        word = to_signed(words[row])
        fraction, exponent = word & (1 << fraction_bits) - 1, word >> fraction_bits & 2 * bias + 1
        finite = exponent <= 2 * bias
        out[to_index(size)] = _MINUS
        size += word < 0 and (finite or not fraction)
        if not finite:
            store_word(out, size, _NAN if fraction else _INFINITY)
            size += 3
        else:
            significand = fraction | (exponent > 0) << fraction_bits
            exponent2 = max(exponent, 1) - bias - fraction_bits
            number, exponent10 = _find_shortest_decimal(
                significand, exponent2, not fraction and exponent > 1
            )
            size = _write_decimal(number if significand else 0, exponent10, digits, out, size)
        ends[row + 1] = size
