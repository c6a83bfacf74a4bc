"""Construction, parsing and formatting of dates, times and intervals, and the current time."""

import time
from functools import partial

import numpy as np
import pyarrow.compute as pc

from mrql.common.errors import Error
from mrql.planner.coercion import cast
from mrql.planner.expressions import Expr, Literal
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
    make_list_type,
    make_struct_type,
)
from mrql.runtime.casts.numeric import round_half_away
from mrql.runtime.columnar import arrays, checked_arithmetic
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.checked_arithmetic import CheckedResult
from mrql.runtime.expressions.call_context import Invocation, RowError
from mrql.runtime.expressions.constants import evaluate_constant_argument
from mrql.runtime.expressions.registry import macro, make_call, scalar
from mrql.runtime.expressions.signatures import ANY
from mrql.runtime.kernels.arithmetic import MULTIPLY
from mrql.runtime.temporal import formatting, parsing, units
from mrql.runtime.temporal.datetimes import (
    DATE_TYPES,
    DAY,
    HOUR,
    MINUTE,
    SECOND,
    DateTimeArray,
    to_epoch_days,
)
from mrql.runtime.temporal.intervals import IntervalArray

_DATE_FIELDS = ("year", "month", "day")
_TIMESTAMP_FIELD_TYPES = [BIGINT] * 5 + [DOUBLE]


@scalar(
    "now current_timestamp get_current_timestamp transaction_timestamp", [], returns=TIMESTAMPTZ
)
def now(call: Invocation) -> Array:
    """When the query started."""
    return call.make_result(
        np.full(call.length, call.context.settings.start_timestamp or time.time_ns() // 1000)
    )


def _cast_now(data_type: Type) -> Expr:
    return cast(make_call("now"), data_type)


for _names, _data_type in (
    ("current_date today", DATE),
    ("localtimestamp current_localtimestamp", TIMESTAMP),
    ("localtime current_localtime", TIME),
):
    _help = f"The {str(_data_type).lower()} at which the query started, in its time zone."
    macro(_names, [], returns=_data_type, help=_help)(partial(_cast_now, _data_type))


@macro("ago", [INTERVAL], returns=TIMESTAMPTZ)
def ago(interval: Expr) -> Expr:
    """The query's start time minus the interval."""
    return make_call("-", make_call("now"), interval)


@scalar("make_date", [BIGINT] * 3, returns=DATE, can_raise=True)
def make_date(call: Invocation, *fields: Array) -> Array:
    """The date of a year, month and day."""
    days, invalid = to_epoch_days(*map(arrays.get_values, fields))
    data, failed = DateTimeArray(days, np.zeros(1, np.int64)).to_storage(DATE)
    return call.check_result(CheckedResult(data, failed | invalid))


@macro("make_date", [make_struct_type((name, BIGINT) for name in _DATE_FIELDS)], returns=DATE)
def make_date_from_struct(fields: Expr) -> Expr:
    """The date of a struct's year, month and day."""
    parts = (make_call("struct_extract", fields, Literal(name, VARCHAR)) for name in _DATE_FIELDS)
    return make_call("make_date", *parts)


@macro("date", [ANY], returns=DATE)
def cast_to_date(value: Expr) -> Expr:
    """`CAST(value AS DATE)`."""
    return cast(value, DATE)


def _compute_time_of_day(*fields: Array) -> CheckedResult:
    hours, minutes, seconds = map(arrays.get_values, fields)
    micros = hours * HOUR + minutes * MINUTE + round_half_away(seconds * SECOND).astype(np.int64)
    is_valid = (hours >= 0) & (hours <= 24) & (minutes >= 0) & (minutes < 60)
    return CheckedResult(
        micros, ~(is_valid & (seconds >= 0) & (seconds < 61) & ((hours < 24) | (micros == DAY)))
    )


@scalar("make_time", [BIGINT, BIGINT, DOUBLE], returns=TIME, can_raise=True)
def make_time(call: Invocation, *fields: Array) -> Array:
    """The time of an hour, minute and second."""
    return call.check_result(_compute_time_of_day(*fields))


@scalar("make_timestamp", _TIMESTAMP_FIELD_TYPES, returns=TIMESTAMP, can_raise=True)
def make_timestamp(call: Invocation, *fields: Array) -> Array:
    """The timestamp of a year, month, day, hour, minute and second."""
    days, invalid_date = to_epoch_days(*map(arrays.get_values, fields[:3]))
    micros, invalid_time = _compute_time_of_day(*fields[3:])
    data, failed = DateTimeArray(days, micros).to_storage(TIMESTAMP)
    return call.check_result(CheckedResult(data, failed | invalid_date | invalid_time))


@macro(
    "make_timestamptz",
    _TIMESTAMP_FIELD_TYPES,
    [*_TIMESTAMP_FIELD_TYPES, VARCHAR],
    returns=TIMESTAMPTZ,
)
def make_timestamptz(*fields: Expr) -> Expr:
    """Like make_timestamp, in the zone of that name or else the query's."""
    local, zone = make_call("make_timestamp", *fields[:6]), fields[6:]
    return make_call("timezone", *zone, local) if zone else cast(local, TIMESTAMPTZ)


def _from_epoch(micros_per_unit: int, call: Invocation, count: Array) -> Array:
    if call.type == DATE:
        return call.make_result(arrays.get_values(count))
    return call.check_result(_scale_counts(count, call.argument_types[0], micros_per_unit))


def _scale_counts(count: Array, data_type: Type, factor: int) -> CheckedResult:
    if data_type == DOUBLE:
        return checked_arithmetic.from_doubles(np.rint(arrays.get_values(count) * factor), BIGINT)
    return checked_arithmetic.apply_operation(
        MULTIPLY, arrays.get_values(count), checked_arithmetic.make_constant(factor), BIGINT
    )


for _names, _count_type, _unit, _data_type in (
    ("make_date", INTEGER, "day", DATE),
    ("to_timestamp", DOUBLE, "second", TIMESTAMPTZ),
    ("make_timestamp_ms epoch_ms", BIGINT, "millisecond", TIMESTAMP),
    ("make_timestamp", BIGINT, "microsecond", TIMESTAMP),
    ("make_timestamptz", BIGINT, "microsecond", TIMESTAMPTZ),
):
    _help = f"That many {_unit}s after the start of 1970."
    scalar(_names, [_count_type], returns=_data_type, help=_help, can_raise=True)(
        partial(_from_epoch, units.UNIT_SIZES[_unit].duration)
    )


def _to_interval(unit_size: units.UnitSize, call: Invocation, count: Array) -> Array:
    amounts, overflowed = _scale_counts(count, call.argument_types[0], sum(unit_size))
    data, failed = IntervalArray(
        *(amounts if step else checked_arithmetic.make_constant(0) for step in unit_size)
    ).to_storage()
    return call.check_result(CheckedResult(data, failed | overflowed))


for _unit, _size in units.UNIT_SIZES.items():
    _plural = {"millennium": "millennia", "century": "centuries"}.get(_unit, f"{_unit}s")
    _count_type = DOUBLE if _unit in ("second", "millisecond") else BIGINT
    _help = f"An interval of that many {_plural}."
    scalar(f"to_{_plural}", [_count_type], returns=INTERVAL, help=_help, can_raise=True)(
        partial(_to_interval, _size)
    )


def _infer_timezone_type(arguments: tuple[Expr, ...]) -> Type:
    return TIMESTAMP if arguments[1].type == TIMESTAMPTZ else TIMESTAMPTZ


@scalar(
    "timezone",
    *([VARCHAR, data_type] for data_type in DATE_TYPES),
    returns=_infer_timezone_type,
    constant_args=[0],
    can_raise=True,
)
def timezone(call: Invocation, zone: str, value: Array) -> Array:
    """AT TIME ZONE: an instant as local time in the zone, or a local time in it as an instant."""
    return call.check_result(
        DateTimeArray.from_value(value, call.argument_types[1], zone).to_storage(call.type)
    )


@scalar(
    "strftime",
    *([data_type, VARCHAR] for data_type in DATE_TYPES),
    returns=VARCHAR,
    constant_args=[1],
    can_raise=True,
)
def strftime(call: Invocation, date: Array, format: str) -> Array:
    """The date as text, by a format such as '%d %b %Y %H:%M'."""
    return formatting.format_with_pattern(date, call.argument_types[0], format, call.time_zone)


@macro("strftime", *([VARCHAR, data_type] for data_type in DATE_TYPES), returns=VARCHAR)
def strftime_swapped(format: Expr, date: Expr) -> Expr:
    """The same, with the format first."""
    return make_call("strftime", date, format)


def _normalize_formats(formats: str | tuple[str, ...]) -> tuple[str, ...]:
    if formats == () or None in (
        format_list := (formats,) if isinstance(formats, str) else formats
    ):
        raise Error("a list of formats must not be empty or contain NULL")
    return format_list


def _infer_parsed_type(arguments: tuple[Expr, ...]) -> Type:
    formats = evaluate_constant_argument(arguments[1], "the format")
    has_time_zone = formats is not None and any(
        [*map(parsing.has_zone, _normalize_formats(formats))]
    )
    return TIMESTAMPTZ if has_time_zone else TIMESTAMP


_scalar_parser = partial(scalar, returns=_infer_parsed_type, constant_args=[1])
_PARSER_SIGNATURES = ([VARCHAR, VARCHAR], [VARCHAR, make_list_type(VARCHAR)])


@_scalar_parser("try_strptime", *_PARSER_SIGNATURES)
def try_strptime(call: Invocation, text: Array, formats: str | tuple[str, ...]) -> Array:
    """Like strptime, but NULL for text that does not match."""
    parsed = [
        parsing.parse_with_pattern(text, format, call.type, call.time_zone)
        for format in _normalize_formats(formats)
    ]
    return pc.coalesce(*parsed) if len(parsed) > 1 else parsed[0]


@_scalar_parser("strptime", *_PARSER_SIGNATURES, can_raise=True)
def strptime(call: Invocation, text: Array, formats: str | tuple[str, ...]) -> Array:
    """Text parsed with a format such as '%d/%b/%Y:%H:%M:%S %z', or the first matching one of a
    list. With %z or %Z the result has a time zone."""
    parsed = try_strptime(call, text, formats)
    if parsed.null_count > text.null_count:
        failed = arrays.get_values(text.is_valid()) & arrays.get_values(parsed.is_null())
        formatted_text, format = call.format_arguments(int(failed.argmax()))
        message = f"{formatted_text} does not match the format {format}"
        raise RowError(message, hint="try_strptime gives NULL instead").with_failed_rows(failed)
    return parsed
