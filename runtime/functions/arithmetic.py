"""Arithmetic and bitwise operators."""

import math
from functools import partial

import numpy as np

from mrql.common.errors import Error
from mrql.planner.expressions import Expr
from mrql.planner.types import (
    BIGINT,
    DOUBLE,
    HUGEINT,
    INTEGER,
    MAX_INT64_PRECISION,
    MAX_PRECISION,
    SMALLINT,
    TINYINT,
    Type,
    make_decimal_type,
)
from mrql.runtime.columnar import arrays, checked_arithmetic, literals
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.checked_arithmetic import CheckedResult
from mrql.runtime.columnar.literals import Value
from mrql.runtime.expressions.call_context import Invocation
from mrql.runtime.expressions.registry import ALL_ARGS, macro, scalar
from mrql.runtime.expressions.signatures import (
    FLOATS,
    INTEGERS,
    NUMBERS,
    ResolvedTypes,
    get_first_type,
    make_binary_signatures,
    make_unary_signatures,
)
from mrql.runtime.kernels.arithmetic import ADD, FLOOR, MULTIPLY, REMAINDER, SUBTRACT, TRUNCATE
from mrql.runtime.kernels.array_types import Numbers

_POWERS_OF_TWO = tuple(min(1 << count, 2**127 - 1) for count in range(129))
_FACTORIALS = tuple(map(math.factorial, range(34)))


def _align_decimal_scales(arguments: tuple[Expr, ...], carry_digits: int) -> ResolvedTypes:
    """Use a common scale with minimal precisions, because widening to 128 bits copies data."""
    argument_types = [argument.type for argument in arguments]
    scale = max(data_type.scale for data_type in argument_types)
    precisions = [
        min(data_type.precision - data_type.scale + scale, MAX_PRECISION)
        for data_type in argument_types
    ]
    result = make_decimal_type(min(max(precisions) + carry_digits, MAX_PRECISION), scale)
    return ResolvedTypes([make_decimal_type(precision, scale) for precision in precisions], result)


def _infer_sum_type(arguments: tuple[Expr, ...]) -> Type | ResolvedTypes:
    return (
        _align_decimal_scales(arguments, 1) if arguments[0].type.is_decimal else arguments[0].type
    )


def _infer_product_type(arguments: tuple[Expr, ...]) -> Type:
    left, right = (argument.type for argument in arguments)
    if not left.is_decimal:
        return left
    scale = left.scale + right.scale
    if scale > MAX_PRECISION:
        raise Error(
            f"the product would have {scale} decimal places", hint="cast an operand to DOUBLE"
        )
    is_narrow = (
        max(left.precision, right.precision) <= MAX_INT64_PRECISION and scale < MAX_INT64_PRECISION
    )
    max_precision = MAX_INT64_PRECISION if is_narrow else MAX_PRECISION
    return make_decimal_type(min(left.precision + right.precision, max_precision), scale)


def _infer_remainder_type(arguments: tuple[Expr, ...]) -> Type | ResolvedTypes:
    left, right = (argument.type for argument in arguments)
    if not left.is_decimal:
        return left
    integer_digits = max(left.precision - left.scale, right.precision - right.scale)
    if integer_digits + max(left.scale, right.scale) > MAX_PRECISION:
        return ResolvedTypes([DOUBLE, DOUBLE], DOUBLE)
    return _align_decimal_scales(arguments, 0)


def _can_skip_overflow_check(operation: int, call: Invocation) -> bool:
    if not call.type.is_decimal or checked_arithmetic.is_wide(call.type):
        return call.type.is_float
    digits = sum(data_type.precision for data_type in call.argument_types)
    return operation != MULTIPLY or digits <= call.type.precision


def _apply_operator(operation: int, call: Invocation, left: Value, right: Value) -> Array:
    a, b = literals.get_numbers(left), literals.get_numbers(right)
    if _can_skip_overflow_check(operation, call):
        return call.make_result(checked_arithmetic.OPERATORS[operation](a, b))
    return call.check_result(checked_arithmetic.apply_operation(operation, a, b, call.type))


def _can_sum_overflow(arguments: tuple[Expr, ...]) -> bool:
    if not arguments[0].type.is_decimal:
        return _can_overflow(arguments)
    return any(argument.type.precision == MAX_PRECISION for argument in arguments)


def _can_product_overflow(arguments: tuple[Expr, ...]) -> bool:
    if not arguments[0].type.is_decimal:
        return _can_overflow(arguments)
    return sum(a.type.precision for a in arguments) > _infer_product_type(arguments).precision


def _can_overflow(arguments: tuple[Expr, ...]) -> bool:
    return not arguments[0].type.is_float


@scalar(
    "+ add",
    *make_binary_signatures(NUMBERS),
    returns=_infer_sum_type,
    scalar_args=ALL_ARGS,
    can_raise=_can_sum_overflow,
)
def add(call: Invocation, left: Value, right: Value) -> Array:
    """The sum. Overflow is an error for integers and decimals."""
    return _apply_operator(ADD, call, left, right)


@scalar(
    "- subtract",
    *make_binary_signatures(NUMBERS),
    returns=_infer_sum_type,
    scalar_args=ALL_ARGS,
    can_raise=_can_sum_overflow,
)
def subtract(call: Invocation, left: Value, right: Value) -> Array:
    """The difference."""
    return _apply_operator(SUBTRACT, call, left, right)


@scalar(
    "* multiply",
    *make_binary_signatures(NUMBERS),
    returns=_infer_product_type,
    scalar_args=ALL_ARGS,
    can_raise=_can_product_overflow,
)
def multiply(call: Invocation, left: Value, right: Value) -> Array:
    """The product."""
    return _apply_operator(MULTIPLY, call, left, right)


@scalar("/", *make_binary_signatures(FLOATS), returns=get_first_type, scalar_args=ALL_ARGS)
def divide(call: Invocation, left: Value, right: Value) -> Array:
    """The quotient, as a float. Dividing by zero gives infinity or NaN."""
    return call.make_result(literals.get_numbers(left) / literals.get_numbers(right))


def _divide_checked(operation: int, call: Invocation, left: Value, right: Value) -> Array:
    a, b = literals.get_numbers(left), literals.get_numbers(right)
    call.raise_if_any(checked_arithmetic.is_zero(b), "division by zero")
    if call.type.is_float:
        return call.make_result(a / b)
    return call.check_result(checked_arithmetic.apply_operation(operation, a, b, call.type))


@scalar(
    "// divide",
    *make_binary_signatures((*INTEGERS, *FLOATS)),
    returns=get_first_type,
    scalar_args=ALL_ARGS,
    can_raise=True,
)
def divide_integers(call: Invocation, left: Value, right: Value) -> Array:
    """The quotient, for integers rounded toward zero. Dividing by zero is an error."""
    return _divide_checked(TRUNCATE, call, left, right)


@scalar(
    "% mod",
    *make_binary_signatures(NUMBERS),
    returns=_infer_remainder_type,
    scalar_args=ALL_ARGS,
    can_raise=_can_overflow,
)
def remainder(call: Invocation, left: Value, right: Value) -> Array:
    """The remainder, with the sign of the dividend."""
    if call.type.is_float:
        return call.make_result(np.fmod(literals.get_numbers(left), literals.get_numbers(right)))
    return _divide_checked(REMAINDER, call, left, right)


@macro("+ add", *make_unary_signatures(NUMBERS), returns=get_first_type)
def unary_plus(number: Expr) -> Expr:
    """The number itself."""
    return number


def _can_negation_overflow(arguments: tuple[Expr, ...]) -> bool:
    return arguments[0].type.is_integer


@scalar(
    "- subtract",
    *make_unary_signatures(NUMBERS),
    returns=get_first_type,
    can_raise=_can_negation_overflow,
)
def negate(call: Invocation, number: Array) -> Array:
    """The number with the opposite sign."""
    data = arrays.get_values(number)
    if call.type.is_float:
        return call.make_result(-data)
    return call.check_result(
        checked_arithmetic.apply_operation(SUBTRACT, np.zeros(1, data.dtype), data, call.type)
    )


@scalar(
    "abs", *make_unary_signatures(NUMBERS), returns=get_first_type, can_raise=_can_negation_overflow
)
def absolute_value(call: Invocation, number: Array) -> Array:
    """The absolute value."""
    data = arrays.get_values(number)
    if data.ndim == 2:
        return call.check_result(checked_arithmetic.compute_abs(data, call.type))
    magnitudes = np.abs(data)
    return call.check_result(CheckedResult(magnitudes, magnitudes < 0))


@scalar("sign", *make_unary_signatures(NUMBERS), returns=TINYINT)
def sign(call: Invocation, number: Array) -> Array:
    """-1, 0 or 1."""
    data = arrays.get_values(number)
    if data.ndim == 2:
        return call.make_result(checked_arithmetic.get_signs(data).astype(np.int8))
    return call.make_result((data > 0).view(np.int8) - (data < 0).view(np.int8))


def _apply_bitwise(operation: np.ufunc, call: Invocation, *operands: Value) -> Array:
    return call.check_result(
        checked_arithmetic.check_range(operation(*map(literals.get_numbers, operands)), call.type)
    )


def _is_hugeint(arguments: tuple[Expr, ...]) -> bool:
    return arguments[0].type == HUGEINT


for _name, _operation, _help in (
    ("&", np.bitwise_and, "The bits that are set in both."),
    ("|", np.bitwise_or, "The bits that are set in either."),
    ("xor", np.bitwise_xor, "The bits that are set in exactly one."),
    ("~", np.invert, "Every bit flipped."),
):
    _signatures = (make_unary_signatures if _operation.nin == 1 else make_binary_signatures)(
        INTEGERS
    )
    scalar(
        _name,
        *_signatures,
        returns=get_first_type,
        help=_help,
        scalar_args=ALL_ARGS,
        can_raise=_is_hugeint,
    )(partial(_apply_bitwise, _operation))


def _prepare_shift(counts: Value) -> tuple[Numbers, Numbers]:
    """Return `counts` clamped to [-1, 128], and 2**count saturated at the HUGEINT maximum."""
    shifts = np.clip(checked_arithmetic.to_doubles(literals.get_numbers(counts)), -1, 128).astype(
        np.int64
    )
    powers = checked_arithmetic.make_wide_array(_POWERS_OF_TWO)[shifts]
    return shifts, powers[:, 0] if 0 <= shifts.min() <= shifts.max() < 63 else powers


@scalar(
    "<<", *make_binary_signatures(INTEGERS), returns=get_first_type, scalar_args=[1], can_raise=True
)
def shift_left(call: Invocation, number: Array, counts: Value) -> Array:
    """The bits shifted left. Overflow and a negative operand are errors."""
    data = arrays.get_values(number)
    shifts, powers = _prepare_shift(counts)
    call.raise_if_any(
        checked_arithmetic.is_negative(data) | (shifts < 0), "<< takes no negative numbers"
    )
    return call.check_result(checked_arithmetic.apply_operation(MULTIPLY, data, powers, call.type))


@scalar(">>", *make_binary_signatures(INTEGERS), returns=get_first_type, scalar_args=[1])
def shift_right(call: Invocation, number: Array, counts: Value) -> Array:
    """The bits shifted right; 0 for a count that is negative or at least the type's bit width."""
    data = arrays.get_values(number)
    shifts, powers = _prepare_shift(counts)
    in_range = (shifts >= 0) & (shifts < data[:1].nbytes * 8)
    if data.ndim == 2:
        return call.make_result(
            checked_arithmetic.apply_operation(FLOOR, data, powers, call.type).data
            * in_range[:, None]
        )
    return call.make_result((data >> shifts.astype(data.dtype)) * in_range)


def _infer_bit_count_type(arguments: tuple[Expr, ...]) -> Type:
    return SMALLINT if _is_hugeint(arguments) else TINYINT


@scalar(
    "bit_count",
    *make_unary_signatures((TINYINT, SMALLINT, INTEGER, BIGINT, HUGEINT)),
    returns=_infer_bit_count_type,
)
def bit_count(call: Invocation, number: Array) -> Array:
    """The number of set bits."""
    data = arrays.get_values(number)
    counts = np.bitwise_count(data.view(f"u{data.itemsize}"))
    return call.make_result(
        counts.sum(axis=1, dtype=np.int16) if data.ndim == 2 else counts.view(np.int8)
    )


def _compute_gcd(left: Numbers, right: Numbers) -> Numbers:
    if left.ndim == 1:
        return np.gcd(left, right)
    left, right = left.copy(), right.copy()
    while len(row_indices := np.flatnonzero(~checked_arithmetic.is_zero(right))):
        remainders = checked_arithmetic.apply_operation(
            REMAINDER, left[row_indices], right[row_indices], HUGEINT
        ).data
        left[row_indices], right[row_indices] = right[row_indices], remainders
    return checked_arithmetic.compute_abs(left, HUGEINT).data


@scalar(
    "gcd greatest_common_divisor",
    *make_binary_signatures((BIGINT, HUGEINT)),
    returns=get_first_type,
    can_raise=True,
)
def gcd(call: Invocation, left: Array, right: Array) -> Array:
    """The greatest common divisor."""
    divisors = _compute_gcd(arrays.get_values(left), arrays.get_values(right))
    return call.check_result(CheckedResult(divisors, checked_arithmetic.is_negative(divisors)))


@scalar(
    "lcm least_common_multiple",
    *make_binary_signatures((BIGINT, HUGEINT)),
    returns=get_first_type,
    can_raise=True,
)
def lcm(call: Invocation, left: Array, right: Array) -> Array:
    """The least common multiple."""
    a, b = arrays.get_values(left), arrays.get_values(right)
    quotients = checked_arithmetic.apply_operation(TRUNCATE, b, _compute_gcd(a, b), HUGEINT).data
    product, overflowed = checked_arithmetic.apply_operation(MULTIPLY, a, quotients, call.type)
    magnitudes, failed = checked_arithmetic.compute_abs(product, call.type)
    return call.check_result(CheckedResult(magnitudes, overflowed | failed))


@scalar("factorial", [INTEGER], returns=HUGEINT, can_raise=True)
def factorial(call: Invocation, number: Array) -> Array:
    """The product of 1 to `number`, which is from 0 to 33."""
    table, counts = checked_arithmetic.make_wide_array(_FACTORIALS), arrays.get_values(number)
    failed = (counts < 0) | (counts >= len(table))
    return call.check_result(CheckedResult(table.take(counts, axis=0, mode="clip"), failed))
