"""Checked arithmetic on integers and unscaled decimals, in the format of `arrays.get_values`.

Operands may differ in width, and a single-row operand is broadcast. Each operation also returns a
mask of the rows that overflowed the result type or divided by zero.
"""

import math
import operator
from functools import cache
from typing import NamedTuple

import numpy as np

from mrql.planner import types
from mrql.planner.types import INTEGER_RANGES, Type
from mrql.runtime.columnar import arrays, literals
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.physical_types import get_storage_type
from mrql.runtime.kernels import arithmetic
from mrql.runtime.kernels.arithmetic import (
    ADD,
    CEILING,
    FLOOR,
    MULTIPLY,
    REMAINDER,
    ROUND,
    ROUND_EVEN,
    SUBTRACT,
    TRUNCATE,
)
from mrql.runtime.kernels.array_types import Floats, Ints, Mask, Numbers

OPERATORS = {ADD: operator.add, SUBTRACT: operator.sub, MULTIPLY: operator.mul}

_MAX_SMALL_OPERAND = 2**62
_INT64 = INTEGER_RANGES["BIGINT"]
_WORD_BASE = 2.0**64
_EXACT_DOUBLE_LIMIT = 2.0**53


class CheckedResult(NamedTuple):
    data: Numbers
    failed: Mask

    def to_array(self, data_type: Type, valid: Mask | None) -> Array:
        """Convert to an Arrow array that is NULL in the `failed` rows."""
        if self.failed.any():
            valid = ~self.failed if valid is None else valid & ~self.failed
        return arrays.from_values(self.data, get_storage_type(data_type), valid)


@cache
def get_bounds(data_type: Type) -> tuple[int, int]:
    if data_type.is_decimal:
        return 1 - 10**data_type.precision, 10**data_type.precision - 1
    return INTEGER_RANGES[data_type.name][0], INTEGER_RANGES[data_type.name][-1]


def is_wide(data_type: Type) -> bool:
    return data_type == types.HUGEINT or data_type.precision > types.MAX_INT64_PRECISION


def make_constant(value: int) -> Ints:
    return np.array([value], np.int64) if value in _INT64 else make_wide_array((value,))


@cache
def make_wide_array(values: tuple[int, ...]) -> Ints:
    """Return 128-bit `values` as rows of two 64-bit words."""
    return arrays.get_values(literals.to_array(values, types.HUGEINT))


def apply_operation(
    operation: int, left: Numbers, right: Numbers, data_type: Type
) -> CheckedResult:
    """Apply an `operation` of `kernels.arithmetic`, and store the result as `data_type`."""
    length = len(left) if len(right) == 1 else len(right)
    if (data := _apply_unchecked(operation, left, right, data_type)) is not None:
        return CheckedResult(_to_storage(data, data_type), np.zeros(length, bool))
    failed = np.empty(length, bool)
    if (
        is_wide(data_type)
        or data_type == types.UBIGINT
        or _needs_words(left)
        or _needs_words(right)
    ):
        words = np.empty((length, 2 if is_wide(data_type) else 1), np.int64)
        limits = make_wide_array(get_bounds(data_type))
        arithmetic.calculate_wide(
            operation, _to_words(left), _to_words(right), limits, words, failed
        )
        return CheckedResult(
            words if is_wide(data_type) else _to_storage(words.ravel(), data_type), failed
        )
    out = np.empty(length, np.int64)
    kernel = arithmetic.divide_checked if operation > MULTIPLY else arithmetic.calculate_checked
    left, right = np.ascontiguousarray(left, np.int64), np.ascontiguousarray(right, np.int64)
    kernel(operation, left, right, *get_bounds(data_type), out, failed)
    return CheckedResult(_to_storage(out, data_type), failed)


def _apply_unchecked(
    operation: int, left: Numbers, right: Numbers, data_type: Type
) -> Numbers | None:
    """Compute without per-row checks if the operands' ranges rule out failure, else return None."""
    if _needs_words(left) or _needs_words(right) or not (len(left) and len(right)):
        return None
    low, high = max(get_bounds(data_type)[0], _INT64[0]), min(get_bounds(data_type)[1], _INT64[-1])
    if operation == MULTIPLY and len(left) == len(right) > 1 and low < 0:
        out = np.empty(len(left), np.int64)
        left, right = np.ascontiguousarray(left, np.int64), np.ascontiguousarray(right, np.int64)
        return out if math.prod(arithmetic.multiply_unchecked(left, right, out)) <= high else None
    (left_min, left_max), right_bounds = _get_min_max(left), _get_min_max(right)
    if operation > MULTIPLY:
        divisor = right_bounds[0]
        if len(right) > 1 or divisor < 1 or max(-left_min, left_max, divisor) >= _MAX_SMALL_OPERAND:
            return None
        if operation == REMAINDER:
            fits = low <= min(left_min, 0) and divisor <= high
        else:
            fits = low <= left_min // divisor and left_max // divisor < high
        return _divide_unchecked(operation, left, divisor, left_min < 0) if fits else None
    result_bounds = [OPERATORS[operation](a, b) for a in (left_min, left_max) for b in right_bounds]
    if min(result_bounds) < low or max(result_bounds) > high:
        return None
    if not (left.dtype == right.dtype == np.int32 and data_type == types.INTEGER):
        left, right = left.astype(np.int64, copy=False), right.astype(np.int64, copy=False)
    result: Numbers = OPERATORS[operation](left, right)
    return result


def _get_min_max(data: Numbers) -> tuple[int, int]:
    return (int(data[0]),) * 2 if len(data) == 1 else (int(data.min()), int(data.max()))


def _divide_unchecked(
    operation: int, data: Numbers, divisor: int, has_negatives: bool
) -> Numbers | None:
    """numpy rounds down, so the other rounding modes add a bias before dividing."""
    if operation == ROUND_EVEN:
        return None
    data = data.astype(np.int64, copy=False)
    negative = data >> 63 if has_negatives else 0
    if operation == ROUND:
        bias = (divisor + negative) >> 1
    else:
        bias = (divisor - 1) & {FLOOR: 0, CEILING: -1}.get(operation, negative)
    quotient: Ints = (data + bias) // divisor
    return data - quotient * divisor if operation == REMAINDER else quotient


def _to_storage(data: Numbers, data_type: Type) -> Numbers:
    if not is_wide(data_type):
        return data.astype(literals.get_dtype(data_type), copy=False)
    words = np.empty((len(data), 2), np.int64)
    arithmetic.widen_integers(np.ascontiguousarray(data, np.int64), words)
    return words


def _needs_words(data: Numbers) -> bool:
    return data.ndim == 2 or data.dtype == np.uint64


def _to_words(data: Numbers) -> Ints:
    if data.ndim == 2:
        return data
    if data.dtype == np.uint64:
        return np.column_stack([data.view(np.int64), np.zeros(len(data), np.int64)])
    return np.ascontiguousarray(data, np.int64).reshape(-1, 1)


def rescale(data: Numbers, exponent: int, data_type: Type, rounding: int = ROUND) -> CheckedResult:
    """Multiply `data` by 10 ** `exponent`."""
    if exponent < -types.MAX_PRECISION:
        return apply_operation(MULTIPLY, data, make_constant(0), data_type)
    if exponent < 0:
        return apply_operation(rounding, data, make_constant(10**-exponent), data_type)
    if exponent:
        return apply_operation(MULTIPLY, data, make_constant(10**exponent), data_type)
    return apply_operation(ADD, data, make_constant(0), data_type)


def multiply_add(data: Numbers, factor: int, addend: Numbers) -> CheckedResult:
    """Compute `data * factor + addend` as a BIGINT."""
    product, overflowed = apply_operation(MULTIPLY, data, make_constant(factor), types.BIGINT)
    total, failed = apply_operation(ADD, product, addend, types.BIGINT)
    return CheckedResult(total, failed | overflowed)


def check_range(data: Numbers, data_type: Type) -> CheckedResult:
    """Range-check `data` already stored as `data_type`: 128 bits can exceed 38 digits."""
    return rescale(data, 0, data_type) if data.ndim == 2 else CheckedResult(data, np.zeros(1, bool))


def is_negative(data: Numbers) -> Mask:
    return (data[:, 1] if data.ndim == 2 else data) < 0


def is_zero(data: Numbers) -> Mask:
    zero: Mask = ((data[:, 0] | data[:, 1]) if data.ndim == 2 else data) == 0
    return zero


def get_signs(data: Numbers) -> Numbers:
    if data.ndim == 1:
        return np.sign(data)
    return (~is_zero(data)).astype(np.int64) | (data[:, 1] >> 63)


def compute_abs(data: Numbers, data_type: Type) -> CheckedResult:
    return apply_operation(MULTIPLY, data, get_signs(data), data_type)


def to_doubles(data: Numbers, scale: int = 0) -> Floats:
    unscaled = _to_unscaled_doubles(data)
    if not scale:
        return unscaled
    result: Floats = unscaled / float(10**scale)
    if max(unscaled.max(), -unscaled.min()) >= _EXACT_DOUBLE_LIMIT:
        # Convert the integer and fractional parts separately to avoid double rounding.
        is_inexact = np.abs(unscaled) >= _EXACT_DOUBLE_LIMIT
        quotient, remainder = (
            _to_unscaled_doubles(
                apply_operation(
                    operation, data[is_inexact], make_constant(10**scale), types.HUGEINT
                ).data
            )
            for operation in (TRUNCATE, REMAINDER)
        )
        result[is_inexact] = quotient + remainder / float(10**scale)
    return result


def _to_unscaled_doubles(data: Numbers) -> Floats:
    if data.ndim == 1:
        return data.astype(np.float64)
    low, high = data[:, 0], data[:, 1]
    fits_int64 = high == low >> 63
    if fits_int64.all():
        return low.astype(np.float64)
    return np.where(fits_int64, low, high * _WORD_BASE + low.view(np.uint64))


def from_doubles(doubles: Floats, data_type: Type) -> CheckedResult:
    """Convert integral `doubles` to `data_type` exactly."""
    low, high = get_bounds(data_type)
    if not is_wide(data_type):
        failed = ~((doubles >= float(low)) & (doubles < float(high + 1)))
        if data_type.is_decimal:
            failed |= doubles <= float(low - 1)
        return CheckedResult(doubles.astype(literals.get_dtype(data_type)), failed)
    magnitude = np.abs(doubles)
    failed = ~(magnitude < float(high + 1))
    upper, lower = np.divmod(np.where(failed, 0, magnitude), _WORD_BASE)
    words = np.column_stack([lower.astype(np.uint64), upper.astype(np.uint64)]).view(np.int64)
    signed = apply_operation(MULTIPLY, words, np.where(doubles < 0, -1, 1), data_type)
    return CheckedResult(signed.data, failed | signed.failed)
