"""Dates and times rounded down to a unit, or to a bucket of any width."""

import numpy as np

from mrql.common.errors import Error
from mrql.planner.expressions import Expr, Literal
from mrql.planner.types import DATE, INTERVAL, TIME, TIMESTAMP, TIMESTAMPTZ, VARCHAR, Type
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.expressions.call_context import Invocation
from mrql.runtime.expressions.registry import scalar
from mrql.runtime.kernels.array_types import Ints
from mrql.runtime.temporal import units
from mrql.runtime.temporal.datetimes import (
    DATE_TYPES,
    DAY,
    HOUR,
    DateTimeArray,
    floor_divmod,
    get_month_starts,
)
from mrql.runtime.temporal.intervals import IntervalArray, truncating_divmod

type BucketWidth = tuple[int, int, int]

_DEFAULT_ORIGIN_DAY = 10_959  # Monday 2000-01-03: the origin for widths without months.
_DEFAULT_ORIGIN_MONTH = 2000 * 12


def _infer_truncated_type(arguments: tuple[Expr, ...]) -> Type:
    unit, value = arguments
    if isinstance(unit, Literal) and unit.value is not None:
        units.resolve_unit_size(unit.value)
    return TIMESTAMP if value.type == DATE else value.type


@scalar(
    "date_trunc datetrunc",
    *([VARCHAR, data_type] for data_type in DATE_TYPES),
    returns=_infer_truncated_type,
    constant_args=[0],
    can_raise=True,
)
def date_trunc(call: Invocation, unit: str, date: Array) -> Array:
    """The start of the year, month, week, day, hour or other unit that a date is in."""
    return call.check_result(
        truncate_datetimes(
            DateTimeArray.from_value(date, call.argument_types[1], call.time_zone), unit
        ).to_storage(call.type)
    )


def truncate_datetimes(datetimes: DateTimeArray, unit: str) -> DateTimeArray:
    unit_size = units.resolve_unit_size(unit)
    if units.resolve_part(unit) == "isoyear":
        return datetimes.with_days(
            datetimes.days - datetimes.weekday - 7 * (datetimes.iso_week - 1)
        )
    if unit_size.months > 12:
        return datetimes.with_days(
            get_month_starts(
                truncating_divmod(datetimes.year, unit_size.months // 12)[0] * unit_size.months
            )
        )
    if unit_size.months:
        return datetimes.with_days(
            get_month_starts(datetimes.total_months // unit_size.months * unit_size.months)
        )
    if unit_size.days:
        return datetimes.with_days(
            datetimes.days - datetimes.weekday if unit_size.days > 1 else datetimes.days
        )
    start = datetimes.with_days(
        datetimes.days, datetimes.micros // unit_size.micros * unit_size.micros
    )
    # As in DuckDB, only units below an hour preserve the UTC offset of an ambiguous local time.
    preserves_offset = datetimes.offsets is not None and unit_size.micros < HOUR
    return start.with_offsets(datetimes.utc_offsets) if preserves_offset else start


@scalar(
    "date_trunc datetrunc",
    [VARCHAR, INTERVAL],
    returns=_infer_truncated_type,
    constant_args=[0],
    can_raise=True,
)
def truncate_interval(call: Invocation, unit: str, interval: Array) -> Array:
    """The interval truncated to the unit."""
    unit_size, parts = units.resolve_unit_size(unit), IntervalArray.from_value(interval)
    unit_index = next(index for index, step in enumerate(unit_size) if step)
    truncated = (
        *parts[:unit_index],
        truncating_divmod(parts[unit_index], unit_size[unit_index])[0] * unit_size[unit_index],
    )
    return call.check_result(IntervalArray(*truncated).to_storage())


def _floor_to_bucket(
    width: BucketWidth, datetimes: DateTimeArray, origin: DateTimeArray | None = None
) -> DateTimeArray:
    months, days, micros = width
    if months and (days or micros):
        raise Error("a bucket of months cannot also have days or time")
    if (months or days * DAY + micros) <= 0:
        raise Error("a bucket's width must be more than zero")
    if months:
        origin_month = _DEFAULT_ORIGIN_MONTH if origin is None else origin.total_months
        return datetimes.with_days(
            get_month_starts(
                (datetimes.total_months - origin_month) // months * months + origin_month
            )
        )
    origin = origin or DateTimeArray(np.array([_DEFAULT_ORIGIN_DAY]), np.zeros(1, np.int64))
    return datetimes.add_micros(-_get_offsets_in_bucket(datetimes, origin, days * DAY + micros))


def _get_offsets_in_bucket(
    datetimes: DateTimeArray, origin: DateTimeArray, width_micros: int
) -> Ints:
    days = datetimes.days - origin.days
    if width_micros >= 2**62:
        raise Error("a bucket's width must be under 100,000 years")
    # Reduce large `days` modulo the bucket period first, so that `days * DAY` cannot overflow.
    days = (
        floor_divmod(days, width_micros // np.gcd(width_micros, DAY))[1]
        if np.abs(days).max() > 10**8
        else days
    )
    return floor_divmod(days * DAY + datetimes.micros - origin.micros, width_micros)[1]


_BUCKETABLE_TYPES = (*DATE_TYPES, TIME)


def _get_second_type(arguments: tuple[Expr, ...]) -> Type:
    return arguments[1].type


@scalar(
    "time_bucket",
    *([INTERVAL, data_type] for data_type in _BUCKETABLE_TYPES),
    *([INTERVAL, data_type, data_type] for data_type in _BUCKETABLE_TYPES),
    returns=_get_second_type,
    constant_args=[0],
    can_raise=True,
)
def time_bucket(call: Invocation, width: BucketWidth, value: Array, origin: Array = None) -> Array:
    """The start of the bucket of that width, counted in UTC from an origin: by default, 2000-01-01
    for months, and otherwise Monday 2000-01-03."""
    origins = None if origin is None else DateTimeArray.from_value(origin, call.type)
    result = _floor_to_bucket(
        width, DateTimeArray.from_value(value, call.type), origins
    ).to_storage(call.type)
    return call.check_result(result, None if origins is None else origins.finite_mask)


@scalar(
    "time_bucket",
    *([INTERVAL, data_type, INTERVAL] for data_type in _BUCKETABLE_TYPES),
    returns=_get_second_type,
    constant_args=[0],
    can_raise=True,
)
def time_bucket_with_offset(
    call: Invocation, width: BucketWidth, value: Array, offset: Array
) -> Array:
    """The start of the bucket, where all buckets are shifted by an interval."""
    intervals = IntervalArray.from_value(offset)
    start = _floor_to_bucket(
        width, intervals.negate().add_to(DateTimeArray.from_value(value, call.type))
    )
    return call.check_result(intervals.add_to(start).to_storage(call.type))


@scalar(
    "time_bucket",
    [INTERVAL, TIMESTAMPTZ, VARCHAR],
    returns=TIMESTAMPTZ,
    constant_args=[0, 2],
    can_raise=True,
)
def time_bucket_in_zone(call: Invocation, width: BucketWidth, value: Array, zone: str) -> Array:
    """The start of the bucket, counted on the calendar of the zone of that name."""
    if not width[2]:
        return call.check_result(
            _floor_to_bucket(width, DateTimeArray.from_value(value, TIMESTAMPTZ, zone)).to_storage(
                TIMESTAMPTZ
            )
        )
    origin = DateTimeArray(np.array([_DEFAULT_ORIGIN_DAY]), np.zeros(1, np.int64), zone).to_utc()
    return call.check_result(
        _floor_to_bucket(width, DateTimeArray.from_value(value, TIMESTAMPTZ), origin).to_storage(
            TIMESTAMPTZ
        )
    )
