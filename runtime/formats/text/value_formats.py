"""The textual formats of values, and the inference of a column's format.

An inferred format never rounds or truncates: a value that would lose digits is a conversion
failure.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrql.common.records import record
from mrql.planner import types
from mrql.planner.settings import Settings
from mrql.planner.types import MAX_INT64_PRECISION, MAX_PRECISION, Type
from mrql.runtime.casts import cast_array
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.physical_types import get_storage_type
from mrql.runtime.kernels import field_parsing as kernels
from mrql.runtime.kernels.array_types import Bytes, Floats, Ints, Mask, Numbers, Words
from mrql.runtime.kernels.field_parsing import (
    BLANK,
    DAY_FIRST,
    INVALID,
    ISO,
    MONTH_FIRST,
    NEEDS_SLOW_PATH,
)
from mrql.runtime.sources.options import Options
from mrql.runtime.strings import text
from mrql.runtime.strings.json_values import JsonValues, get_untrimmed_spans
from mrql.runtime.temporal import parsing
from mrql.runtime.temporal.datetimes import DATE_TYPES, DAY, get_month_starts

_TYPE_PATTERNS = {
    "BOOLEAN": r"(?i:true|false)",
    "HUGEINT": r"-?(0|[1-9]\d*)",
    "TIME": r"\d\d?:\d\d:\d\d(\.\d{1,6})?|\d\d:\d\d",
}
_NOT_FINITE = r"^ *[+-]?(nan|NaN|NAN|inf|Inf|INF|[iI]nfinity) *$"
# Prefilters on a column's first value, which eliminate most candidate formats.
_NUMBER = re.compile(r"(?i)[-+]?([.,]?\d(\d|[^-/:a-z]\d)*(e[-+]?\d+)?|nan|inf|infinity)")
_DATE = re.compile(r"\w{1,9}[-/. ]\w{1,9},?[-/. ]\d")
_MAX_PARSE_STATUS = {
    "DATE": kernels.PARSED,
    "TIMESTAMP": kernels.WITH_TIME,
    "TIMESTAMPTZ": NEEDS_SLOW_PATH,
}


class ParseResult(NamedTuple):
    """`array` is NULL where `conversion_failures` is true."""

    array: Array
    conversion_failures: Mask


@record()
class ValueFormat:
    type: Type
    decimal_separator: str = "."
    thousands_separator: str = ""
    date_order: int = ISO
    format: str | None = None
    declared: bool = False  # If true, every value that CAST accepts is valid.

    def parse_cells(self, cells: JsonValues, settings: Settings) -> ParseResult:
        """A cell that is missing or blank is NULL, unless the type is text."""
        if self.type == types.VARCHAR:
            return ParseResult(cells.to_raw_text(), np.zeros(len(cells.starts), np.bool_))
        if self.thousands_separator:
            return self._parse_grouped_numbers(cells, settings)
        parsed = None
        if self.type == types.BIGINT:
            parsed = _parse_integers(cells)
        elif self.type == types.DOUBLE:
            parsed = _parse_doubles(cells, self.decimal_separator)
        elif self.type in DATE_TYPES and self.format is None:
            parsed = _parse_datetimes(cells, self, settings)
        if parsed is not None and not (self.declared and parsed.conversion_failures.any()):
            return parsed
        cast = self._cast_cells(cells, settings)
        if parsed is None:
            return cast
        return ParseResult(
            pc.coalesce(parsed.array, cast.array),
            parsed.conversion_failures & cast.conversion_failures,
        )

    def can_parse(self, cells: JsonValues) -> bool:
        return not self.parse_cells(cells, Settings()).conversion_failures.any()

    def _parse_grouped_numbers(self, cells: JsonValues, settings: Settings) -> ParseResult:
        strings = cells.to_raw_text()
        groups = rf"[1-9]\d{{0,2}}({re.escape(self.thousands_separator)}\d{{3}})+"
        pattern = rf"^ *[+-]?({groups}|\d*)({re.escape(self.decimal_separator)}\d+)? *$"
        malformed = cells.present & ~arrays.get_true_mask(
            pc.match_substring_regex(strings, pattern)
        )
        ungrouped = get_untrimmed_spans(
            pc.replace_substring(strings, self.thousands_separator, "")
        ).apply_mask(~malformed)
        array, failures = replace(self, thousands_separator="").parse_cells(ungrouped, settings)
        return ParseResult(array, failures | malformed)

    def _cast_cells(self, cells: JsonValues, settings: Settings) -> ParseResult:
        strings = cells.to_raw_text()
        if self.type != types.BLOB:
            strings = pc.ascii_trim(strings, " ")
        present = cells.present & ((text.get_byte_lengths(strings) > 0) | (self.type == types.BLOB))
        if self.decimal_separator != "." and self.type.is_numeric:
            strings = pc.replace_substring(
                pc.replace_substring(strings, ".", "?"), self.decimal_separator, "."
            )
        matches_pattern = present
        if not self.declared and self.format is None:
            pattern = (
                _TYPE_PATTERNS.get(self.type.name)
                or rf"-?(0|[1-9]\d*)(\.\d{{1,{self.type.scale}}})?"
            )
            matches_pattern = present & arrays.get_true_mask(
                pc.match_substring_regex(strings, f"^({pattern})$")
            )
        strings = arrays.from_text_parts(*arrays.get_text_parts(strings), matches_pattern)
        if self.format is None:
            array = cast_array(strings, types.VARCHAR, self.type, settings, lenient=True)
        else:
            array = parsing.parse_with_pattern(strings, self.format, self.type, settings.time_zone)
        return ParseResult(array, present & arrays.get_values(array.is_null()))


TEXT = ValueFormat(types.VARCHAR)


class FormatHints(NamedTuple):
    """Format constraints from the options, or from the other columns of the file."""

    decimal_separator: str | None = None
    thousands_separator: str | None = None
    date_format: str | None = None
    timestamp_format: str | None = None

    @staticmethod
    def get_datetime_formats(options: Options) -> tuple[str | None, str | None]:
        dates = options.get_text("dateformat", "date_format")
        return dates, options.get_text("timestampformat", "timestamp_format")


class FormatInference(NamedTuple):
    """If `ambiguous_formats` parse the sample to different values, the column stays VARCHAR."""

    value_format: ValueFormat
    ambiguous_formats: tuple[ValueFormat, ...] = ()


def infer_value_format(
    sample: Array, hints: FormatHints, declared_type: Type | None = None
) -> FormatInference:
    """Infer the narrowest format that parses all of `sample`, of `declared_type` if not None."""
    sample = sample.drop_null()
    texts = (value for scalar in sample if (value := scalar.as_py().strip(" ")))
    if (first_value := next(texts, None)) is not None:
        cells = get_untrimmed_spans(sample)
        for candidates in _generate_candidates(first_value, sample, hints):
            if declared_type is not None:
                candidates = [s for s in candidates if _is_compatible_type(s.type, declared_type)]
            matches = [value_format for value_format in candidates if value_format.can_parse(cells)]
            if matches and (inference := _choose_format(matches, cells, declared_type)) is not None:
                return inference
    if declared_type is None:
        return FormatInference(TEXT)
    is_date = declared_type == types.DATE
    format = hints.date_format if is_date else hints.timestamp_format
    declared_format = ValueFormat(
        declared_type,
        hints.decimal_separator or ".",
        format=format if declared_type in DATE_TYPES else None,
    )
    return FormatInference(replace(declared_format, declared=True))


def _is_compatible_type(inferred_type: Type, declared_type: Type) -> bool:
    return inferred_type == declared_type or (inferred_type.is_numeric and declared_type.is_numeric)


def _choose_format(
    matches: Sequence[ValueFormat], cells: JsonValues, declared_type: Type | None
) -> FormatInference | None:
    best, *others = matches
    for other in others:
        values = [
            s.parse_cells(cells, Settings()).array.cast(pa.large_string()) for s in (best, other)
        ]
        if not values[0].equals(values[1]):
            return None if declared_type else FormatInference(TEXT, (best, other))
    return FormatInference(
        best if declared_type is None else replace(best, type=declared_type, declared=True)
    )


def _generate_candidates(
    first_value: str, sample: Array, hints: FormatHints
) -> Iterator[list[ValueFormat]]:
    """Yield groups of formats, narrowest first. Several matches in one group may be ambiguous."""
    if hints.date_format:
        yield [ValueFormat(types.DATE, format=hints.date_format)]
    if hints.timestamp_format:
        data_type = (
            types.TIMESTAMPTZ if parsing.has_zone(hints.timestamp_format) else types.TIMESTAMP
        )
        yield [ValueFormat(data_type, format=hints.timestamp_format)]
    if first_value.lower() in ("true", "false"):
        yield [ValueFormat(types.BOOLEAN)]
    if _NUMBER.fullmatch(first_value):
        yield [ValueFormat(types.BIGINT)]
        if (
            first_value.lstrip("-").isdigit()
            and text.get_byte_lengths(sample).max() > MAX_INT64_PRECISION
        ):
            yield [ValueFormat(types.HUGEINT)]
        yield from _generate_number_candidates(sample, hints)
    for data_type in DATE_TYPES if _DATE.match(first_value) else ():
        yield [ValueFormat(data_type, date_order=ISO)]
        yield [ValueFormat(data_type, date_order=order) for order in (DAY_FIRST, MONTH_FIRST)]
    if ":" in first_value[:3]:
        yield [ValueFormat(types.TIME)]


def _generate_number_candidates(sample: Array, hints: FormatHints) -> Iterator[list[ValueFormat]]:
    decimal_separator = hints.decimal_separator or (
        "," if hints.thousands_separator == "." else "."
    )
    other_separator = "." if decimal_separator == "," else ","
    grouped = ValueFormat(
        types.DOUBLE,
        decimal_separator,
        other_separator if hints.thousands_separator is None else hints.thousands_separator,
    )
    if hints.decimal_separator or hints.thousands_separator is not None:
        yield [ValueFormat(types.DOUBLE, decimal_separator)]
        yield [replace(grouped, type=types.BIGINT)]
        yield [grouped]
    else:
        yield [ValueFormat(types.DOUBLE)]
        # In 1,234 the comma may be a decimal or a thousands separator.
        yield [ValueFormat(types.DOUBLE, ","), replace(grouped, type=types.BIGINT)]
        yield [grouped, ValueFormat(types.DOUBLE, ",", ".")]
    for space in " \u00a0\u202f'" if hints.thousands_separator is None else "":
        separators = [
            separator
            for separator in hints.decimal_separator or ".,"
            if _contains_substring(sample, separator)
        ]
        if separators or space != " ":  # Identifiers such as 123 456 contain ASCII spaces.
            yield [ValueFormat(types.BIGINT, thousands_separator=space)]
            yield [ValueFormat(types.DOUBLE, separator, space) for separator in separators]
    separator_offsets = arrays.get_values(pc.find_substring(sample, decimal_separator))
    scale = int(
        (text.get_byte_lengths(sample) - separator_offsets - 1)[separator_offsets >= 0].max(
            initial=0
        )
    )
    if 0 < scale < MAX_PRECISION:
        yield [ValueFormat(types.make_decimal_type(MAX_PRECISION, scale), decimal_separator)]


def _contains_substring(sample: Array, substring: str) -> bool:
    return bool(arrays.get_true_mask(pc.match_substring(sample, substring)).any())


def _to_parse_result(values: Numbers, data_type: Type, parse_status: Bytes) -> ParseResult:
    valid = parse_status < BLANK
    array = arrays.from_values(values, get_storage_type(data_type), None if valid.all() else valid)
    return ParseResult(array, parse_status == INVALID)


def _parse_integers(cells: JsonValues) -> ParseResult:
    values, parse_status = (
        np.empty(len(cells.starts), np.int64),
        np.empty(len(cells.starts), np.uint8),
    )
    kernels.read_integers(*cells, values, parse_status)
    return _to_parse_result(values, types.BIGINT, parse_status)


def _parse_doubles(cells: JsonValues, decimal_separator: str) -> ParseResult:
    row_count = len(cells.starts)
    values, parse_status = np.empty(row_count), np.empty(row_count, np.uint8)
    significands, powers = np.empty(row_count, np.uint64), np.empty(row_count, np.int64)
    kernels.read_doubles(*cells, ord(decimal_separator), values, parse_status, significands, powers)
    if parse_status.max(initial=0) < NEEDS_SLOW_PATH:
        return _to_parse_result(values, types.DOUBLE, parse_status)
    if len(indices := np.flatnonzero(parse_status == NEEDS_SLOW_PATH)):
        strings = _normalize_float_text(cells.take(indices).to_raw_text(), decimal_separator)
        values[indices] = arrays.get_values(strings.cast(pa.float64()))
        is_lossless = _check_round_trip(
            values[indices], significands[indices], powers[indices], strings
        )
        parse_status[indices[~is_lossless]] = INVALID
    if len(
        indices := np.flatnonzero((parse_status == INVALID) & (cells.stops - cells.starts < 16))
    ):
        indices = indices[
            arrays.get_true_mask(
                pc.match_substring_regex(cells.take(indices).to_raw_text(), _NOT_FINITE)
            )
        ]
        values[indices] = arrays.get_values(
            _normalize_float_text(cells.take(indices).to_raw_text(), decimal_separator).cast(
                pa.float64()
            )
        )
        parse_status[indices] = kernels.PARSED
    return _to_parse_result(values, types.DOUBLE, parse_status)


def _normalize_float_text(strings: Array, decimal_separator: str) -> Array:
    strings = pc.ascii_trim(strings, " +")
    return (
        strings
        if decimal_separator == "."
        else pc.replace_substring(strings, decimal_separator, ".")
    )


def _check_round_trip(values: Floats, significands: Words, powers: Ints, strings: Array) -> Mask:
    """Return whether each of `values`, printed with as many digits as its string, equals it."""
    digits = significands.astype(np.longdouble)
    with np.errstate(all="ignore"):
        min_power = powers.min()
        scales = np.longdouble(10) ** -np.arange(min_power, min(powers.max(), min_power + 2000) + 1)
        error = np.abs(np.abs(values) * scales.take(powers - min_power, mode="clip") - digits)
    is_lossless: Mask = (error <= 0.5 + digits * 2.0**-62 * (powers < 0)) & (significands > 0)
    for row in np.flatnonzero(~is_lossless):
        exact, value = Decimal(strings[row].as_py()), float(values[row])
        decimal_places = len(exact.as_tuple().digits) - 1
        is_lossless[row] = exact in (Decimal(repr(value)), Decimal(f"{value:.{decimal_places}e}"))
    return is_lossless


def _parse_datetimes(
    cells: JsonValues, value_format: ValueFormat, settings: Settings
) -> ParseResult:
    data_type = value_format.type
    values, parse_status = (
        np.empty(len(cells.starts), np.int64),
        np.empty(len(cells.starts), np.uint8),
    )
    kernels.read_timestamps(
        *cells, value_format.date_order, _get_month_starts(), values, parse_status
    )
    parse_status[(parse_status > _MAX_PARSE_STATUS[data_type.name]) & (parse_status < BLANK)] = (
        INVALID
    )
    if data_type == types.TIMESTAMPTZ and (is_local := parse_status < kernels.WITH_OFFSET).any():
        local_times = arrays.from_values(values[is_local], get_storage_type(types.TIMESTAMP))
        values[is_local] = arrays.get_values(
            cast_array(local_times, types.TIMESTAMP, data_type, settings)
        )
    return _to_parse_result(
        (values // DAY).astype(np.int32) if data_type == types.DATE else values,
        data_type,
        parse_status,
    )


@cache
def _get_month_starts() -> Ints:
    return get_month_starts(np.arange(10_000 * 12 + 1))
