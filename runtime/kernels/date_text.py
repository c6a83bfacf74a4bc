"""Parse the fields of dates, times and intervals from text. The caller checks their ranges."""

from typing import Any

import numpy as np

from mrql.runtime.kernels.array_types import Bytes, Ints, Mask
from mrql.runtime.kernels.jit import inline, kernel
from mrql.runtime.kernels.primitives import checked_add, checked_multiply, peek_byte, to_index
from mrql.runtime.kernels.scanners import (
    FAILED,
    LOWER_CASE_BIT,
    is_whitespace,
    scan_clock,
    scan_digits,
    scan_fraction,
    scan_utc_offset,
)

# The rows of `fields`. A zone's name is the bytes from ZONE_START to ZONE_STOP.
YEAR, MONTH, DAY, HOUR, MINUTE, SECOND, MICROS, OFFSET, ZONE_START, ZONE_STOP = range(10)
HALF_DAY, DAY_OF_YEAR, WEEK, WEEKDAY = range(10, 14)
# The kinds of step in a format.
BYTE, SPACES, NUMBER, FRACTION, NAME, UTC_OFFSET, ZONE_NAME = range(7)

_PLUS, _MINUS, _POINT, _COLON, _SPACE, _SLASH, _BACKSLASH, _AT = b"+-.: /\\@"
_T, _Z, _A, _B, _C, _OPEN, _CLOSE = b"TZabc()"


@inline
def _is_letter(byte: int) -> Any:
    return np.uint64((byte | LOWER_CASE_BIT) - _A) < 26


@kernel
def _skip_spaces(data: Bytes, position: int, stop: int) -> int:
    while position < stop and is_whitespace(data[to_index(position)]):
        position += 1
    return position


@kernel
def _parse_number(data: Bytes, start: int, stop: int, max_digits: Any) -> tuple[int, int]:
    """Return the end and the value of one to `max_digits` digits. With none, the end is FAILED.

    `max_digits` is an np.int64, because numba would compile a specialisation for each literal.
    """
    value, position = scan_digits(data, start, min(stop, start + max_digits))
    return position if position > start else FAILED, value


@kernel
def _parse_clock(data: Bytes, position: int, stop: int) -> tuple[int, int, int, int, int]:
    """Parse H:MM[:SS[.ffffff]] into (end, hour, minute, second, microseconds)."""
    (hour, minute, second, micros), _, end = scan_clock(data, position, stop)
    if (
        end < stop and data[to_index(end - 1)] == _COLON
    ):  # Only the last field of the text may be empty.
        end = FAILED
    return end, hour, minute, second, micros


@kernel
def _find_zone_end(data: Bytes, start: int, stop: int) -> int:
    position = start
    while peek_byte(data, position, stop) > _SPACE:
        position += 1
    return position if position > start else FAILED


@inline
def _parse_date(data: Bytes, position: int, stop: int, fields: Ints, row: int) -> int:
    negative = peek_byte(data, position, stop) == _MINUS
    position, year = _parse_number(data, position + negative, stop, np.int64(9))
    separator = peek_byte(data, position, stop)
    position, fields[MONTH, row] = _parse_number(data, position + 1, stop, np.int64(2))
    is_separator = (
        (separator == _MINUS)
        | (separator == _SLASH)
        | (separator == _SPACE)
        | (separator == _BACKSLASH)
    )
    if not is_separator or peek_byte(data, position, stop) != separator:
        return FAILED
    position, fields[DAY, row] = _parse_number(data, position + 1, stop, np.int64(2))
    if (
        position + 5 <= stop
        and data[to_index(position + 1)] == _OPEN
        and data[to_index(position + 4)] == _CLOSE
    ):
        is_bc = (data[to_index(position + 2)] | LOWER_CASE_BIT == _B) & (
            data[to_index(position + 3)] | LOWER_CASE_BIT == _C
        )
        position, year = position + 5 if is_bc and year and not negative else FAILED, 1 - year
    fields[YEAR, row] = -year if negative else year
    return position


@kernel
def parse_iso(offsets: Ints, data: Bytes, has_date: bool, fields: Ints, failed: Mask) -> None:
    """Parse a date with an optional time and zone or, unless `has_date`, a time and zone."""
    for row in range(len(failed)):
        stop = offsets[row + 1]
        position = _skip_spaces(data, offsets[row], stop)
        if has_date:
            end = _parse_date(data, position, stop, fields, row)
            position = _skip_spaces(data, end + (peek_byte(data, end, stop) == _T), stop)
            if (position == end) | (position == stop):
                failed[row] = position != stop or peek_byte(data, end, stop) == _T
                continue
        position, hour, minute, second, micros = _parse_clock(data, position, stop)
        fields[HOUR, row], fields[MINUTE, row] = hour, minute
        fields[SECOND, row], fields[MICROS, row] = second, micros
        byte = peek_byte(data, position, stop)
        if byte == _Z:
            position, fields[OFFSET, row] = position + 1, 0
        elif (byte == _PLUS) | (byte == _MINUS):
            fields[OFFSET, row], _, position = scan_utc_offset(data, position, stop)
        elif byte == _SPACE and peek_byte(data, position + 1, stop) > _SPACE:
            fields[ZONE_START, row] = position + 1
            position = fields[ZONE_STOP, row] = _find_zone_end(data, position + 1, stop)
        failed[row] = _skip_spaces(data, position, stop) != stop


@kernel
def _match_word(
    data: Bytes, start: int, stop: int, ends: Ints, words: Bytes, first: Any, word_count: int
) -> int:
    """Return the first of `word_count` lower-case words from `first` found at `start`, or -1."""
    for word in range(first, first + word_count):
        size, matched = ends[word + 1] - ends[word], 0
        while (
            matched < size
            and peek_byte(data, start + matched, stop) | LOWER_CASE_BIT
            == words[to_index(ends[word] + matched)]
        ):
            matched += 1
        if matched == size:
            return word
    return -1


@kernel
def parse_format(
    offsets: Ints, data: Bytes, steps: Ints, ends: Ints, words: Bytes, fields: Ints, failed: Mask
) -> None:
    """A step is (kind, field, operand, word count).

    The operand is the literal byte, the maximum digit count or the index of the first word.
    """
    for row in range(len(failed)):
        stop = offsets[row + 1]
        position = _skip_spaces(data, offsets[row], stop)
        for step in range(len(steps)):
            kind, field, operand = steps[step, 0], steps[step, 1], steps[step, 2]
            if kind == BYTE:
                position = (
                    position + 1
                    if position < stop and data[to_index(position)] == operand
                    else FAILED
                )
            elif kind == NUMBER:
                position, fields[field, row] = _parse_number(data, position, stop, operand)
            elif kind == SPACES:
                end = _skip_spaces(data, position, stop)
                position = end if end > position else FAILED
            elif kind == FRACTION:
                fields[field, row], end = scan_fraction(
                    data, position, min(stop, position + operand)
                )
                position = end if end > position else FAILED
            elif kind == NAME:
                word = _match_word(data, position, stop, ends, words, operand, steps[step, 3])
                fields[field, row] = word - operand + 1
                position = position + ends[word + 1] - ends[word] if word >= 0 else FAILED
            elif kind == UTC_OFFSET:
                fields[field, row], _, position = scan_utc_offset(data, position, stop)
            else:
                position = fields[ZONE_START, row] = _skip_spaces(data, position, stop)
                position = fields[ZONE_STOP, row] = _find_zone_end(data, position, stop)
        failed[row] = _skip_spaces(data, position, stop) != stop


@inline
def _add_to_total(
    totals: Ints, component: int, row: int, count: int, unit_size: int, extra: int
) -> Any:
    """Add count * unit_size + extra to `totals[component, row]`. Return whether it overflowed."""
    product, product_overflow = checked_multiply(count, unit_size)
    amount, sum_overflow = checked_add(product, extra)
    totals[component, row], overflow = checked_add(totals[component, row], amount)
    return product_overflow | sum_overflow | overflow


@kernel
def parse_intervals(
    offsets: Ints, data: Bytes, ends: Ints, words: Bytes, units: Ints, totals: Ints, failed: Mask
) -> None:
    """The rows of `totals` are months, days and microseconds.

    Each word's row of `units` is (component of `totals`, unit size in that component, factor that
    carries a fraction into the next component). `words` is sorted by descending length, so the last
    is the empty word. "ago" has unit size 0.
    """
    for row in range(len(failed)):
        stop = offsets[row + 1]
        position = _skip_spaces(data, offsets[row], stop)
        first = position = _skip_spaces(
            data, position + (peek_byte(data, position, stop) == _AT), stop
        )
        is_invalid = position == stop
        while position < stop and not is_invalid:
            sign = -1 if data[to_index(position)] == _MINUS else 1
            start = position + (sign < 0)
            position, count = _parse_number(data, start, stop, np.int64(18))
            millionths = 0
            if peek_byte(data, position, stop) == _COLON:
                position, hour, minute, second, micros = _parse_clock(data, start, stop)
                seconds = hour * 3600 + minute * 60 + second
                is_invalid = _add_to_total(totals, 2, row, sign * seconds, 1_000_000, sign * micros)
                position = _skip_spaces(data, position, stop)
                continue
            if peek_byte(data, position, stop) == _POINT:
                millionths, position = scan_fraction(data, position + 1, stop)
            has_count = position != FAILED
            position = _skip_spaces(data, position if has_count else start, stop)
            word = _match_word(data, position, stop, ends, words, np.int64(0), len(units))
            component, unit_size, carry_factor = units[word, 0], units[word, 1], units[word, 2]
            position += ends[word + 1] - ends[word]
            is_invalid = _is_letter(peek_byte(data, position, stop)) or has_count != (unit_size > 0)
            position = _skip_spaces(data, position, stop)
            if word == len(units) - 1:
                is_invalid |= start > first + 1 or position < stop
            if not unit_size:
                is_invalid |= start == first or position < stop
                for total in range(3):
                    totals[total, row] = -totals[total, row]
            quotient, remainder = divmod(millionths * unit_size, 1_000_000)
            is_invalid |= _add_to_total(
                totals, component, row, sign * count, unit_size, sign * quotient
            )
            if carry_factor:
                totals[component + 1, row] += sign * (remainder * carry_factor // 1_000_000)
        failed[row] = is_invalid or position != stop
