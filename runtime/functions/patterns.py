"""Text search: substrings, LIKE, GLOB and regular expressions."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from mrql.common.errors import Error
from mrql.planner.expressions import Expr, Literal
from mrql.planner.types import (
    BIGINT,
    BOOLEAN,
    INTEGER,
    VARCHAR,
    Type,
    make_list_type,
    make_struct_type,
)
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.lists import Lists
from mrql.runtime.columnar.literals import Value, is_scalar
from mrql.runtime.expressions.call_context import Invocation
from mrql.runtime.expressions.constants import evaluate_constant_argument
from mrql.runtime.expressions.registry import scalar
from mrql.runtime.kernels import simd_search
from mrql.runtime.kernels import text as kernels
from mrql.runtime.kernels.array_types import Ints, Mask
from mrql.runtime.strings import regex, text

_TWO_STRINGS, _THREE_STRINGS, _STRING_LIST = [VARCHAR] * 2, [VARCHAR] * 3, make_list_type(VARCHAR)
_NO_ESCAPE = -1
_GLOB_TOKEN = re.compile(r"\[(!?+)(\]?+[^\]]*)\]|\\.|.", re.DOTALL)
_NEVER_MATCH = r"[^\x00-\x{10FFFF}]"


def _find_substring(string: Array, needle: Value) -> Ints:
    match_offsets = np.empty(len(string), np.int64)
    simd_search.find_substrings(*text.get_buffers(string), *text.get_buffers(needle), match_offsets)
    return match_offsets


def _match_segments(string: Array, segments: Sequence[bytes]) -> Mask:
    """Whether each row consists of `segments` (two or more) with arbitrary text between them."""
    head, *middle, tail = segments
    matches = np.empty(len(string), np.bool_)
    needles = text.from_bytes([head, *filter(None, middle), tail])
    simd_search.match_like_segments(*text.get_buffers(string), *text.get_buffers(needles), matches)
    return matches


@scalar("contains", _TWO_STRINGS, returns=BOOLEAN, scalar_args=[1])
def contains(call: Invocation, string: Array, needle: Value) -> Array:
    """Whether the text contains `needle`."""
    if is_scalar(needle):
        return call.make_result(_match_segments(string, [b"", needle.as_py().encode(), b""]))
    return call.make_result(_find_substring(string, needle) >= 0)


@scalar("instr strpos position", _TWO_STRINGS, returns=BIGINT, scalar_args=[1])
def instr(call: Invocation, string: Array, needle: Value) -> Array:
    """The position of the first `needle`, or 0."""
    offsets, data = text.get_buffers(string)
    match_offsets = _find_substring(string, needle)
    prefix_lengths = text.count_span_characters(
        data, offsets[:-1], np.maximum(match_offsets, offsets[:-1])
    )
    return call.make_result(prefix_lengths + (match_offsets >= 0))


def _has_affix(call: Invocation, string: Array, affix: Value, at_end: bool) -> Array:
    matches = np.empty(call.length, np.bool_)
    kernels.has_affix(*text.get_buffers(string), *text.get_buffers(affix), at_end, matches)
    return call.make_result(matches)


@scalar("starts_with prefix", _TWO_STRINGS, returns=BOOLEAN, scalar_args=[1])
def starts_with(call: Invocation, string: Array, prefix: Value) -> Array:
    """Whether the text starts with `prefix`."""
    return _has_affix(call, string, prefix, at_end=False)


@scalar("ends_with suffix", _TWO_STRINGS, returns=BOOLEAN, scalar_args=[1])
def ends_with(call: Invocation, string: Array, suffix: Value) -> Array:
    """Whether the text ends with `suffix`."""
    return _has_affix(call, string, suffix, at_end=True)


@scalar("like", _TWO_STRINGS, returns=BOOLEAN, scalar_args=[1])
@scalar(
    "like like_escape",
    _THREE_STRINGS,
    returns=BOOLEAN,
    scalar_args=[1],
    constant_args=[2],
    can_raise=True,
)
def like(call: Invocation, string: Array, pattern: Value, escape: str = "") -> Array:
    """`text LIKE pattern [ESCAPE character]`: `%` is any text, and `_` any one character."""
    if is_scalar(pattern) and not escape:
        pattern_bytes = pattern.as_py().encode()
        if b"%" in pattern_bytes and b"_" not in pattern_bytes:
            return call.make_result(_match_segments(string, pattern_bytes.split(b"%")))
    if len(escape.encode()) > 1:
        raise Error("the ESCAPE of LIKE must be empty or one ASCII character")
    if escape:
        escape_regex = regex.escape_literal(escape)
        has_trailing_escape = regex.compile_regex(
            f"(?:[^{escape_regex}]|{escape_regex}.)*{escape_regex}", "s"
        ).is_full_match(pattern)
        if pc.any(has_trailing_escape).as_py():
            raise Error("a LIKE pattern must not end with its escape character")
    matches = np.empty(call.length, np.bool_)
    escape_byte = ord(escape) if escape else _NO_ESCAPE
    simd_search.match_like(
        *text.get_buffers(string), *text.get_buffers(pattern), escape_byte, matches
    )
    return call.make_result(matches)


@scalar("ilike", _TWO_STRINGS, returns=BOOLEAN, scalar_args=[1])
@scalar(
    "ilike ilike_escape",
    _THREE_STRINGS,
    returns=BOOLEAN,
    scalar_args=[1],
    constant_args=[2],
    can_raise=True,
)
def ilike(call: Invocation, string: Array, pattern: Value, escape: str = "") -> Array:
    """`text ILIKE pattern`: case-insensitive LIKE."""
    return like(call, text.to_lowercase(string), text.to_lowercase(pattern), escape)


def _translate_glob_token(token: re.Match[str]) -> str:
    if token[2] is None:
        special = {"*": ".*", "?": ".", "[": _NEVER_MATCH, "\\": _NEVER_MATCH}
        return special.get(token[0]) or regex.escape_literal(token[0][-1])
    ranges = [(low, high or low) for low, high in re.findall(r"(?s)\\?(.)(?:-\\?(.))?", token[2])]
    members = "".join(
        f"{regex.escape_literal(a)}-{regex.escape_literal(b)}" for a, b in ranges if a <= b
    )
    if not members:
        return "." if token[1] else _NEVER_MATCH
    return f"[{'^' if token[1] else ''}{members}]"


@scalar("glob", _TWO_STRINGS, returns=BOOLEAN, constant_args=[1])
def glob(call: Invocation, string: Array, pattern: str) -> Array:
    """`text GLOB pattern`: `*` is any text, `?` any character, `[a-z]` one of a set."""
    return regex.compile_regex(_GLOB_TOKEN.sub(_translate_glob_token, pattern), "s").is_full_match(
        string
    )


def _has_non_literal_pattern(arguments: tuple[Expr, ...]) -> bool:
    """Whether the pattern or its options can vary by row, so that only some rows might raise."""
    return not all(isinstance(argument, Literal) for argument in arguments[1:])


@scalar(
    "regexp_matches",
    _TWO_STRINGS,
    _THREE_STRINGS,
    returns=BOOLEAN,
    constant_args=[1, 2],
    can_raise=_has_non_literal_pattern,
)
def regexp_matches(call: Invocation, string: Array, pattern: str, options: str = "") -> Array:
    """Whether any part matches. Options: `i` ignore case, `s` dot matches newline, `l` literal."""
    if not options and re.fullmatch(r"[\w ]*", pattern):
        return contains(call, string, text.make_scalar(pattern))
    return regex.compile_regex(pattern, options).has_match(string)


@scalar(
    "regexp_full_match",
    _TWO_STRINGS,
    _THREE_STRINGS,
    returns=BOOLEAN,
    constant_args=[1, 2],
    can_raise=_has_non_literal_pattern,
)
def regexp_full_match(call: Invocation, string: Array, pattern: str, options: str = "") -> Array:
    """Whether all of the text matches; also `text SIMILAR TO pattern`."""
    return regex.compile_regex(pattern, options).is_full_match(string)


@scalar(
    "regexp_extract",
    _TWO_STRINGS,
    _THREE_STRINGS,
    [*_TWO_STRINGS, INTEGER],
    [*_TWO_STRINGS, INTEGER, VARCHAR],
    returns=VARCHAR,
    constant_args=[1, 2, 3],
    can_raise=_has_non_literal_pattern,
)
def regexp_extract(
    call: Invocation, string: Array, pattern: str, group: int | str = 0, options: str = ""
) -> Array:
    """The first match, or that group of it; if none, empty, or the text with the option `k`."""
    if isinstance(group, str):
        return regexp_extract(call, string, pattern, 0, group)
    if not 0 <= group <= 9:
        raise Error("the group of regexp_extract must be between 0 and 9")
    compiled = regex.compile_regex(pattern, options.replace("k", ""))
    offsets, data = text.get_buffers(string)
    starts = stops = offsets[:-1]
    if group <= compiled.group_count:
        starts, stops, _ = compiled.find_first(string, [group])[group]
    if "k" in options:
        stops = np.where(arrays.get_true_mask(compiled.has_match(string)), stops, offsets[1:])
    return text.extract_spans(data, starts, stops, call.valid)


def _infer_groups_type(arguments: Sequence[Expr]) -> Type:
    names = evaluate_constant_argument(arguments[2], "the list of names")
    if not names or None in names or len({name.lower() for name in names}) < len(names):
        raise Error("the groups need one or more names, all different and none NULL")
    return make_struct_type((name, VARCHAR) for name in names)


def _get_group_numbers(compiled: regex.Regex, names: Sequence[str]) -> range:
    if compiled.group_count < len(names):
        raise Error(
            f"there are {len(names)} names, but the pattern has {compiled.group_count} groups"
        )
    return range(1, len(names) + 1)


@scalar(
    "regexp_extract",
    [*_TWO_STRINGS, _STRING_LIST],
    [*_TWO_STRINGS, _STRING_LIST, VARCHAR],
    returns=_infer_groups_type,
    constant_args=[1, 2, 3],
    can_raise=_has_non_literal_pattern,
)
def regexp_extract_named(
    call: Invocation, string: Array, pattern: str, names: Sequence[str], options: str = ""
) -> Array:
    """The groups of the first match, as a struct with these field names."""
    compiled, data = regex.compile_regex(pattern, options), text.get_buffers(string)[1]
    spans = compiled.find_first(string, _get_group_numbers(compiled, names))
    fields = [text.extract_spans(data, span.starts, span.stops) for span in spans.values()]
    return arrays.from_fields(fields, names, call.valid)


@scalar(
    "regexp_extract_all",
    _TWO_STRINGS,
    [*_TWO_STRINGS, INTEGER],
    [*_TWO_STRINGS, INTEGER, VARCHAR],
    returns=_STRING_LIST,
    constant_args=[1, 2, 3],
    can_raise=_has_non_literal_pattern,
)
def regexp_extract_all(
    call: Invocation, string: Array, pattern: str, group: int = 0, options: str = ""
) -> Array:
    """Every match, or that group of each."""
    compiled = regex.compile_regex(pattern, options)
    if 0 <= group <= compiled.group_count:
        return compiled.extract_all(string, [group])[0].to_array()
    if group > 0 and arrays.get_true_mask(compiled.has_match(string)).any():
        raise Error(f"the pattern has {compiled.group_count} groups, so there is no group {group}")
    return Lists(np.zeros(call.length + 1, np.int64), string[:0], call.valid).to_array()


@scalar(
    "regexp_extract_all",
    [*_TWO_STRINGS, _STRING_LIST],
    [*_TWO_STRINGS, _STRING_LIST, VARCHAR],
    returns=lambda arguments: make_list_type(_infer_groups_type(arguments)),
    constant_args=[1, 2, 3],
    can_raise=_has_non_literal_pattern,
)
def regexp_extract_all_named(
    call: Invocation, string: Array, pattern: str, names: Sequence[str], options: str = ""
) -> Array:
    """The groups of every match, as structs with these field names."""
    compiled = regex.compile_regex(pattern, options)
    groups = compiled.extract_all(string, _get_group_numbers(compiled, names))
    return (
        groups[0]
        .replace_items(arrays.from_fields([group.items for group in groups], names))
        .to_array()
    )


def _parse_replacement(replacement: str, compiled: regex.Regex) -> list[str | int]:
    """Parse `replacement` into literal strings and group numbers."""
    segments: list[str | int] = []
    for literal, escaped in re.findall(r"(?s)([^\\]+)|\\(.?)", replacement):
        if literal or escaped == "\\":
            segments.append(literal or escaped)
        elif escaped.isascii() and escaped.isdigit() and int(escaped) <= compiled.group_count:
            segments.append(int(escaped))
        else:
            raise Error(f"\\{escaped} in the replacement is not a group of the pattern")
    return segments


@scalar(
    "regexp_replace",
    _THREE_STRINGS,
    [VARCHAR] * 4,
    returns=VARCHAR,
    constant_args=[1, 2, 3],
    can_raise=_has_non_literal_pattern,
)
def regexp_replace(
    call: Invocation, string: Array, pattern: str, replacement: str, options: str = ""
) -> Array:
    r"""The text with its first match replaced, or all with the option `g`. `\1` is a group."""
    compiled = regex.compile_regex(pattern, options.replace("g", ""))
    template = _parse_replacement(replacement, compiled)
    if "g" in options:
        return compiled.replace_all(string, replacement)
    # Arrow's single replacement drops the context of the match, on which \b and ^ depend.
    offsets, data = text.get_buffers(string)
    spans = compiled.find_first(
        string, {0, *(segment for segment in template if isinstance(segment, int))}
    )
    groups = {
        number: text.extract_spans(data, *spans[number][:2])
        for number in spans
        if number in template
    }
    starts, stops, has_match = spans[0]
    substituted = [groups[segment] if isinstance(segment, int) else segment for segment in template]
    affixes = (
        text.extract_spans(data, offsets[:-1], starts, has_match),
        text.extract_spans(data, stops, offsets[1:], has_match),
    )
    return pc.coalesce(text.concatenate_rows([affixes[0], *substituted, affixes[1]]), string)


@scalar(
    "string_split_regex str_split_regex regexp_split_to_array",
    _TWO_STRINGS,
    _THREE_STRINGS,
    returns=_STRING_LIST,
    constant_args=[1, 2],
    strict=False,
    can_raise=_has_non_literal_pattern,
)
def split_regex(call: Invocation, string: Array, pattern: str | None, options: str = "") -> Array:
    """The parts between matches."""
    if options is None:
        raise Error("the options of a regular expression must not be NULL")
    if pattern == "":
        return text.split_strings(string, text.make_scalar("")).to_array()
    string, valid = text.fill_nulls(string), arrays.get_validity(string)
    matches = regex.compile_regex(
        _NEVER_MATCH if pattern is None else pattern, options
    ).find_all_spans(string)
    offsets, data = text.get_buffers(string)
    list_offsets = np.zeros(call.length + 1, np.int64)
    starts, stops = np.zeros((2, call.length + 2 * len(matches[1])), np.int64)
    kernels.split_at_matches(offsets, data, *matches, list_offsets, starts, stops)
    return Lists(
        list_offsets,
        text.extract_spans(data, starts[: list_offsets[-1]], stops[: list_offsets[-1]]),
        valid,
    ).to_array()


@scalar("regexp_escape", [VARCHAR], returns=VARCHAR)
def regexp_escape(call: Invocation, string: Array) -> Array:
    """A pattern that matches exactly this text."""
    escaped = regex.compile_regex(r"[^\w\x00\x80-\x{10FFFF}]").replace_all(string, r"\\\0")
    return pc.replace_substring(escaped, "\0", r"\x00")
