"""Arithmetic on dates, times and intervals."""

from functools import partial

import numpy as np

from mrql.planner.coercion import cast
from mrql.planner.expressions import Expr
from mrql.planner.types import (
    BIGINT,
    DATE,
    DOUBLE,
    INTEGER,
    INTERVAL,
    TIME,
    TIMESTAMP,
    TIMESTAMPTZ,
    VARCHAR,
    Type,
)
from mrql.runtime.columnar import checked_arithmetic, literals
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.checked_arithmetic import CheckedResult
from mrql.runtime.columnar.literals import Value
from mrql.runtime.expressions.call_context import Invocation
from mrql.runtime.expressions.registry import ALL_ARGS, macro, make_call, scalar
from mrql.runtime.expressions.signatures import ANY, make_binary_signatures, make_unary_signatures
from mrql.runtime.functions.date_buckets import truncate_datetimes
from mrql.runtime.kernels.arithmetic import MULTIPLY
from mrql.runtime.kernels.array_types import Ints, Mask
from mrql.runtime.temporal import units, zones
from mrql.runtime.temporal.datetimes import (
    DATE_TYPES,
    DAY,
    DateTimeArray,
    floor_divmod,
    get_month_starts,
)
from mrql.runtime.temporal.intervals import IntervalArray, truncating_divmod

_TIMESTAMP_TYPES = (TIMESTAMP, TIMESTAMPTZ)
_DATETIME_TYPES = (*DATE_TYPES, TIME)

_scalar_operator = partial(scalar, scalar_args=ALL_ARGS, can_raise=True)


def _get_operator_sign(call: Invocation) -> int:
    return -1 if call.expr.name == "-" else 1


def _infer_shifted_type(arguments: tuple[Expr, ...]) -> Type:
    return TIMESTAMP if arguments[0].type == DATE else arguments[0].type


@_scalar_operator("+ add", [DATE, INTEGER], returns=DATE, help="The date that many days later.")
@_scalar_operator(
    "- subtract", [DATE, INTEGER], returns=DATE, help="The date that many days earlier."
)
def add_days(call: Invocation, date: Value, count: Value) -> Array:
    datetimes = DateTimeArray.from_value(date, DATE)
    days = datetimes.days + _get_operator_sign(call) * literals.get_numbers(count).astype(np.int64)
    return call.check_result(datetimes.with_days(days).to_storage(DATE))


@_scalar_operator(
    "+ add", *([data_type, INTERVAL] for data_type in _DATETIME_TYPES), returns=_infer_shifted_type
)
@_scalar_operator(
    "- subtract",
    *([data_type, INTERVAL] for data_type in _DATETIME_TYPES),
    returns=_infer_shifted_type,
)
def add_interval(call: Invocation, start: Value, interval: Value) -> Array:
    """Shifted by the months, then the days, then the time. The day is clamped to the month."""
    intervals = (
        IntervalArray.from_value(interval).negate()
        if _get_operator_sign(call) < 0
        else IntervalArray.from_value(interval)
    )
    return call.check_result(
        intervals.add_to(
            DateTimeArray.from_displayed_value(start, call.argument_types[0], call.time_zone)
        ).to_storage(call.type)
    )


@_scalar_operator("+ add", [DATE, TIME], returns=TIMESTAMP)
def add_time(call: Invocation, date: Value, time: Value) -> Array:
    """That time on that date."""
    return call.check_result(
        DateTimeArray.from_value(date, DATE)
        .add_micros(literals.get_numbers(time))
        .to_storage(TIMESTAMP)
    )


@macro(
    "+ add",
    [INTEGER, DATE],
    [TIME, DATE],
    *([INTERVAL, data_type] for data_type in _DATETIME_TYPES),
)
def add_swapped(left: Expr, right: Expr) -> Expr:
    """The same as with the operands swapped."""
    return make_call("+", right, left)


@macro("date_add", [ANY, ANY])
def date_add(date: Expr, amount: Expr) -> Expr:
    """The same as `+`."""
    return make_call("+", date, amount)


@scalar("- subtract", [DATE, DATE], returns=BIGINT, scalar_args=ALL_ARGS)
def subtract_dates(call: Invocation, left: Value, right: Value) -> Array:
    """The days from the right date to the left."""
    return call.make_result(
        np.subtract(literals.get_numbers(left), literals.get_numbers(right), dtype=np.int64)
    )


def _to_datetime_pair(
    call: Invocation, *values: Value, use_local_time: bool = True
) -> tuple[DateTimeArray, DateTimeArray, Mask | None]:
    """Return both `values` in the query's time zone (or UTC), and where both are finite."""
    data_type, time_zone = call.argument_types[-1], call.time_zone if use_local_time else zones.UTC
    first, second = (
        DateTimeArray.from_displayed_value(
            literals.broadcast(value, call.length), data_type, time_zone
        )
        for value in values
    )
    masks = [
        datetimes.finite_mask for datetimes in (first, second) if datetimes.finite_mask is not None
    ]
    return first, second, np.logical_and.reduce(masks) if masks else None


def _compute_elapsed(start: DateTimeArray, end: DateTimeArray) -> tuple[Ints, Ints]:
    """Return the wall-clock days and microseconds from `start` to `end`, with equal signs."""
    carry, micros = floor_divmod(end.time_of_day - start.time_of_day, DAY)
    days = end.days - start.days + carry
    borrow = (days < 0) & (micros > 0)
    return days + borrow, micros - borrow * DAY


@_scalar_operator("- subtract", *make_binary_signatures(_TIMESTAMP_TYPES), returns=INTERVAL)
def subtract_timestamps(call: Invocation, left: Value, right: Value) -> Array:
    """The days and time from the right to the left."""
    end, start, finite = _to_datetime_pair(call, left, right)
    if finite is not None:
        call.raise_if_any(~finite, "cannot subtract infinite timestamps")
    if start.zone == zones.UTC:
        days, micros = _compute_elapsed(start, end)
    else:
        earlier, later, signs = _order_chronologically(start, end)
        days = _count_complete_days(earlier, later)
        remaining_days, remaining_micros = _compute_elapsed(
            IntervalArray(days=days).add_to(earlier), later.to_utc()
        )
        days, micros = days * signs, (remaining_days * DAY + remaining_micros) * signs
    return call.check_result(IntervalArray(days=days, micros=micros).to_storage())


def _count_complete_days(start: DateTimeArray, end: DateTimeArray) -> Ints:
    """Count the calendar days that can be added to `start` in its zone without passing `end`."""
    days = _compute_elapsed(start, end)[0]
    if start.zone == zones.UTC:
        return days
    # `start + days` may fall in a DST gap and resolve to an instant beyond `end`.
    remaining_micros = _compute_elapsed(IntervalArray(days=days).add_to(start), end.to_utc())[1]
    overshoot_days: Ints = np.sign(days) * (np.sign(remaining_micros) == -np.sign(days))
    return days - overshoot_days


def _swap_where(
    first: DateTimeArray, second: DateTimeArray, swapped: Mask
) -> tuple[DateTimeArray, DateTimeArray]:
    def select_datetimes(a: DateTimeArray, b: DateTimeArray) -> DateTimeArray:
        days, micros, offsets = (
            np.where(swapped, if_swapped, otherwise)
            for if_swapped, otherwise in (
                (b.days, a.days),
                (b.time_of_day, a.time_of_day),
                (b.utc_offsets, a.utc_offsets),
            )
        )
        return DateTimeArray(days, micros, a.zone, is_zoned=a.is_zoned, offsets=offsets)

    return select_datetimes(first, second), select_datetimes(second, first)


def _order_chronologically(
    start: DateTimeArray, end: DateTimeArray
) -> tuple[DateTimeArray, DateTimeArray, Ints]:
    """Return (earlier, later, signs), where the sign is -1 if `start > end`, else 1."""
    days, micros = _compute_elapsed(start.to_utc(), end.to_utc())
    is_reversed = (days < 0) | (micros < 0)
    return *_swap_where(start, end, is_reversed), np.where(is_reversed, -1, 1)


@scalar("age", *make_binary_signatures(_TIMESTAMP_TYPES), returns=INTERVAL, scalar_args=ALL_ARGS)
def age(call: Invocation, left: Value, right: Value) -> Array:
    """The months, days and time from the second timestamp to the first."""
    end, start, finite = _to_datetime_pair(call, left, right)
    earlier, later, signs = _order_chronologically(start, end)
    carry, micros = floor_divmod(later.micros - earlier.micros, DAY)
    days = later.day - earlier.day + carry
    borrow = days < 0
    days += borrow * (
        get_month_starts(earlier.total_months + 1) - get_month_starts(earlier.total_months)
    )
    months = later.total_months - earlier.total_months - borrow
    return call.check_result(
        IntervalArray(months * signs, days * signs, micros * signs).to_storage(), finite
    )


@macro("age", *make_unary_signatures(_TIMESTAMP_TYPES), returns=INTERVAL)
def age_from_today(start: Expr) -> Expr:
    """The months, days and time from a timestamp to the start of today."""
    return make_call("age", cast(make_call("current_date"), start.type), start)


_scalar_difference = partial(
    scalar, returns=BIGINT, constant_args=[0], scalar_args=ALL_ARGS, can_raise=True
)


def _resolve_unit(call: Invocation, unit: str) -> units.UnitSize:
    unit_size = units.resolve_unit_size(unit)
    if call.argument_types[-1] == TIME and not unit_size.micros:
        call.raise_if_any(np.ones(1, bool), f"TIME values have no part {unit!r}")
    return unit_size


@_scalar_difference(
    "date_diff datediff", *([VARCHAR, data_type, data_type] for data_type in _DATETIME_TYPES)
)
def date_diff(call: Invocation, unit: str, first: Value, second: Value) -> Array:
    """The number of unit boundaries between two dates. For 'week', the complete weeks."""
    unit_size = _resolve_unit(call, unit)
    start, end, finite = _to_datetime_pair(call, first, second)
    if unit_size.micros:
        if start.zone != zones.UTC:
            start, end = (
                truncate_datetimes(start, unit).to_utc(),
                truncate_datetimes(end, unit).to_utc(),
            )
        partial_day_units = end.micros // unit_size.micros - start.micros // unit_size.micros
        counts = checked_arithmetic.multiply_add(
            end.days - start.days, DAY // unit_size.micros, partial_day_units
        )
        return call.check_result(counts, finite)
    if unit_size.days:
        return call.make_result(truncating_divmod(end.days - start.days, unit_size.days)[0], finite)
    if units.resolve_part(unit) == "isoyear":
        start, end = start.iso_thursday, end.iso_thursday
    return call.make_result(
        _get_period_indices(end, unit_size.months) - _get_period_indices(start, unit_size.months),
        finite,
    )


def _get_period_indices(datetimes: DateTimeArray, months_per_period: int) -> Ints:
    if months_per_period < 12:
        return truncating_divmod(datetimes.total_months, months_per_period)[0]
    return truncating_divmod(datetimes.year, months_per_period // 12)[0]


@_scalar_difference(
    "date_sub datesub", *([VARCHAR, data_type, data_type] for data_type in _DATETIME_TYPES)
)
def date_sub(call: Invocation, unit: str, first: Value, second: Value) -> Array:
    """The number of complete units from the first date to the second."""
    unit_size = _resolve_unit(call, unit)
    start, end, finite = _to_datetime_pair(call, first, second, use_local_time=not unit_size.micros)
    if unit_size.months:
        earlier, later, signs = _order_chronologically(start, end)
        months = later.total_months - earlier.total_months
        shifted = earlier.add_months(months)
        months -= (shifted.days - later.days) * DAY + shifted.micros > later.micros
        return call.make_result(months // unit_size.months * signs, finite)
    if unit_size.days:
        return call.make_result(
            truncating_divmod(_count_complete_days(start, end), unit_size.days)[0], finite
        )
    days, micros = _compute_elapsed(start, end)
    partial_day_units = truncating_divmod(micros, unit_size.micros)[0]
    return call.check_result(
        checked_arithmetic.multiply_add(days, DAY // unit_size.micros, partial_day_units), finite
    )


@_scalar_operator("+ add", [INTERVAL, INTERVAL], returns=INTERVAL)
@_scalar_operator("- subtract", [INTERVAL, INTERVAL], returns=INTERVAL)
def add_intervals(call: Invocation, left: Value, right: Value) -> Array:
    """Months, days and time are each combined separately."""
    parts = zip(IntervalArray.from_value(left), IntervalArray.from_value(right), strict=True)
    return call.check_result(
        IntervalArray(*(a + _get_operator_sign(call) * b for a, b in parts)).to_storage()
    )


@_scalar_operator("- subtract", [INTERVAL], returns=INTERVAL)
def negate_interval(call: Invocation, interval: Array) -> Array:
    """The negated interval."""
    return call.check_result(IntervalArray.from_value(interval).negate().to_storage())


@_scalar_operator("* multiply", [INTERVAL, BIGINT], [INTERVAL, DOUBLE], returns=INTERVAL)
def multiply_interval(call: Invocation, interval: Value, factor: Value) -> Array:
    """The interval multiplied by the number. Fractional months convert at 30 days per month."""
    intervals, factors = IntervalArray.from_value(interval), literals.get_numbers(factor)
    if call.argument_types[1] == DOUBLE:
        return call.check_result(intervals.scale_by(np.multiply, factors).to_storage())
    products = [
        checked_arithmetic.apply_operation(MULTIPLY, part, factors, BIGINT) for part in intervals
    ]
    data, failed = IntervalArray(*(product.data for product in products)).to_storage()
    return call.check_result(
        CheckedResult(data, failed | np.any([p.failed for p in products], axis=0))
    )


@macro("* multiply", [BIGINT, INTERVAL], [DOUBLE, INTERVAL], returns=INTERVAL)
def multiply_swapped(factor: Expr, interval: Expr) -> Expr:
    """The same as with the operands swapped."""
    return make_call("*", interval, factor)


@_scalar_operator("/", [INTERVAL, DOUBLE], returns=INTERVAL)
def divide_interval(call: Invocation, interval: Value, divisor: Value) -> Array:
    """The interval divided by the number."""
    divisors = literals.get_numbers(divisor)
    call.raise_if_any(divisors == 0, "division by zero")
    return call.check_result(
        IntervalArray.from_value(interval).scale_by(np.divide, divisors).to_storage()
    )


@_scalar_operator("normalized_interval", [INTERVAL], returns=INTERVAL)
def normalized_interval(call: Invocation, interval: Array) -> Array:
    """The equal interval with under 30 days and under 24 hours, neither negative."""
    months, days, micros = IntervalArray.from_value(interval)
    extra_days, micros = floor_divmod(micros, DAY)
    extra_months, days = floor_divmod(days + extra_days, units.DAYS_IN_MONTH)
    return call.check_result(IntervalArray(months + extra_months, days, micros).to_storage())
