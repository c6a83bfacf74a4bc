"""Parse dates, times and intervals, in the default format or with a strptime pattern.

Text that does not parse becomes NULL.
"""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from mrql.planner import types
from mrql.planner.types import Type
from mrql.runtime.columnar import arrays, literals
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.checked_arithmetic import CheckedResult
from mrql.runtime.kernels import date_text as scan
from mrql.runtime.kernels.array_types import Bytes, Ints, Mask
from mrql.runtime.temporal import units, zones
from mrql.runtime.temporal.datetimes import (
    DAY,
    SECOND,
    DateTimeArray,
    get_month_starts,
    to_epoch_days,
)
from mrql.runtime.temporal.formatting import tokenize_format
from mrql.runtime.temporal.intervals import IntervalArray

_NO_OFFSET = 1 << 40
_SPECIAL_WORDS = {"infinity": 1, "inf": 1, "-infinity": -1, "-inf": -1, "epoch": 0}

# For each specifier: its target field, and its maximum digit count or accepted names.
_NUMERIC_SPECIFIERS = {
    "Y": (scan.YEAR, 4),
    "G": (scan.YEAR, 4),
    "y": (scan.YEAR, 2),
    "m": (scan.MONTH, 2),
    "d": (scan.DAY, 2),
    "H": (scan.HOUR, 2),
    "I": (scan.HOUR, 2),
    "M": (scan.MINUTE, 2),
    "S": (scan.SECOND, 2),
    "j": (scan.DAY_OF_YEAR, 3),
    "u": (scan.WEEKDAY, 1),
    "w": (scan.WEEKDAY, 1),
    **dict.fromkeys("UWV", (scan.WEEK, 2)),
}
_FRACTION_DIGITS = {"g": 3, "f": 6, "n": 9}
_NAME_SPECIFIERS = {
    "a": (scan.WEEKDAY, [name[:3] for name in units.DAY_NAMES]),
    "A": (scan.WEEKDAY, list(units.DAY_NAMES)),
    "b": (scan.MONTH, [name[:3] for name in units.MONTH_NAMES]),
    "B": (scan.MONTH, list(units.MONTH_NAMES)),
    "p": (scan.HALF_DAY, ["AM", "PM"]),
}


def parse_temporal(text: Array, target: Type, zone: str) -> Array:
    if target == types.INTERVAL:
        return _parse_intervals(text)
    if target != types.TIME:
        return _parse_iso(text, target, zone, has_date=True)
    times = _parse_iso(text, target, zone, has_date=False)
    if times.null_count == text.null_count:
        return times
    return pc.coalesce(times, _parse_iso(text, target, zone, has_date=True))


def _allocate_fields(field_count: int, row_count: int) -> Ints:
    fields = np.zeros((field_count, row_count), np.int64)
    fields[scan.OFFSET] = _NO_OFFSET
    return fields


def _parse_iso(text: Array, target: Type, zone: str, has_date: bool) -> Array:
    fields, failed = _allocate_fields(scan.ZONE_STOP + 1, len(text)), np.empty(len(text), bool)
    scan.parse_iso(*arrays.get_text_parts(text), has_date, fields, failed)
    micros = _compute_time_of_day(fields)
    failed |= micros > DAY
    days = fields[scan.DAY]
    if has_date:
        days, invalid_date = to_epoch_days(fields[scan.YEAR], fields[scan.MONTH], days)
        failed |= invalid_date
    return _build_result(text, fields, DateTimeArray(days, micros, zone), failed, target)


def _compute_time_of_day(fields: Ints) -> Ints:
    seconds = (fields[scan.HOUR] * 60 + fields[scan.MINUTE]) * 60 + fields[scan.SECOND]
    micros: Ints = seconds * SECOND + fields[scan.MICROS]
    return micros


def _build_result(
    text: Array, fields: Ints, datetimes: DateTimeArray, failed: Mask, target: Type
) -> Array:
    if target == types.TIMESTAMPTZ:
        offsets, unknown = _resolve_offsets(text, fields, datetimes, failed)
        datetimes, failed = datetimes.with_offsets(offsets), failed | unknown
    data, out_of_range = datetimes.to_storage(target)
    failed = failed | out_of_range
    if target != types.TIME and failed.any():
        rows = np.flatnonzero(failed)
        data[rows], failed[rows] = _parse_special_values(arrays.take(text, rows), target)
    return CheckedResult(data, failed).to_array(target, arrays.get_validity(text))


def _parse_special_values(text: Array, target: Type) -> CheckedResult:
    words = literals.to_array(list(_SPECIAL_WORDS), types.VARCHAR)
    word_indices = pc.index_in(pc.ascii_lower(pc.ascii_trim_whitespace(text)), value_set=words)
    signs = np.array(list(_SPECIAL_WORDS.values())).take(
        arrays.get_values(word_indices), mode="clip"
    )
    epoch = np.zeros(len(text), np.int64)
    data = DateTimeArray(epoch, epoch, infinity=signs).to_storage(target).data
    return CheckedResult(data, arrays.get_values(word_indices.is_null()))


def _resolve_offsets(
    text: Array, fields: Ints, datetimes: DateTimeArray, failed: Mask
) -> CheckedResult:
    """Return each row's explicit UTC offset, else that of its named zone or the default zone."""
    parsed_offsets, unknown_zone = fields[scan.OFFSET], np.zeros(len(text), bool)
    missing = parsed_offsets == _NO_OFFSET
    offsets = (
        np.where(missing, datetimes.utc_offsets, parsed_offsets)
        if missing.any()
        else parsed_offsets
    )
    named_rows = np.flatnonzero((fields[scan.ZONE_STOP] > 0) & ~failed)
    if len(named_rows):
        bounds = fields[scan.ZONE_START : scan.ZONE_STOP + 1, named_rows].T.ravel()
        spans = arrays.from_text_parts(bounds, arrays.get_text_parts(text)[1])
        names = arrays.take(spans, np.arange(0, len(spans), 2)).dictionary_encode()
        for code, name in enumerate(names.dictionary.to_pylist()):
            rows = named_rows[arrays.get_values(names.indices) == code]
            if zones.find_zone(name) is None:
                unknown_zone[rows] = True
            else:
                offsets[rows] = DateTimeArray(
                    datetimes.days[rows], datetimes.micros[rows], name
                ).utc_offsets
    return CheckedResult(offsets, unknown_zone)


def _build_word_table(words: Sequence[str]) -> tuple[Ints, Bytes]:
    return arrays.get_text_parts(literals.to_array([word.lower() for word in words], types.VARCHAR))


class _CompiledFormat(NamedTuple):
    steps: Ints
    words: tuple[Ints, Bytes]
    letters: frozenset[str]


@lru_cache(maxsize=256)
def _compile_format(format: str) -> _CompiledFormat:
    steps: list[tuple[int, int, int, int]] = []
    words: list[str] = []
    letters = set()
    for token in tokenize_format(format.strip()):
        if token == "%%" or not token.startswith("%"):
            for byte in token.removeprefix("%").encode():
                step = (
                    (scan.SPACES, 0, 0, 0) if bytes([byte]).isspace() else (scan.BYTE, 0, byte, 0)
                )
                if step[0] == scan.BYTE or steps[-1:] != [step]:
                    steps.append(step)
            continue
        letters.add(letter := token[-1])
        if letter in _NUMERIC_SPECIFIERS:
            steps.append((scan.NUMBER, *_NUMERIC_SPECIFIERS[letter], 0))
        elif letter in _FRACTION_DIGITS:
            steps.append((scan.FRACTION, scan.MICROS, _FRACTION_DIGITS[letter], 0))
        elif letter in _NAME_SPECIFIERS:
            field, names = _NAME_SPECIFIERS[letter]
            steps.append((scan.NAME, field, len(words), len(names)))
            words += names
        else:
            steps.append((scan.UTC_OFFSET if letter == "z" else scan.ZONE_NAME, scan.OFFSET, 0, 0))
    return _CompiledFormat(
        np.array(steps, np.int64).reshape(-1, 4), _build_word_table(words), frozenset(letters)
    )


def has_zone(format: str) -> bool:
    return not _compile_format(format).letters.isdisjoint("zZ")


def parse_with_pattern(text: Array, format: str, target: Type, zone: str) -> Array:
    steps, words, letters = _compile_format(format)
    fields, failed = _allocate_fields(scan.WEEKDAY + 1, len(text)), np.empty(len(text), bool)
    fields[scan.YEAR], fields[scan.MONTH], fields[scan.DAY] = 1900, 1, 1
    offsets, data = arrays.get_text_parts(text)
    scan.parse_format(offsets, data, steps, *words, fields, failed)
    if "y" in letters:
        fields[scan.YEAR] += np.where(fields[scan.YEAR] < 69, 2000, 1900)
    hours = fields[scan.HOUR]
    failed |= (hours > 23) | (fields[scan.MINUTE] > 59) | (fields[scan.SECOND] > 59)
    if "I" in letters:
        failed |= (hours < 1) | (hours > 12)
    if "p" in letters:
        failed |= hours > 12
        fields[scan.HOUR] = hours % 12 + 12 * (fields[scan.HALF_DAY] - 1)
    days, invalid_date = _compute_days(fields, letters)
    datetimes = DateTimeArray(days, _compute_time_of_day(fields), zone)
    return _build_result(text, fields, datetimes, failed | invalid_date, target)


def _compute_days(fields: Ints, letters: frozenset[str]) -> CheckedResult:
    years, week = fields[scan.YEAR], fields[scan.WEEK]
    if not letters.isdisjoint("mdbB") or letters.isdisjoint("jUWVG"):
        return to_epoch_days(years, fields[scan.MONTH], fields[scan.DAY])
    year_start = get_month_starts(years * 12)
    if "j" in letters:
        day = fields[scan.DAY_OF_YEAR]
        return CheckedResult(year_start + day - 1, (day < 1) | (day > 366))
    first_weekday = 7 if "U" in letters else 1  # Monday is 1; Sunday is 7, or 0.
    # Week 1 contains January 7, or January 4 for ISO weeks.
    anchor = year_start + (6 if letters & set("UW") else 3)
    start = anchor - (anchor + 4 - first_weekday) % 7
    days = start + 7 * (week - 1 if letters & set("UWV") else 0)
    if not letters.isdisjoint("uw"):
        days += (fields[scan.WEEKDAY] - first_weekday) % 7
    return CheckedResult(days, (week > 53) | (fields[scan.WEEKDAY] > 7))


@cache
def _build_interval_units() -> tuple[Ints, Bytes, Ints]:
    """Return the unit name and unit size tables for `scan.parse_intervals`."""
    sizes = {
        word: units.UNIT_SIZES[part]
        for word, part in units.DATE_PARTS.items()
        if part in units.UNIT_SIZES
    }
    table = {"ago": (0, 0, 0), "": (2, SECOND, 0)}
    for word, (months, days, micros) in sizes.items():
        if months:
            table[word] = (0, months, units.DAYS_IN_MONTH if months < 12 else 0)
        else:
            table[word] = (1, days, DAY) if days else (2, micros, 0)
    words = sorted(table, key=len, reverse=True)
    return *_build_word_table(words), np.array([table[word] for word in words], np.int64)


def _parse_intervals(text: Array) -> Array:
    totals, failed = np.zeros((3, len(text)), np.int64), np.empty(len(text), bool)
    offsets, data = arrays.get_text_parts(text)
    scan.parse_intervals(offsets, data, *_build_interval_units(), totals, failed)
    values, out_of_range = IntervalArray(*totals).to_storage()
    return CheckedResult(values, failed | out_of_range).to_array(
        types.INTERVAL, arrays.get_validity(text)
    )
