"""The parts of dates, times and intervals."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa

from mrql.common.errors import Error
from mrql.planner.expressions import Expr, Literal
from mrql.planner.types import (
    BIGINT,
    BOOLEAN,
    DATE,
    DOUBLE,
    INTERVAL,
    TIME,
    VARCHAR,
    Type,
    make_list_type,
    make_struct_type,
)
from mrql.runtime.columnar import arrays, checked_arithmetic, literals
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.expressions.call_context import Invocation
from mrql.runtime.expressions.constants import evaluate_constant_argument, is_constant
from mrql.runtime.expressions.registry import macro, make_call, scalar
from mrql.runtime.expressions.signatures import make_unary_signatures
from mrql.runtime.kernels.array_types import Ints, Mask, Numbers
from mrql.runtime.temporal import units
from mrql.runtime.temporal.datetimes import (
    DATE_TYPES,
    DAY,
    HOUR,
    MILLISECOND,
    MINUTE,
    SECOND,
    DateTimeArray,
    floor_divmod,
    get_month_starts,
)
from mrql.runtime.temporal.intervals import IntervalArray, truncating_divmod

_TEMPORAL_TYPES = (*DATE_TYPES, TIME, INTERVAL)
_FRACTIONAL_PARTS = ("epoch", "julian")
_JULIAN_DAY_OF_1970 = 2_440_588


def _get_ordinal_period(years: Ints, years_per_period: int) -> Ints:
    """There is no century 0, as there is no year 0 AD."""
    return np.where(
        years > 0, (years - 1) // years_per_period + 1, -(-years // years_per_period) - 1
    )


def _get_year_week(datetimes: DateTimeArray) -> Ints:
    years = datetimes.iso_thursday.year
    return years * 100 + np.where(years > 0, datetimes.iso_week, -datetimes.iso_week)


def _get_epoch_seconds(datetimes: DateTimeArray) -> Numbers:
    utc = datetimes.to_utc()
    fits_int64 = np.abs(utc.days).max() < 10**8
    return (
        (utc.days * DAY + utc.micros) / SECOND
        if fits_int64
        else utc.days * 86_400 + utc.micros / SECOND
    )


def _get_interval_seconds(intervals: IntervalArray) -> Numbers:
    years, months = truncating_divmod(intervals.months, 12)
    days = years * 365.25 + months * units.DAYS_IN_MONTH + intervals.days
    seconds: Numbers = days * 86_400 + intervals.micros / SECOND
    return seconds


_CALENDAR_PARTS: dict[str, tuple[Callable[[DateTimeArray], Numbers], str]] = {
    "year": (lambda m: m.year, "The year."),
    "quarter": (lambda m: (m.month + 2) // 3, "The quarter, from 1 to 4."),
    "month": (lambda m: m.month, "The month, from 1 to 12."),
    "day dayofmonth": (lambda m: m.day, "The day of the month."),
    "decade": (lambda m: truncating_divmod(m.year, 10)[0], "The year without its last digit."),
    "century": (lambda m: _get_ordinal_period(m.year, 100), "The century: 2001 starts the 21st."),
    "millennium": (lambda m: _get_ordinal_period(m.year, 1000), "The millennium."),
    "era": (lambda m: (m.year > 0).astype(np.int64), "1 for AD, 0 for BC."),
    "dayofweek weekday": (lambda m: floor_divmod(m.days + 4, 7)[1], "From 0 for Sunday to 6."),
    "isodow": (lambda m: m.weekday + 1, "From 1 for Monday to 7."),
    "dayofyear": (lambda m: m.day_of_year, "From 1 to 366."),
    "week weekofyear": (lambda m: m.iso_week, "The ISO week, from 1 to 53."),
    "isoyear": (lambda m: m.iso_thursday.year, "The year that the ISO week belongs to."),
    "yearweek": (_get_year_week, "The ISO year and week, as in 202452."),
    "julian": (lambda m: m.days + _JULIAN_DAY_OF_1970 + m.micros / DAY, "The Julian day."),
}
_CLOCK_PARTS: dict[str, tuple[Callable[[DateTimeArray], Numbers], str]] = {
    "hour": (lambda m: m.time_of_day // HOUR, "The hour."),
    "minute": (lambda m: floor_divmod(m.time_of_day // MINUTE, 60)[1], "The minute."),
    "second": (
        lambda m: floor_divmod(m.time_of_day // SECOND, 60)[1],
        "The seconds of the minute, truncated.",
    ),
    "millisecond": (
        lambda m: floor_divmod(m.time_of_day, MINUTE)[1] // MILLISECOND,
        "The milliseconds of the minute.",
    ),
    "microsecond": (
        lambda m: floor_divmod(m.time_of_day, MINUTE)[1],
        "The microseconds of the minute.",
    ),
    "epoch": (_get_epoch_seconds, "The seconds since 1970, or in a time or an interval."),
    "timezone": (lambda m: m.utc_offsets, "The seconds ahead of UTC."),
    "timezone_hour": (
        lambda m: truncating_divmod(m.utc_offsets, 3600)[0],
        "The hours ahead of UTC.",
    ),
    "timezone_minute": (
        lambda m: truncating_divmod(truncating_divmod(m.utc_offsets, 60)[0], 60)[1],
        "The minutes of the offset from UTC, past its hours.",
    ),
}
_DATETIME_EXTRACTORS = {
    names.split()[0]: entry[0] for names, entry in (_CALENDAR_PARTS | _CLOCK_PARTS).items()
}
_TIME_PART_NAMES = {names.split()[0] for names in _CLOCK_PARTS}
_INTERVAL_EXTRACTORS: dict[str, Callable[[IntervalArray], Numbers]] = {
    "millennium": lambda i: truncating_divmod(i.months, 12_000)[0],
    "century": lambda i: truncating_divmod(i.months, 1200)[0],
    "decade": lambda i: truncating_divmod(i.months, 120)[0],
    "year": lambda i: truncating_divmod(i.months, 12)[0],
    "quarter": lambda i: truncating_divmod(truncating_divmod(i.months, 12)[1], 3)[0] + 1,
    "month": lambda i: truncating_divmod(i.months, 12)[1],
    "day": lambda i: i.days,
    "hour": lambda i: truncating_divmod(i.micros, HOUR)[0],
    "minute": lambda i: truncating_divmod(truncating_divmod(i.micros, HOUR)[1], MINUTE)[0],
    "second": lambda i: truncating_divmod(truncating_divmod(i.micros, MINUTE)[1], SECOND)[0],
    "millisecond": lambda i: truncating_divmod(truncating_divmod(i.micros, MINUTE)[1], MILLISECOND)[
        0
    ],
    "microsecond": lambda i: truncating_divmod(i.micros, MINUTE)[1],
    "epoch": _get_interval_seconds,
}


def _has_part(data_type: Type, part: str) -> bool:
    if data_type == DATE and part.startswith("timezone"):
        return False
    return part in {INTERVAL: _INTERVAL_EXTRACTORS, TIME: _TIME_PART_NAMES}.get(
        data_type, _DATETIME_EXTRACTORS
    )


def _get_part_type(part: str) -> Type:
    return DOUBLE if part in _FRACTIONAL_PARTS else BIGINT


def _to_datetimes(call: Invocation, value: Array) -> DateTimeArray:
    return DateTimeArray.from_displayed_value(value, call.argument_types[-1], call.time_zone)


def _compute_part(part: str, call: Invocation, value: Array) -> tuple[Numbers, Mask | None]:
    """Return the values of `part` and their validity mask: an infinite date has no parts."""
    data_type = call.argument_types[-1]
    if not _has_part(data_type, part):
        raise Error(f"{data_type} values have no part {part!r}")
    if data_type == INTERVAL:
        return _INTERVAL_EXTRACTORS[part](IntervalArray.from_value(value)), None
    datetimes = _to_datetimes(call, value)
    return _DATETIME_EXTRACTORS[part](datetimes), datetimes.finite_mask


def _extract_part(part: str, call: Invocation, value: Array) -> Array:
    return call.make_result(*_compute_part(part, call, value))


for _names, (_, _help) in (_CALENDAR_PARTS | _CLOCK_PARTS).items():
    _name = _names.split()[0]
    _signatures = make_unary_signatures(
        [data_type for data_type in _TEMPORAL_TYPES if _has_part(data_type, _name)]
    )
    scalar(_names, *_signatures, returns=_get_part_type(_name), help=_help)(
        partial(_extract_part, _name)
    )


@macro(
    "date_part datepart", *([VARCHAR, data_type] for data_type in _TEMPORAL_TYPES), returns=BIGINT
)
def date_part(part: Expr, value: Expr) -> Expr:
    """The part of that name, such as 'year'; a DOUBLE if the name is not a constant."""
    part_text = evaluate_constant_argument(part, "the part") if is_constant(part) else None
    if part_text is None:
        return make_call("date_part_by_row", part, value)
    name = units.resolve_part(part_text)
    if not _has_part(value.type, name):
        raise Error(f"{value.type} values have no part {name!r}")
    return make_call(name, value)


@scalar(
    "date_part_by_row",
    *([VARCHAR, k] for k in _TEMPORAL_TYPES),
    returns=DOUBLE,
    constant_args=[0],
    can_raise=True,
    internal=True,
)
def date_part_by_row(call: Invocation, part: str, value: Array) -> Array:
    data, finite = _compute_part(units.resolve_part(part), call, value)
    return call.make_result(data.astype(np.float64), finite)


def _infer_parts_type(arguments: tuple[Expr, ...]) -> Type:
    names = evaluate_constant_argument(arguments[0], "the list of parts")
    if not names or None in names or len(set(names)) < len(names):
        raise Error("date_part needs a list of different parts")
    return make_struct_type((name, _get_part_type(units.resolve_part(name))) for name in names)


@scalar(
    "date_part datepart",
    *([make_list_type(VARCHAR), data_type] for data_type in _TEMPORAL_TYPES),
    returns=_infer_parts_type,
    constant_args=[0],
    can_raise=True,
)
def date_part_struct(call: Invocation, names: tuple[str, ...], value: Array) -> Array:
    """A struct of the parts of these names."""
    parts = [_compute_part(units.resolve_part(name), call, value) for name in names]
    fields = [arrays.from_values(data, valid=finite) for data, finite in parts]
    return pa.StructArray.from_arrays(fields, names, mask=value.is_null())


@macro("nanosecond", *make_unary_signatures(_TEMPORAL_TYPES), returns=BIGINT)
def nanosecond(value: Expr) -> Expr:
    """The nanoseconds of the minute."""
    return make_call("*", make_call("microsecond", value), Literal(1000, BIGINT))


def _to_epoch_units(nanos_per_unit: int, call: Invocation, value: Array) -> Array:
    finite = None
    if call.argument_types[0] == INTERVAL:
        months, days, micros = IntervalArray.from_value(value)
        days = days + months * units.DAYS_IN_MONTH
    else:
        datetimes = DateTimeArray.from_value(value, call.argument_types[0])
        days, micros, finite = datetimes.days, datetimes.micros, datetimes.finite_mask
    # As in DuckDB, a timestamp is rounded half away from zero; a time or interval is truncated.
    rounding_bias = (
        (nanos_per_unit - (days < 0)) // 2 if call.argument_types[0] in DATE_TYPES else 0
    )
    partial_day_units = truncating_divmod(micros * 1000 + rounding_bias, nanos_per_unit)[0]
    return call.check_result(
        checked_arithmetic.multiply_add(days, DAY * 1000 // nanos_per_unit, partial_day_units),
        finite,
    )


for _name, _unit, _nanos in (("ms", "milli", 10**6), ("us", "micro", 1000), ("ns", "nano", 1)):
    _help = f"The {_unit}seconds since 1970, or in a time or an interval."
    scalar(
        f"epoch_{_name}",
        *make_unary_signatures(_TEMPORAL_TYPES),
        returns=BIGINT,
        help=_help,
        can_raise=True,
    )(partial(_to_epoch_units, _nanos))


def _look_up_names(
    indices: Ints, names: tuple[str, ...], call: Invocation, finite: Mask | None
) -> Array:
    return arrays.make_dictionary_array(
        indices, literals.to_array(names, VARCHAR), call.intersect_validity(finite)
    )


@scalar("dayname", *make_unary_signatures(DATE_TYPES), returns=VARCHAR)
def dayname(call: Invocation, date: Array) -> Array:
    """The English name of the day of the week."""
    datetimes = _to_datetimes(call, date)
    return _look_up_names(datetimes.weekday, units.DAY_NAMES, call, datetimes.finite_mask)


@scalar("monthname", *make_unary_signatures(DATE_TYPES), returns=VARCHAR)
def monthname(call: Invocation, date: Array) -> Array:
    """The English name of the month."""
    datetimes = _to_datetimes(call, date)
    return _look_up_names(datetimes.month - 1, units.MONTH_NAMES, call, datetimes.finite_mask)


@scalar("last_day", *make_unary_signatures(DATE_TYPES), returns=DATE, can_raise=True)
def last_day(call: Invocation, date: Array) -> Array:
    """The last day of the month."""
    datetimes = _to_datetimes(call, date)
    return call.check_result(
        datetimes.with_days(get_month_starts(datetimes.total_months + 1) - 1).to_storage(DATE),
        datetimes.finite_mask,
    )


@macro("days_in_month", *make_unary_signatures(DATE_TYPES), returns=BIGINT)
def days_in_month(date: Expr) -> Expr:
    """The number of days in the month."""
    return make_call("day", make_call("last_day", date))


def _is_finite(expected: bool, call: Invocation, date: Array) -> Array:
    finite = DateTimeArray.from_value(date, call.argument_types[0]).finite_mask
    return call.make_result(
        np.full(call.length, expected) if finite is None else finite == expected
    )


for _name, _expected, _quantifier in (("isfinite", True, "neither"), ("isinf", False, "either")):
    _help = f"Whether the date is {_quantifier} of 'infinity' and '-infinity'."
    scalar(_name, *make_unary_signatures(DATE_TYPES), returns=BOOLEAN, help=_help)(
        partial(_is_finite, _expected)
    )
