"""Rounding of floats, decimals and integers."""

from collections.abc import Callable
from functools import partial

import numpy as np

from mrql.planner.expressions import Expr
from mrql.planner.types import (
    BIGINT,
    DOUBLE,
    HUGEINT,
    INTEGER,
    SMALLINT,
    TINYINT,
    Type,
    make_decimal_type,
)
from mrql.runtime.casts.numeric import round_half_away
from mrql.runtime.columnar import arrays, checked_arithmetic
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.expressions.call_context import Invocation
from mrql.runtime.expressions.constants import evaluate_constant_argument
from mrql.runtime.expressions.registry import scalar
from mrql.runtime.expressions.signatures import ANY_DECIMAL, FLOATS, INTEGERS, make_unary_signatures
from mrql.runtime.kernels.arithmetic import CEILING, FLOOR, ROUND, ROUND_EVEN, TRUNCATE
from mrql.runtime.kernels.array_types import Floats
from mrql.runtime.kernels.floats import correct_false_ties

_FRACTIONAL_TYPES = (*FLOATS, ANY_DECIMAL)
_SIGNED_TYPES = (TINYINT, SMALLINT, INTEGER, BIGINT, HUGEINT, *_FRACTIONAL_TYPES)
_ROUNDING_FUNCTIONS: dict[int, Callable[[Floats], Floats]] = {
    ROUND: round_half_away,
    ROUND_EVEN: np.rint,
    TRUNCATE: np.trunc,
    FLOOR: np.floor,
    CEILING: np.ceil,
}
_MAX_DECIMAL_EXPONENT = 308


def _infer_rounded_type(arguments: tuple[Expr, ...]) -> Type:
    data_type = arguments[0].type
    if not data_type.is_decimal:
        return data_type
    decimal_places = (
        evaluate_constant_argument(arguments[1], "the number of decimal places")
        if arguments[1:]
        else 0
    )
    carry = not data_type.scale and (decimal_places or 0) < 0 and data_type.precision < 38
    return make_decimal_type(
        data_type.precision + carry, min(max(decimal_places or 0, 0), data_type.scale)
    )


def _round_numbers(
    rounding: int, call: Invocation, number: Array, decimal_places: int = 0
) -> Array:
    data, source_type = arrays.get_values(number), call.argument_types[0]
    if source_type.is_float:
        rounded = _round_floats(rounding, data.astype(np.float64, copy=False), decimal_places)
        return call.make_result(rounded.astype(data.dtype, copy=False))
    if decimal_places >= source_type.scale:
        return number
    if decimal_places >= 0:
        return call.make_result(
            checked_arithmetic.rescale(
                data, decimal_places - source_type.scale, call.type, rounding
            ).data
        )
    multiples = checked_arithmetic.rescale(
        data, decimal_places - source_type.scale, source_type, rounding
    ).data
    return call.check_result(
        checked_arithmetic.rescale(multiples, min(-decimal_places, 38), call.type)
    )


def _round_floats(rounding: int, data: Floats, decimal_places: int) -> Floats:
    round_to_integer = _ROUNDING_FUNCTIONS[rounding]
    if not decimal_places:
        return round_to_integer(data)
    if abs(decimal_places) > _MAX_DECIMAL_EXPONENT:
        return data if decimal_places > 0 else np.where(np.isfinite(data), data * 0, data)
    power = float(10 ** abs(decimal_places))
    scaled = data * power if decimal_places > 0 else data / power
    rounded = round_to_integer(scaled)
    if decimal_places > 0 and rounding != TRUNCATE:
        correct_false_ties(data, power, rounded)
    result = rounded / power if decimal_places > 0 else rounded * power
    unchanged = ~(np.abs(scaled) < 2.0**53) | np.isinf(result)
    return np.where(unchanged, data, result) if unchanged.any() else result


def _can_overflow(arguments: tuple[Expr, ...]) -> bool:
    return len(arguments) > 1 and not arguments[0].type.is_float


def _register_rounding(names: str, rounding: int, data_types: tuple[Type, ...], help: str) -> None:
    signatures = make_unary_signatures(data_types)
    if rounding not in (FLOOR, CEILING):
        signatures += [[data_type, INTEGER] for data_type in data_types]
    scalar(
        names,
        *signatures,
        returns=_infer_rounded_type,
        help=help,
        constant_args=[1],
        can_raise=_can_overflow,
    )(partial(_round_numbers, rounding))


_register_rounding(
    "round", ROUND, _SIGNED_TYPES, "Rounded to a number of decimal places, half away from zero."
)
_register_rounding("round_even roundbankers", ROUND_EVEN, _SIGNED_TYPES, "Rounded, half to even.")
_register_rounding(
    "trunc", TRUNCATE, (*INTEGERS, *_FRACTIONAL_TYPES), "Truncated to a number of decimal places."
)
_register_rounding("floor", FLOOR, _FRACTIONAL_TYPES, "Rounded down.")
_register_rounding("ceil ceiling", CEILING, _FRACTIONAL_TYPES, "Rounded up.")


@scalar("even", [DOUBLE], returns=DOUBLE)
def even(call: Invocation, number: Array) -> Array:
    """Rounded away from zero to an even number."""
    data = arrays.get_values(number)
    return call.make_result(np.copysign(np.ceil(np.ceil(np.abs(data)) / 2) * 2, data))
