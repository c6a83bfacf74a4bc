"""Casts of numbers and booleans to and from text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrql.planner import types
from mrql.planner.types import Type
from mrql.runtime.columnar import arrays, checked_arithmetic, literals
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.checked_arithmetic import CheckedResult
from mrql.runtime.columnar.physical_types import TEXT, get_storage_type
from mrql.runtime.kernels import float_text, number_text
from mrql.runtime.strings import templates
from mrql.runtime.strings.templates import NumberField

_DIGITS = r"\d+(_\d+)*"
_FLOAT = (
    rf"(?i)^[+-]?(({_DIGITS}(\.({_DIGITS})?)?|\.{_DIGITS})(e[+-]?{_DIGITS})?|inf|infinity|nan)$"
)
_BOOLEAN_WORDS = ("false", "true", "f", "t", "no", "yes", "n", "y", "0", "1")


def parse_numbers(text: Array, target: Type) -> Array:
    if target == types.BOOLEAN:
        words = literals.to_array(_BOOLEAN_WORDS, types.VARCHAR)
        word_indices = pc.index_in(pc.ascii_lower(text), value_set=words)
        return arrays.from_values(
            arrays.get_values(word_indices) & 1 == 1, valid=arrays.get_validity(word_indices)
        )
    return _parse_floats(text, target) if target.is_float else _parse_exact(text, target)


def _parse_floats(text: Array, target: Type) -> Array:
    try:
        return text.cast(get_storage_type(target))
    except pa.ArrowInvalid:
        text = pc.ascii_trim_whitespace(text)
        is_valid = arrays.get_true_mask(pc.match_substring_regex(text, _FLOAT))
        numbers = arrays.from_text_parts(*arrays.get_text_parts(text), is_valid)
        return pc.replace_substring(numbers, "_", "").cast(get_storage_type(target))


def _parse_exact(text: Array, target: Type) -> Array:
    valid = arrays.get_validity(text)
    fast_values, needs_slow_path = np.empty(len(text), np.int64), np.empty(len(text), bool)
    number_text.parse_simple_decimals(
        *arrays.get_text_parts(text), target.scale, fast_values, needs_slow_path
    )
    data, failed = checked_arithmetic.rescale(fast_values, 0, target)
    slow_rows = np.flatnonzero(needs_slow_path if valid is None else needs_slow_path & valid)
    if len(slow_rows):
        words, malformed = np.empty((len(slow_rows), 2), np.int64), np.empty(len(slow_rows), bool)
        parts = arrays.get_text_parts(arrays.take(text, slow_rows))
        number_text.parse_decimals(*parts, target.scale, target.is_integer, words, malformed)
        data[slow_rows], overflowed = checked_arithmetic.rescale(words, 0, target)
        failed[slow_rows] = malformed | overflowed
    return CheckedResult(data, failed).to_array(target, valid)


def format_numbers(array: Array, source: Type) -> Array:
    if source.is_float:
        return _format_floats(array)
    if not source.scale:
        return array.cast(TEXT)
    return (_format_wide_decimals if checked_arithmetic.is_wide(source) else _format_decimals)(
        array, source
    )


def _format_floats(array: Array) -> Array:
    data = arrays.get_values(array)
    float_info, words = np.finfo(data.dtype), data.view(f"i{data.itemsize}")
    ends, digits = np.zeros(len(array) + 1, np.int64), np.empty(float_text.MAX_TEXT_BYTES, np.uint8)
    out = np.empty(len(array) * float_text.MAX_TEXT_BYTES, np.uint8)
    float_text.format_floats(
        words, int(float_info.nmant), int(float_info.maxexp) - 1, digits, ends, out
    )
    return arrays.from_text_parts(ends, out[: ends[-1]], arrays.get_validity(array))


def _format_decimals(array: Array, data_type: Type) -> Array:
    data = arrays.get_values(array)
    magnitude = np.abs(data)
    integer_part = magnitude // 10**data_type.scale
    segments: list[templates.Segment] = [templates.emit_if(data < 0, "-")]
    if data_type.precision > data_type.scale:
        segments.append(NumberField(integer_part))
    segments += [".", NumberField(magnitude - integer_part * 10**data_type.scale, data_type.scale)]
    return templates.render_template(segments, len(array), arrays.get_validity(array))


def _format_wide_decimals(array: Array, data_type: Type) -> Array:
    data, valid = arrays.get_values(array), arrays.get_validity(array)
    magnitude = checked_arithmetic.compute_abs(data, types.HUGEINT).to_array(types.HUGEINT, valid)
    digits = pc.ascii_lpad(magnitude.cast(TEXT), min(data_type.scale + 1, data_type.precision), "0")
    unsigned = pc.binary_replace_slice(digits, -data_type.scale, -data_type.scale, ".")
    negative = arrays.from_values(checked_arithmetic.is_negative(data))
    return pc.if_else(negative, pc.binary_replace_slice(unsigned, 0, 0, "-"), unsigned)
