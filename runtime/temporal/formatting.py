"""Format dates, times and intervals, in the default format or with a strftime pattern."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np
import pyarrow.compute as pc

from mrql.common.errors import Error
from mrql.planner import types
from mrql.planner.types import Type
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.kernels.array_types import Ints, Mask
from mrql.runtime.strings import templates
from mrql.runtime.strings.templates import ChoiceField, NumberField, Segment, emit_if
from mrql.runtime.temporal.datetimes import (
    HOUR,
    MILLISECOND,
    MINUTE,
    SECOND,
    DateTimeArray,
    floor_divmod,
)
from mrql.runtime.temporal.intervals import IntervalArray, truncating_divmod
from mrql.runtime.temporal.units import DAY_NAMES, MONTH_NAMES

_SHORTHANDS = {"%c": "%Y-%m-%d %H:%M:%S", "%x": "%Y-%m-%d", "%X": "%H:%M:%S", "%T": "%H:%M:%S"}
_TOKEN = re.compile(r"%-?.?|[^%]+", re.DOTALL)


def _make_year_segments(years: Ints) -> list[Segment]:
    return (
        [NumberField(years, 4, mask=years >= 0), NumberField(years, mask=years < 0)]
        if years.min() < 0
        else [NumberField(years, 4)]
    )


def _make_offset_segments(datetimes: DateTimeArray) -> list[Segment]:
    offsets = datetimes.utc_offsets
    hours, remainder = floor_divmod(np.abs(offsets), 3600)
    minutes, seconds = floor_divmod(remainder, 60)
    segments: list[Segment] = [ChoiceField(offsets < 0, "+-"), NumberField(hours, 2)]
    for values, mask in ((minutes, remainder != 0), (seconds, seconds != 0)):
        if mask.any():
            segments += [emit_if(mask, ":"), NumberField(values, 2, mask=mask)]
    return segments


# For each numeric specifier: its zero-padded width and the function that computes its value.
_NUMERIC_SPECIFIERS: dict[str, tuple[int, Callable[[DateTimeArray], Ints]]] = {
    "d": (2, lambda m: m.day),
    "m": (2, lambda m: m.month),
    "y": (2, lambda m: np.abs(m.year) % 100),
    "H": (2, lambda m: m.time_of_day // HOUR),
    "I": (2, lambda m: (m.time_of_day // HOUR + 11) % 12 + 1),
    "M": (2, lambda m: floor_divmod(m.time_of_day // MINUTE, 60)[1]),
    "S": (2, lambda m: floor_divmod(m.time_of_day // SECOND, 60)[1]),
    "g": (3, lambda m: floor_divmod(m.time_of_day, SECOND)[1] // MILLISECOND),
    "f": (6, lambda m: floor_divmod(m.time_of_day, SECOND)[1]),
    "n": (9, lambda m: floor_divmod(m.time_of_day, SECOND)[1] * 1000),
    "j": (3, lambda m: m.day_of_year),
    "u": (1, lambda m: m.weekday + 1),
    "w": (1, lambda m: (m.weekday + 1) % 7),
    "U": (2, lambda m: (m.day_of_year + 6 - (m.weekday + 1) % 7) // 7),
    "W": (2, lambda m: (m.day_of_year + 6 - m.weekday) // 7),
    "V": (2, lambda m: m.iso_week),
}
_OTHER_SPECIFIERS: dict[str, Callable[[DateTimeArray], list[Segment]]] = {
    "Y": lambda m: _make_year_segments(m.year),
    "G": lambda m: _make_year_segments(m.iso_thursday.year),
    "a": lambda m: [ChoiceField(m.weekday, [name[:3] for name in DAY_NAMES])],
    "A": lambda m: [ChoiceField(m.weekday, DAY_NAMES)],
    "b": lambda m: [ChoiceField(m.month - 1, [name[:3] for name in MONTH_NAMES])],
    "B": lambda m: [ChoiceField(m.month - 1, MONTH_NAMES)],
    "p": lambda m: [ChoiceField(m.time_of_day >= 12 * HOUR, ("AM", "PM"))],
    "z": _make_offset_segments,
}
_SPECIFIERS = {
    *(f"%{letter}" for letter in (*_NUMERIC_SPECIFIERS, *_OTHER_SPECIFIERS, "Z", "%")),
    *(f"%-{letter}" for letter in "dmyHIMSj"),
}


@lru_cache(maxsize=256)
def tokenize_format(format: str) -> tuple[str, ...]:
    """Split `format` into specifiers and literal text, expanding `_SHORTHANDS`."""
    tokens: list[str] = []
    for token in _TOKEN.findall(format):
        token = {"%h": "%b", "%-b": "%b"}.get(token, token)
        if token in _SHORTHANDS:
            tokens += tokenize_format(_SHORTHANDS[token])
        elif token.startswith("%") and token not in _SPECIFIERS:
            raise Error(f"{token!r} is not a specifier of a date format")
        else:
            tokens.append(token)
    return tuple(tokens)


def format_with_pattern(array: Array, data_type: Type, format: str, zone: str) -> Array:
    datetimes = DateTimeArray.from_displayed_value(array, data_type, zone)
    segments: list[Segment] = []
    for token in tokenize_format(format):
        letter = token[-1]
        if token == "%Z":
            segments.append(zone if data_type == types.TIMESTAMPTZ else "")
        elif token == "%%" or not token.startswith("%"):
            segments.append(token.removeprefix("%"))
        elif letter in _NUMERIC_SPECIFIERS:
            width, get_values = _NUMERIC_SPECIFIERS[letter]
            segments.append(NumberField(get_values(datetimes), 1 if "-" in token else width))
        else:
            segments += _OTHER_SPECIFIERS[letter](datetimes)
    return _render_datetimes(segments, datetimes, arrays.get_validity(array))


def format_temporal(array: Array, data_type: Type, zone: str) -> Array:
    valid = arrays.get_validity(array)
    if data_type == types.INTERVAL:
        return templates.render_template(
            _make_interval_segments(IntervalArray.from_value(array)), len(array), valid
        )
    datetimes = DateTimeArray.from_value(array, data_type, zone)
    segments = [] if data_type == types.TIME else _make_date_segments(datetimes)
    if data_type != types.DATE:
        segments += [" " * bool(segments), *_make_time_segments(datetimes.time_of_day)]
    if data_type == types.TIMESTAMPTZ:
        segments += _make_offset_segments(datetimes)
    return _render_datetimes(segments, datetimes, valid)


def _render_datetimes(
    segments: list[Segment], datetimes: DateTimeArray, valid: Mask | None
) -> Array:
    text = templates.render_template(segments, len(datetimes.days), valid)
    if (infinity := datetimes.infinity) is None:
        return text
    infinity_text = templates.render_template(
        [emit_if(infinity < 0, "-"), "infinity"], len(text), valid
    )
    return pc.if_else(arrays.from_values(infinity != 0), infinity_text, text)


def _make_date_segments(datetimes: DateTimeArray) -> list[Segment]:
    year = datetimes.year
    month_and_day: list[Segment] = [
        "-",
        NumberField(datetimes.month, 2),
        "-",
        NumberField(datetimes.day, 2),
    ]
    if year.min() > 0:
        return [NumberField(year, 4), *month_and_day]
    return [
        NumberField(np.where(year > 0, year, 1 - year), 4),
        *month_and_day,
        emit_if(year <= 0, " (BC)"),
    ]


def _make_time_segments(micros: Ints, mask: Mask | None = None) -> list[Segment]:
    seconds, fraction = floor_divmod(micros, SECOND)
    minutes, second = floor_divmod(seconds, 60)
    hour, minute = floor_divmod(minutes, 60)
    colon = ":" if mask is None else emit_if(mask, ":")
    hh, mm, ss = (NumberField(values, 2, mask=mask) for values in (hour, minute, second))
    segments: list[Segment] = [hh, colon, mm, colon, ss]
    if fraction.any():
        segments += [emit_if(fraction != 0, "."), NumberField(fraction, 6, is_fraction=True)]
    return segments


def _make_interval_segments(intervals: IntervalArray) -> Iterator[Segment]:
    has_output = np.zeros(len(intervals.days), bool)
    counts = (*truncating_divmod(intervals.months, 12), intervals.days)
    for unit, count in zip(("year", "month", "day"), counts, strict=True):
        mask = count != 0
        yield emit_if(has_output & mask, " ")
        yield NumberField(count, mask=mask)
        yield ChoiceField(np.minimum(np.abs(count), 2), ("", f" {unit}", f" {unit}s"))
        has_output = has_output | mask
    has_time = intervals.micros != 0
    yield emit_if(has_output & has_time, " ")
    yield emit_if(intervals.micros < 0, "-")
    yield from _make_time_segments(np.abs(intervals.micros), has_time | ~has_output)
