"""Checked arithmetic on 64-bit and 128-bit integers. An operand of one row is broadcast."""

from typing import Any

import numpy as np

from mrql.runtime.kernels.array_types import Ints, Mask
from mrql.runtime.kernels.jit import inline, intrinsic, kernel
from mrql.runtime.kernels.primitives import (
    checked_add,
    checked_multiply,
    checked_subtract,
    to_index,
    wide_multiply,
)

ADD, SUBTRACT, MULTIPLY, REMAINDER = range(4)
# Divisions, by how they round: to zero, down, up, half away from zero, half to even.
TRUNCATE, FLOOR, CEILING, ROUND, ROUND_EVEN = range(4, 9)

_INT64_MIN = -(2**63)


@kernel
def multiply_unchecked(left: Ints, right: Ints, out: Ints) -> tuple[Any, Any]:
    """Multiply without checks, so that it vectorises. Return a bound on each side's magnitudes."""
    left_bits = right_bits = 0
    for row in range(len(out)):
        a, b = left[row], right[row]
        left_bits |= a ^ (a >> 63)
        right_bits |= b ^ (b >> 63)
        out[row] = np.uint64(a) * np.uint64(b)
    return np.uint64(left_bits) + np.uint64(1), np.uint64(right_bits) + np.uint64(1)


@kernel
def calculate_checked(
    operation: int, left: Ints, right: Ints, low: int, high: int, out: Ints, failed: Mask
) -> None:
    """ADD, SUBTRACT or MULTIPLY. A result outside `low` to `high` fails."""
    left_step, right_step = int(len(left) > 1), int(len(right) > 1)
    for row in range(len(out)):
        a, b = left[to_index(row * left_step)], right[to_index(row * right_step)]
        if operation == MULTIPLY:
            result, overflow = checked_multiply(a, b)
        elif operation == ADD:
            result, overflow = checked_add(a, b)
        else:
            result, overflow = checked_subtract(a, b)
        out[row] = result
        failed[row] = overflow | (result < low) | (result > high)


@inline
def _should_round_away(
    operation: int, negative: Any, is_odd: Any, is_tie: Any, is_above_half: Any
) -> Any:
    """Whether the magnitude of a truncated, inexact quotient must be incremented."""
    if operation == ROUND:
        return is_tie | is_above_half
    if operation == ROUND_EVEN:
        return (is_tie & is_odd) | is_above_half
    return ((operation == FLOOR) & negative) | ((operation == CEILING) & (not negative))


@kernel
def divide_checked(
    operation: int, left: Ints, right: Ints, low: int, high: int, out: Ints, failed: Mask
) -> None:
    left_step, right_step = int(len(left) > 1), int(len(right) > 1)
    for row in range(len(out)):
        a, b = left[to_index(row * left_step)], right[to_index(row * right_step)]
        if b == 0 or (b == -1 and a == _INT64_MIN and operation != REMAINDER):
            out[row], failed[row] = 0, True
            continue
        divisor = np.uint64(abs(b))
        quotient = np.uint64(abs(a)) // divisor
        remainder = np.uint64(abs(a)) - quotient * divisor
        negative = (a < 0) != (b < 0)
        if operation > TRUNCATE and remainder:
            odd, complement = (quotient & np.uint64(1)) != 0, divisor - remainder
            quotient += np.uint64(
                _should_round_away(
                    operation, negative, odd, remainder == complement, remainder > complement
                )
            )
        result = -np.int64(quotient) if negative else np.int64(quotient)
        if operation == REMAINDER:
            result = -np.int64(remainder) if a < 0 else np.int64(remainder)
        out[row], failed[row] = result, (result < low) | (result > high)


@kernel
def widen_integers(data: Ints, words: Ints) -> None:
    for row in range(len(data)):
        words[row, 0], words[row, 1] = data[row], data[row] >> 63


def _define_wide_operation(name: str, bits: int) -> Any:
    """Define an LLVM instruction on two (low, high) pairs, returning a pair and an overflow flag.

    Above 128 `bits`, LLVM expands the operation inline instead of calling a runtime library.
    """
    from llvmlite import ir
    from numba import types

    word, wide, extended = ir.IntType(64), ir.IntType(128), ir.IntType(bits)
    pair = types.UniTuple(types.int64, 2)

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def join_words(words: Any) -> Any:
            low, high = (builder.zext(builder.extract_value(words, i), wide) for i in range(2))
            return builder.sext(builder.or_(low, builder.shl(high, wide(64))), extended)

        exact = getattr(builder, name)(*map(join_words, arguments))
        result = builder.trunc(exact, wide)
        halves = [builder.trunc(part, word) for part in (result, builder.lshr(result, wide(64)))]
        overflow = builder.icmp_signed("!=", builder.sext(result, extended), exact)
        parts = [context.make_tuple(builder, pair, halves), overflow]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.Tuple((pair, types.boolean))(pair, pair), emit_code


@intrinsic
def _wide_add(typing: Any, a: Any, b: Any) -> Any:
    return _define_wide_operation("add", 129)


@intrinsic
def _wide_subtract(typing: Any, a: Any, b: Any) -> Any:
    return _define_wide_operation("sub", 129)


@intrinsic
def _wide_multiply(typing: Any, a: Any, b: Any) -> Any:
    return _define_wide_operation("mul", 256)


@intrinsic
def _wide_divide(typing: Any, a: Any, b: Any) -> Any:
    return _define_wide_operation("sdiv", 129)


@inline
def _make_pair(first: Any, last: Any, word_count: int) -> Any:
    """Return (low, high), sign-extending `first` if `word_count` is 1."""
    return first, last if word_count == 2 else first >> 63


@inline
def _is_less(a: Any, b: Any) -> Any:
    return (a[1] < b[1]) | ((a[1] == b[1]) & (np.uint64(a[0]) < np.uint64(b[0])))


@inline
def _calculate_pairs(operation: int, a: Any, b: Any) -> Any:
    if operation == ADD:
        return _wide_add(a, b)
    if operation == SUBTRACT:
        return _wide_subtract(a, b)
    if (a[1] == a[0] >> 63) & (b[1] == b[0] >> 63):
        # Single words take one unsigned product, less a correction for each negative one.
        low, high = wide_multiply(np.uint64(a[0]), np.uint64(b[0]))
        high -= np.uint64(a[1] & b[0]) + np.uint64(b[1] & a[0])
        return (np.int64(low), np.int64(high)), False
    return _wide_multiply(a, b)


@inline
def _negate_if(value: Any, negative: Any) -> Any:
    return _wide_subtract((np.int64(0), np.int64(0)), value)[0] if negative else value


@inline
def _divide_pairs(operation: int, a: Any, b: Any) -> Any:
    if (b[0] | b[1]) == 0:
        return b, True
    dividend, divisor = _negate_if(a, a[1] < 0), _negate_if(b, b[1] < 0)
    if dividend[1] | divisor[1]:
        quotient = _wide_divide(dividend, divisor)[0]
    else:
        quotient = (np.int64(np.uint64(dividend[0]) // np.uint64(divisor[0])), np.int64(0))
    remainder = _wide_subtract(dividend, _calculate_pairs(MULTIPLY, quotient, divisor)[0])[0]
    if operation == REMAINDER:
        return _negate_if(remainder, a[1] < 0), False
    negative = (a[1] < 0) != (b[1] < 0)
    if remainder[0] | remainder[1]:
        complement = _wide_subtract(divisor, remainder)[0]
        is_tie = (remainder[0] == complement[0]) & (remainder[1] == complement[1])
        step = _should_round_away(
            operation, negative, quotient[0] & 1 != 0, is_tie, _is_less(complement, remainder)
        )
        quotient = _wide_add(quotient, (np.int64(step), np.int64(0)))[0]
    return _negate_if(quotient, negative), False


@kernel
def calculate_wide(
    operation: int, left: Ints, right: Ints, bounds: Ints, out: Ints, failed: Mask
) -> None:
    """Apply `operation` to rows of one or two words. `bounds` are the inclusive result range."""
    minimum, maximum = (bounds[0, 0], bounds[0, 1]), (bounds[1, 0], bounds[1, 1])
    left_step, right_step = int(len(left) > 1), int(len(right) > 1)
    for row in range(len(out)):
        i, j = to_index(row * left_step), to_index(row * right_step)
        a = _make_pair(left[i, 0], left[i, -1], left.shape[1])
        b = _make_pair(right[j, 0], right[j, -1], right.shape[1])
        if operation <= MULTIPLY:
            result, overflow = _calculate_pairs(operation, a, b)
        else:
            result, overflow = _divide_pairs(operation, a, b)
        out[row, -1], out[row, 0] = result[1], result[0]
        failed[row] = overflow | _is_less(result, minimum) | _is_less(maximum, result)
