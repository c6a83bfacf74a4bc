"""String length, slicing, concatenation and transformation."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrql.common.errors import Error
from mrql.planner.coercion import cast
from mrql.planner.expressions import Case, Compare, Expr, Literal
from mrql.planner.types import BIGINT, BLOB, INTEGER, NULL, VARCHAR, make_list_type
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.lists import Lists, zero_nulls
from mrql.runtime.columnar.literals import Value, broadcast, get_numbers, is_scalar
from mrql.runtime.expressions.call_context import Invocation
from mrql.runtime.expressions.registry import ALL_ARGS, macro, make_call, scalar
from mrql.runtime.expressions.signatures import ANY
from mrql.runtime.functions.size_limits import check_result_size
from mrql.runtime.kernels.array_types import Ints
from mrql.runtime.kernels.copying import PADDING_BYTES
from mrql.runtime.strings import regex, text

_MAX_POSITION = 1 << 40
_SPACES = " \xa0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_GRAPHEME_EXTEND = r"\p{M}\x{200C}\x{200D}\x{1F3FB}-\x{1F3FF}\x{E0020}-\x{E007F}\x{1160}-\x{11FF}"
_MIN_EXTEND_LEAD_BYTE = 0xCC  # The UTF-8 lead byte of U+0300.
_REGIONAL_INDICATOR = r"\x{1F1E6}-\x{1F1FF}"
_GRAPHEME = (
    rf"\r\n|\p{{Cc}}|(?:[{_REGIONAL_INDICATOR}]{{2}}|.)(?:\x{{200D}}\p{{So}}|[{_GRAPHEME_EXTEND}])*"
)


@scalar("length len char_length character_length", [VARCHAR], returns=BIGINT)
def length(call: Invocation, string: Array) -> Array:
    """The number of characters."""
    return call.make_result(text.count_characters(string))


@scalar("strlen", [VARCHAR], returns=BIGINT)
@scalar("octet_length", [BLOB], returns=BIGINT)
def strlen(call: Invocation, string: Array) -> Array:
    """The number of bytes."""
    return pc.binary_length(string)


@scalar("bit_length", [VARCHAR], returns=BIGINT)
def bit_length(call: Invocation, string: Array) -> Array:
    """The number of bits."""
    return call.make_result(8 * text.get_byte_lengths(string))


@scalar("lower lcase", [VARCHAR], returns=VARCHAR)
def lower(call: Invocation, string: Array) -> Array:
    """The text in lower case."""
    return text.to_lowercase(string)


@scalar("upper ucase", [VARCHAR], returns=VARCHAR)
def upper(call: Invocation, string: Array) -> Array:
    """The text in upper case."""
    return (
        pc.ascii_upper(string)
        if text.is_ascii(text.get_buffers(string)[1])
        else pc.utf8_upper(string)
    )


@scalar("||", [VARCHAR, VARCHAR], returns=VARCHAR, scalar_args=ALL_ARGS)
@scalar("||", [BLOB, BLOB], returns=BLOB, scalar_args=ALL_ARGS)
def concatenate_strings(call: Invocation, left: Value, right: Value) -> Array:
    """The two values concatenated; NULL if either is NULL."""
    return text.concatenate_rows([left, right])


@scalar("concat", [VARCHAR], rest=VARCHAR, returns=VARCHAR, strict=False, scalar_args=ALL_ARGS)
def concat(call: Invocation, *strings: Value) -> Array:
    """The texts concatenated, skipping NULLs."""
    return text.concatenate_rows([text.fill_nulls(string) for string in strings])


@macro("concat", [ANY], rest=ANY)
def concat_any(*values: Expr) -> Expr:
    """Any values concatenated as text, or lists as one list, skipping NULLs."""
    if any(value.type.name == "LIST" for value in values):
        return make_call("list_concat", *values)
    return make_call("concat", *[cast(value, VARCHAR) for value in values])


@scalar(
    "concat_ws", [VARCHAR, VARCHAR], rest=VARCHAR, returns=VARCHAR, strict=False, scalar_args=[0]
)
def concat_ws(call: Invocation, separator: Value, *strings: Array) -> Array:
    """The texts with a separator between them, skipping NULLs."""
    if call.valid is None:
        return pc.binary_join_element_wise(*strings, separator)
    return text.join_lists(Lists.from_columns(strings).drop_nulls(), separator)


@macro("concat_ws", [VARCHAR, ANY], rest=ANY, returns=VARCHAR)
def concat_any_ws(separator: Expr, *values: Expr) -> Expr:
    """Any values, and the items of any lists, as text with a separator between them."""

    def to_text(value: Expr) -> Expr:
        if value.type.name != "LIST":
            return cast(value, VARCHAR)
        is_empty = Compare("=", make_call("length", value), Literal(0, BIGINT))
        return Case(
            (is_empty, Literal(None, VARCHAR), make_call("array_to_string", value, separator))
        )

    return make_call("concat_ws", separator, *map(to_text, values))


def _clamp_positions(value: Value) -> Ints:
    """Clamp to ±`_MAX_POSITION`, which exceeds any string length and cannot overflow in a sum."""
    return np.clip(get_numbers(value), -_MAX_POSITION, _MAX_POSITION)


@scalar(
    "substring substr",
    [VARCHAR, BIGINT],
    [VARCHAR, BIGINT, BIGINT],
    returns=VARCHAR,
    scalar_args=[1, 2],
)
def substring(call: Invocation, string: Array, start: Value, count: Value = None) -> Array:
    """`count` characters from position `start`, which counts from the end if it is negative."""
    lengths, starts = text.count_characters(string), _clamp_positions(start)
    counts = np.int64(2 * _MAX_POSITION) if count is None else _clamp_positions(count)
    anchors = np.where(starts < 0, lengths + starts, starts - 1)
    first = np.clip(anchors + np.minimum(counts, 0), 0, lengths)
    last = np.minimum(anchors + np.maximum(counts, 0), lengths)
    return text.slice_characters(string, first, last, call.valid)


def _resolve_counts(lengths: Ints, count: Value) -> Ints:
    counts = get_numbers(count)
    return np.clip(np.where(counts < 0, lengths + counts, counts), 0, lengths)


@scalar("left", [VARCHAR, BIGINT], returns=VARCHAR, scalar_args=[1])
def left(call: Invocation, string: Array, count: Value) -> Array:
    """The first `count` characters; if it is negative, all but the last `-count`."""
    counts = _resolve_counts(text.count_characters(string), count)
    return text.slice_characters(string, np.zeros_like(counts), counts, call.valid)


@scalar("right", [VARCHAR, BIGINT], returns=VARCHAR, scalar_args=[1])
def right(call: Invocation, string: Array, count: Value) -> Array:
    """The last `count` characters; if it is negative, all but the first `-count`."""
    lengths = text.count_characters(string)
    return text.slice_characters(
        string, lengths - _resolve_counts(lengths, count), lengths, call.valid
    )


@macro("array_extract list_extract list_element", [VARCHAR, BIGINT], returns=VARCHAR)
def extract_character(string: Expr, position: Expr) -> Expr:
    """`text[position]`: one character."""
    return make_call("substring", string, position, Literal(1, BIGINT))


def get_slice_bounds(lengths: Ints, first: Ints, last: Ints) -> tuple[Ints, Ints]:
    """Convert SQL's inclusive `[first:last]` to 0-based half-open bounds within `lengths`."""
    starts = np.where(first < 0, lengths + first, first - 1)
    stops = np.where(last < 0, lengths + last + 1, last)
    return np.clip(starts, 0, lengths), np.clip(stops, 0, lengths)


@scalar("array_slice list_slice", [VARCHAR, BIGINT, BIGINT], returns=VARCHAR, scalar_args=[1, 2])
def slice_text(call: Invocation, string: Array, first: Value, last: Value) -> Array:
    """`text[first:last]`: the characters at those positions and between."""
    bounds = get_slice_bounds(text.count_characters(string), get_numbers(first), get_numbers(last))
    return text.slice_characters(string, *bounds, call.valid)


@scalar("trim", [VARCHAR], [VARCHAR, VARCHAR], returns=VARCHAR, constant_args=[1])
def trim(call: Invocation, string: Array, characters: str = _SPACES) -> Array:
    """The text without spaces, or any of `characters`, at either end."""
    return text.trim_characters(string, characters)


@scalar("ltrim", [VARCHAR], [VARCHAR, VARCHAR], returns=VARCHAR, constant_args=[1])
def ltrim(call: Invocation, string: Array, characters: str = _SPACES) -> Array:
    """The text without spaces, or any of `characters`, at its start."""
    return text.trim_characters(string, characters, right=False)


@scalar("rtrim", [VARCHAR], [VARCHAR, VARCHAR], returns=VARCHAR, constant_args=[1])
def rtrim(call: Invocation, string: Array, characters: str = _SPACES) -> Array:
    """The text without spaces, or any of `characters`, at its end."""
    return text.trim_characters(string, characters, left=False)


def _compute_padding(
    call: Invocation, string: Array, width: Value, fill_text: Value
) -> list[Array]:
    """Return the padding that extends each row to `width`, and the row truncated to `width`."""
    lengths = text.count_characters(string)
    widths = np.maximum(get_numbers(width), 0).astype(np.int64)
    padding_lengths = zero_nulls(np.maximum(widths - lengths, 0), call.valid)
    check_result_size(call, padding_lengths, 4)
    fill_lengths = text.count_characters(broadcast(fill_text, 1))
    call.raise_if_any(
        (padding_lengths > 0) & (fill_lengths == 0), f"{call.expr.name} cannot pad with empty text"
    )
    zeros = np.zeros_like(lengths)
    if is_scalar(fill_text) and text.is_ascii(fill_bytes := text.get_buffers(fill_text)[1]):
        padding = text.extract_spans(
            np.resize(fill_bytes, padding_lengths.max() + PADDING_BYTES), zeros, padding_lengths
        )
    else:
        repeats = arrays.from_values(-(-padding_lengths // np.maximum(fill_lengths, 1)))
        padding = text.slice_characters(
            pc.binary_repeat(fill_text, repeats), zeros, padding_lengths, call.valid
        )
    if call.valid is not None or (lengths > widths).any():
        string = text.slice_characters(string, zeros, np.minimum(lengths, widths), call.valid)
    return [padding, string]


@scalar("lpad", [VARCHAR, INTEGER, VARCHAR], returns=VARCHAR, scalar_args=[1, 2], can_raise=True)
def lpad(call: Invocation, string: Array, width: Value, fill_text: Value) -> Array:
    """The text at exactly `width` characters, with `fill_text` before it."""
    return text.concatenate_rows(_compute_padding(call, string, width, fill_text))


@scalar("rpad", [VARCHAR, INTEGER, VARCHAR], returns=VARCHAR, scalar_args=[1, 2], can_raise=True)
def rpad(call: Invocation, string: Array, width: Value, fill_text: Value) -> Array:
    """The text at exactly `width` characters, with `fill_text` after it."""
    return text.concatenate_rows(_compute_padding(call, string, width, fill_text)[::-1])


@scalar("repeat", [VARCHAR, BIGINT], returns=VARCHAR, can_raise=True)
@scalar("repeat", [BLOB, BIGINT], returns=BLOB, can_raise=True)
def repeat(call: Invocation, string: Array, count: Array) -> Array:
    """The value repeated `count` times."""
    sizes = text.get_byte_lengths(string)
    counts = zero_nulls(np.maximum(arrays.get_values(count), 0) * (sizes > 0), call.valid)
    check_result_size(call, counts.astype(np.float64) * sizes)
    return pc.binary_repeat(string, arrays.from_values(counts, valid=call.valid))


@scalar("replace", [VARCHAR, VARCHAR, VARCHAR], returns=VARCHAR, scalar_args=[1, 2])
def replace(call: Invocation, string: Array, old: Value, new: Value) -> Array:
    """The text with every `old` changed to `new`."""
    if is_scalar(old) and is_scalar(new):
        return pc.replace_substring(string, old.as_py(), new.as_py()) if old.as_py() else string
    # An empty `old` splits the string into characters, which must be rejoined with "".
    is_old_empty = arrays.from_values(
        text.get_byte_lengths(broadcast(old, call.length)) == 0, valid=call.valid
    )
    return text.join_lists(
        text.split_strings(string, old), pc.if_else(is_old_empty, text.make_scalar(""), new)
    )


@scalar("translate", [VARCHAR, VARCHAR, VARCHAR], returns=VARCHAR, constant_args=[1, 2])
def translate(call: Invocation, string: Array, old: str, new: str) -> Array:
    """The text with each character of `old` changed to that of `new`, or dropped if it has none."""
    offsets, code_points = text.to_code_points(string)
    table = np.arange(max([code_points.max(initial=0), *map(ord, old)]) + 1, dtype=np.int32)
    for index, character in reversed(list(enumerate(old))):
        table[ord(character)] = ord(new[index]) if index < len(new) else -1
    code_points = table.take(code_points)
    if len(new) < len(old):
        offsets, code_points = (
            arrays.to_offsets(code_points >= 0)[offsets],
            code_points[code_points >= 0],
        )
    return text.from_code_points(offsets, code_points, call.valid)


@scalar("overlay", [VARCHAR, VARCHAR, BIGINT], [VARCHAR, VARCHAR, BIGINT, BIGINT], returns=VARCHAR)
def overlay(
    call: Invocation, string: Array, new: Array, start: Array, count: Array = None
) -> Array:
    """The text with `new` in place of `count` characters from position `start`."""
    lengths, counts, first = (
        text.count_characters(string),
        text.count_characters(new),
        _clamp_positions(start) - 1,
    )
    if count is not None:
        counts = np.where(get_numbers(count) < 0, counts, _clamp_positions(count))
    head = text.slice_characters(string, 0 * lengths, np.clip(first, 0, lengths), call.valid)
    tail = text.slice_characters(string, np.clip(first + counts, 0, lengths), lengths, call.valid)
    return text.concatenate_rows([head, new, tail])


@scalar("reverse", [VARCHAR], returns=VARCHAR)
def reverse(call: Invocation, string: Array) -> Array:
    """The text reversed by grapheme, so that combining marks follow their base characters."""
    data = text.get_buffers(string)[1]
    if text.is_ascii(data):
        return pc.ascii_reverse(string)
    if data.max() < _MIN_EXTEND_LEAD_BYTE and ord("\r") not in data:
        return pc.utf8_reverse(string)

    def reverse_graphemes(reversed_text: Array) -> Array:
        [graphemes] = regex.compile_regex(_GRAPHEME, "s").extract_all(
            pc.utf8_reverse(reversed_text), [0]
        )
        return pc.utf8_reverse(
            text.join_lists(graphemes.replace_items(pc.utf8_reverse(graphemes.items)))
        )

    has_clusters = arrays.get_true_mask(
        regex.compile_regex(rf"[{_GRAPHEME_EXTEND}{_REGIONAL_INDICATOR}]|\r\n").has_match(string)
    )
    has_clusters &= text.get_byte_lengths(string) > text.count_characters(string)
    return text.transform_where(has_clusters, pc.utf8_reverse(string), reverse_graphemes)


@scalar("nfc_normalize", [VARCHAR], returns=VARCHAR)
def nfc_normalize(call: Invocation, string: Array) -> Array:
    """The text in Unicode's composed normal form."""
    return pc.utf8_normalize(string, "NFC")


@scalar("strip_accents", [VARCHAR], returns=VARCHAR)
def strip_accents(call: Invocation, string: Array) -> Array:
    """The text without accents."""
    stripped = regex.compile_regex(r"\p{M}").replace_all(pc.utf8_normalize(string, "NFD"), "")
    return pc.utf8_normalize(stripped, "NFC")


def _get_first_code_point(call: Invocation, string: Array, default: int) -> Array:
    non_empty = text.get_byte_lengths(string) > 0
    counts = non_empty.astype(np.int64)
    code_points = np.full(call.length, default, np.int32)
    code_points[non_empty] = text.to_code_points(
        text.slice_characters(string, 0 * counts, counts, None)
    )[1]
    return call.make_result(code_points)


@scalar("unicode ord", [VARCHAR], returns=INTEGER)
def unicode(call: Invocation, string: Array) -> Array:
    """The code point of the first character, or -1."""
    return _get_first_code_point(call, string, -1)


@scalar("ascii", [VARCHAR], returns=INTEGER)
def get_ascii_code(call: Invocation, string: Array) -> Array:
    """The code point of the first character, or 0."""
    return _get_first_code_point(call, string, 0)


@scalar("chr", [INTEGER], returns=VARCHAR, can_raise=True)
def from_code_point(call: Invocation, code_point: Array) -> Array:
    """The character with that code point."""
    code_points = zero_nulls(arrays.get_values(code_point), call.valid)
    invalid = (code_points < 0) | (code_points > 0x10FFFF) | (code_points >> 11 == 0xD800 >> 11)
    call.raise_if_any(invalid, f"{code_points[invalid.argmax()]} is not a Unicode code point")
    return text.from_code_points(np.arange(call.length + 1), code_points, call.valid)


@scalar(
    "string_split str_split string_to_array split",
    [VARCHAR, VARCHAR],
    returns=make_list_type(VARCHAR),
    strict=False,
    scalar_args=[1],
)
def string_split(call: Invocation, string: Array, separator: Value) -> Array:
    """The parts between separators. An empty separator splits the text into characters."""
    if (valid := arrays.get_validity(broadcast(separator, 1))) is not None:
        invalid_utf8 = text.from_bytes([b"\xff"])[0]
        separator = pc.coalesce(broadcast(separator, len(valid)), invalid_utf8)
    return text.split_strings(string, separator).to_array()


@scalar("split_part", [VARCHAR, VARCHAR, BIGINT], returns=VARCHAR, scalar_args=[1, 2])
def split_part(call: Invocation, string: Array, separator: Value, position: Value) -> Array:
    """The part at `position`, which counts from the end if negative; empty if there is none."""
    positions = _clamp_positions(position)
    limit = _MAX_POSITION if positions.min() < 0 else max(int(positions.max()), 1)
    offsets, starts, stops = text.split_spans(string, separator, limit)
    part_indices = np.where(positions < 0, offsets[1:], offsets[:-1] - 1) + positions
    part_indices[(part_indices < offsets[:-1]) | (part_indices >= offsets[1:])] = -1
    starts, stops = np.append(starts, 0)[part_indices], np.append(stops, 0)[part_indices]
    return text.extract_spans(text.get_buffers(string)[1], starts, stops, call.valid)


@scalar("error", [VARCHAR], returns=NULL, can_raise=True, volatile=True)
def error(call: Invocation, message: Array) -> Array:
    """Stop the query with this message."""
    if len(messages := message.drop_null()):
        raise Error(messages[0].as_py())
    return pa.nulls(call.length)
