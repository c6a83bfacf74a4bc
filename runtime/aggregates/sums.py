"""Sums, averages, products and the bitwise aggregates."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from mrql.common.errors import Error
from mrql.planner import types
from mrql.planner.expressions import Expr
from mrql.planner.types import (
    BIGINT,
    BOOLEAN,
    DOUBLE,
    HUGEINT,
    INTERVAL,
    MAX_PRECISION,
    TIME,
    TIMESTAMP,
    TIMESTAMPTZ,
    Type,
)
from mrql.runtime.aggregates.aggregate_function import AggregateFunction, AggregateSetup
from mrql.runtime.aggregates.fixed_state import (
    Finisher,
    FloatSum,
    IntegerSum,
    MapMergeAggregate,
    WideSum,
    get_nonempty_mask,
    to_double_array,
)
from mrql.runtime.aggregates.registry import aggregate
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.literals import get_dtype, to_array
from mrql.runtime.columnar.physical_types import get_storage_type
from mrql.runtime.expressions.signatures import (
    ANY_DECIMAL,
    INTEGERS,
    get_first_type,
    make_unary_signatures,
)
from mrql.runtime.kernels import aggregation as aggregation_kernels
from mrql.runtime.kernels.array_types import Floats, Ints, Numbers
from mrql.runtime.temporal.datetimes import DAY

_EXACT_SIGNATURES = [
    [data_type] for data_type in (*INTEGERS, ANY_DECIMAL) if data_type != types.UBIGINT
]


def _resolve_sum_type(arguments: Sequence[Expr]) -> Type:
    data_type = arguments[0].type
    if data_type.is_decimal:
        return types.make_decimal_type(MAX_PRECISION, data_type.scale)
    return HUGEINT if data_type == HUGEINT else BIGINT


def _make_exact_sum(data_type: Type, finisher: Finisher) -> AggregateFunction:
    return (
        WideSum(finisher)
        if pa.types.is_decimal(get_storage_type(data_type))
        else IntegerSum(finisher)
    )


@aggregate("count_if countif", [BOOLEAN], returns=BIGINT, help="How many values are true.")
@aggregate("sum", *_EXACT_SIGNATURES, [BOOLEAN], returns=_resolve_sum_type)
def _build_exact_sum(setup: AggregateSetup) -> AggregateFunction:
    """The exact total: a BIGINT for integers up to BIGINT, and 38 digits for wider types."""
    data_type = setup.call.type
    return _make_exact_sum(
        setup.data_types[0],
        _finish_bigint_sum if data_type == BIGINT else partial(_finish_wide_sum, data_type),
    )


def _finish_bigint_sum(table: Ints) -> Array:
    if table[:, 2].any():
        hint = "widen the values first, as in sum(x::HUGEINT)"
        raise Error("overflow in sum: the total does not fit in a BIGINT", hint=hint)
    return arrays.from_values(table[:, 1], valid=get_nonempty_mask(table))


def _finish_wide_sum(data_type: Type, table: Ints) -> Array:
    words = np.column_stack([table[:, 1], table[:, 2] - (table[:, 1] < 0)])
    result = arrays.from_values(words, get_storage_type(data_type), get_nonempty_mask(table))
    if table[:, 3:].any() or not _is_within_precision(result):
        hint = "for an approximate total, use sum(x::DOUBLE)"
        raise Error(f"overflow in sum: the total does not fit in a {data_type}", hint=hint)
    return result


def _is_within_precision(decimals: Array) -> bool:
    try:
        decimals.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


@aggregate("sum", [DOUBLE], returns=DOUBLE)
def _build_float_sum(setup: AggregateSetup) -> AggregateFunction:
    """The total."""
    return FloatSum(lambda table: to_double_array(table[:, 1], get_nonempty_mask(table)))


def _get_compensated_total(table: Floats) -> Floats:
    return np.where(np.isfinite(table[:, 1]), table[:, 1] + table[:, 2], table[:, 1])


@aggregate("fsum kahan_sum sumkahan", [DOUBLE], returns=DOUBLE)
def _build_compensated_sum(setup: AggregateSetup) -> AggregateFunction:
    """The total, with the rounding errors of each step added back."""

    def finish_states(table: Floats) -> Array:
        return to_double_array(_get_compensated_total(table), get_nonempty_mask(table))

    return MapMergeAggregate(
        3, lambda x: (x, 0), aggregation_kernels.merge_compensated, finish_states
    )


@aggregate("favg", [DOUBLE], returns=DOUBLE)
def _build_compensated_average(setup: AggregateSetup) -> AggregateFunction:
    """The average, from the total that `fsum` gives."""

    def finish_states(table: Floats) -> Array:
        return to_double_array(
            _get_compensated_total(table) / table[:, 0], get_nonempty_mask(table)
        )

    return MapMergeAggregate(
        3, lambda x: (x, 0), aggregation_kernels.merge_compensated, finish_states
    )


@aggregate("avg mean", *_EXACT_SIGNATURES, returns=DOUBLE)
def _build_exact_average(setup: AggregateSetup) -> AggregateFunction:
    """The exact total over the count."""

    def finish_states(table: Ints) -> Array:
        total = table[:, 1].astype(np.longdouble)
        for digit in range(2, table.shape[1]):
            if table[:, digit].any():
                total += table[:, digit] * np.longdouble(2.0 ** (64 * digit - 64))
        divisor = table[:, 0] * np.longdouble(10.0 ** setup.data_types[0].scale)
        return to_double_array((total / divisor).astype(np.float64), get_nonempty_mask(table))

    return _make_exact_sum(setup.data_types[0], finish_states)


@aggregate("avg mean", [DOUBLE], returns=DOUBLE)
def _build_float_average(setup: AggregateSetup) -> AggregateFunction:
    """The average."""
    return FloatSum(
        lambda table: to_double_array(table[:, 1] / table[:, 0], get_nonempty_mask(table))
    )


def _to_python_ints(low: Ints, high: Ints) -> Numbers:
    """Combine the `low` and `high` digits of exact sums into Python integers."""
    total: Numbers = low.astype(object) + (high.astype(object) << 64)
    return total


@aggregate("avg mean", [TIMESTAMP], [TIMESTAMPTZ], [TIME], returns=get_first_type)
def _build_time_average(setup: AggregateSetup) -> AggregateFunction:
    """The average timestamp or time, to the nearest microsecond."""

    def finish_states(table: Ints) -> Array:
        counts = np.maximum(table[:, 0], 1)
        nearest = (_to_python_ints(table[:, 1], table[:, 2]) + (counts - 1) // 2) // counts
        arrow_type = get_storage_type(setup.call.type)
        return arrays.from_values(nearest.astype(np.int64), arrow_type, get_nonempty_mask(table))

    return IntegerSum(finish_states)


@aggregate("avg mean", [INTERVAL], returns=INTERVAL)
def _build_interval_average(setup: AggregateSetup) -> AggregateFunction:
    """The average of each part. Remainders carry from months to days, and from days to time."""

    def make_state(words: Ints) -> Sequence[Numbers | float]:
        return words[:, 0].astype(np.int32), words[:, 0] >> 32, words[:, 1] // 1000, 0

    def divide_truncating(totals: Numbers, counts: Ints) -> tuple[Numbers, Numbers]:
        quotients = abs(totals) // counts * np.where(totals < 0, -1, 1)
        return quotients, totals - quotients * counts

    def finish_states(table: Ints) -> Array:
        counts = np.maximum(table[:, 0], 1)
        months, month_remainder = divide_truncating(table[:, 1], counts)
        days, day_remainder = divide_truncating(table[:, 2], counts)
        carried_days, carried_remainder = divide_truncating(month_remainder * 30, counts)
        micros = divide_truncating(_to_python_ints(table[:, 3], table[:, 4]), counts)[0]
        micros += divide_truncating(
            (day_remainder + carried_remainder).astype(object) * DAY, counts
        )[0]
        averages = zip(months, days + carried_days, micros, strict=True)
        return to_array(
            [a if n else None for a, n in zip(averages, table[:, 0], strict=True)], INTERVAL
        )

    return MapMergeAggregate(
        5, make_state, aggregation_kernels.merge_integers, finish_states, np.int64
    )


@aggregate("weighted_avg wavg", [DOUBLE, DOUBLE], returns=DOUBLE)
def _build_weighted_average(setup: AggregateSetup) -> AggregateFunction:
    """The average of the first argument, weighted by the second."""

    def finish_states(table: Floats) -> Array:
        return to_double_array(table[:, 1] / table[:, 2], get_nonempty_mask(table))

    return MapMergeAggregate(
        3, lambda x, weight: (x * weight, weight), aggregation_kernels.merge_sums, finish_states
    )


@aggregate("geomean geometric_mean", [DOUBLE], returns=DOUBLE)
def _build_geometric_mean(setup: AggregateSetup) -> AggregateFunction:
    """The geometric mean; NaN if a value is negative."""

    def finish_states(table: Floats) -> Array:
        return to_double_array(np.exp(table[:, 1] / table[:, 0]), get_nonempty_mask(table))

    return MapMergeAggregate(
        2, lambda x: (np.log(x),), aggregation_kernels.merge_sums, finish_states
    )


@aggregate("product", [DOUBLE], returns=DOUBLE)
def _build_product(setup: AggregateSetup) -> AggregateFunction:
    """The values multiplied together."""
    return MapMergeAggregate(
        2,
        lambda x: (x,),
        aggregation_kernels.merge_products,
        lambda t: to_double_array(t[:, 1], get_nonempty_mask(t)),
    )


_INTEGER_SIGNATURES = make_unary_signatures(INTEGERS)


@aggregate(
    "bit_and", *_INTEGER_SIGNATURES, returns=get_first_type, help="The bits set in every value."
)
@aggregate(
    "bit_or", *_INTEGER_SIGNATURES, returns=get_first_type, help="The bits set in any value."
)
@aggregate(
    "bit_xor",
    *_INTEGER_SIGNATURES,
    returns=get_first_type,
    help="The bits set an odd number of times.",
)
def _build_bitwise(setup: AggregateSetup) -> AggregateFunction:
    name, data_type = setup.call.name, setup.call.type
    xor_mask = -1 if name == "bit_and" else 0  # AND is OR of the complements.

    def make_state(values: Numbers) -> Sequence[Numbers]:
        return list((values.astype(np.int64) ^ xor_mask).reshape(len(values), -1).T)

    def merge_states(table: Ints, ids: Ints, states: Ints) -> None:
        aggregation_kernels.merge_bits(table, ids, states, name == "bit_xor")

    def finish_states(table: Ints) -> Array:
        bits = (table[:, 1:] ^ xor_mask).astype(get_dtype(data_type))
        return arrays.from_values(bits, get_storage_type(data_type), get_nonempty_mask(table))

    return MapMergeAggregate(
        3 if data_type == HUGEINT else 2, make_state, merge_states, finish_states, np.int64
    )
