"""Regular expressions, matched by the RE2 inside Arrow, with the operations that Arrow lacks."""

import itertools
import re
from collections.abc import Collection, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrql.common.errors import Error
from mrql.planner.types import VARCHAR
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.lists import Lists
from mrql.runtime.columnar.literals import to_array
from mrql.runtime.kernels.array_types import Ints, Mask
from mrql.runtime.strings import text

_QUOTED = re.compile(r"\\Q(.*?)(?:\\E|\Z)|\\.", re.DOTALL)
_SYNTAX = re.compile(
    r"\\. | \[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*\] | (?P<opens>\((?:\?P?<\w+>|(?!\?)))",
    re.DOTALL | re.VERBOSE,
)
_SENTINEL = b"\xff"  # Never occurs in valid UTF-8.
# The adjacent characters that an empty match can distinguish: none, word, newline and other.
_CONTEXT_SAMPLES = ("", "a", "\n", " ")
_CONTEXT_BY_BYTE = np.array(
    [2 if b == 10 else 1 if re.match(rb"\w", bytes([b])) else 3 for b in range(256)]
)


class MatchSpans(NamedTuple):
    starts: Ints
    stops: Ints
    matched: Mask


def escape_literal(literal: str) -> str:
    return re.sub(r"[\x00-/:-@\[-^`{-\x7f]", lambda match: f"\\x{ord(match[0]):02x}", literal)


def _expand_quoted(match: re.Match[str]) -> str:
    if match[0] == r"\C":
        raise Error(r"a regular expression cannot use \C, which can split multibyte characters")
    return match[0] if match[1] is None else escape_literal(match[1])


@lru_cache(maxsize=256)
def compile_regex(pattern: str, options: str = "") -> Regex:
    """Compile `pattern`. `options` holds DuckDB's flags; a later flag overrides an earlier one."""
    ignore_case = dot_all = False
    for option in options:
        if option not in "cilmnps \t\n":
            raise Error(f"unknown regular expression option '{option}'")
        ignore_case = option == "i" or (ignore_case and option != "c")
        dot_all = option == "s" or (dot_all and option not in "mnp")
    if "l" in options:
        pattern = escape_literal(pattern)
    try:
        pc.match_substring_regex(to_array([""], VARCHAR), pattern)
    except pa.ArrowInvalid as error:
        raise Error(str(error).replace("Invalid", "invalid", 1)) from None
    pattern = _QUOTED.sub(_expand_quoted, pattern)
    return Regex(f"(?{'i' * ignore_case}{'s' * dot_all}:{pattern})")


class Regex:
    """Positions are byte offsets into `text.get_buffers`. Group 0 is the entire match."""

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        self.group_count = sum(bool(match["opens"]) for match in _SYNTAX.finditer(pattern))

    def _build_capture_pattern(self, groups: Collection[int]) -> str:
        """Capture only `groups`, by name: Arrow requires names, and RE2 is faster with fewer."""
        numbers = itertools.count(1)

        def open_group(number: int) -> str:
            return f"(?P<g{number}>" if number in groups else "(?:"

        body = _SYNTAX.sub(
            lambda m: open_group(next(numbers)) if m["opens"] else m[0], self.pattern
        )
        return f"{open_group(0)}{body})"

    def has_match(self, strings: Array) -> Array:
        return pc.match_substring_regex(strings, self.pattern)

    def is_full_match(self, strings: Array) -> Array:
        return pc.match_substring_regex(strings, f"^{self.pattern}$")

    def find_first(self, strings: Array, groups: Collection[int]) -> dict[int, MatchSpans]:
        """Return the span of each of `groups` in the first match of each row."""
        row_starts = text.get_buffers(strings)[0][:-1]
        matches = pc.extract_regex_span(strings, self._build_capture_pattern(groups))
        spans = {}
        for name, field in zip(matches.type.names, matches.flatten(), strict=True):
            matched = arrays.get_values(pc.is_valid(field))
            start, size = arrays.get_values(field.values).reshape(-1, 2).T * matched
            spans[int(name[1:])] = MatchSpans(
                row_starts + start, row_starts + start + size, matched
            )
        return spans

    def replace_all(self, strings: Array, template: str) -> Array:
        return pc.replace_substring_regex(strings, self.pattern, template)

    def _mark_matches(self, strings: Array, groups: Sequence[int]) -> tuple[Ints, Array, Ints]:
        """Replace each match with its `groups`, delimited by `_SENTINEL`.

        Return the match offsets per row, the rewritten text and the sentinel positions.
        """
        captured_groups = sorted(set(groups) - {0})
        references = [b"\\%d" % (group and captured_groups.index(group) + 1) for group in groups]
        template = _SENTINEL.join([b"", *references, b""])
        marked = pc.replace_substring_regex(
            strings, self._build_capture_pattern(captured_groups), template
        )
        offsets, data = text.get_buffers(marked)
        sentinels = np.flatnonzero(data == _SENTINEL[0])
        width = len(groups) + 1
        return np.searchsorted(sentinels, offsets) // width, marked, sentinels.reshape(-1, width)

    def find_all_spans(self, strings: Array) -> tuple[Ints, Ints, Ints]:
        """Return the row offsets, starts and stops of all matches. `strings` must have no NULL."""
        offsets, _, sentinels = self._mark_matches(strings, [0])
        shift = 2 * np.arange(len(sentinels))
        starts, stops = sentinels[:, 0] - shift, sentinels[:, 1] - shift - 1
        if not self._empty_match_table.any():
            return offsets, starts, stops
        repeats = 1 + self._is_followed_by_empty_match(strings, offsets, starts, stops)
        first_indices = arrays.to_offsets(repeats)
        stops = np.repeat(stops, repeats)
        all_starts = stops.copy()
        all_starts[first_indices[:-1]] = starts
        return first_indices[offsets], all_starts, stops

    def extract_all(self, strings: Array, groups: Sequence[int]) -> list[Lists]:
        """For each of `groups`, list its text in every match; NULL where it did not participate."""
        strings, valid = text.fill_nulls(strings), arrays.get_validity(strings)
        offsets, starts, stops = self.find_all_spans(strings)
        matches = Lists(
            offsets, text.extract_spans(text.get_buffers(strings)[1], starts, stops), valid
        )
        if not any(groups):
            return [matches]
        return [
            matches.replace_items(self._extract_group(strings, matches, group)) for group in groups
        ]

    def _extract_group(self, strings: Array, matches: Lists, group: int) -> Array:
        _, marked, sentinels = self._mark_matches(strings, [group])
        captures = text.extract_spans(
            text.get_buffers(marked)[1], sentinels[:, 0] + 1, sentinels[:, 1]
        )
        if len(captures) < len(matches.items):
            # Non-empty matches correspond in order to rewritten ones; the others capture no text.
            _, _, bounds = self._mark_matches(strings, [0])
            is_nonempty = text.get_byte_lengths(matches.items) > 0
            source_indices = np.zeros(len(is_nonempty), np.int64)
            source_indices[is_nonempty] = np.flatnonzero(bounds[:, 1] - bounds[:, 0] > 1)
            captures = text.fill_nulls(arrays.take(captures, source_indices, is_nonempty))
        is_empty = text.get_byte_lengths(captures) == 0
        if not is_empty.any():
            return captures
        # A rewrite cannot distinguish an unmatched group from an empty one, so match those again.
        spans = Regex(f"^{self.pattern}$").find_first(
            matches.items.filter(arrays.from_values(is_empty)), [0, group]
        )
        present = ~is_empty
        present[is_empty] = spans[group].matched | ~spans[0].matched
        return arrays.from_text_parts(*arrays.get_text_parts(captures), present)

    @cached_property
    def _empty_match_table(self) -> Mask:
        """Whether the pattern matches the empty string between each pair of `_CONTEXT_SAMPLES`."""
        probes = (
            (before + after, f"^{escape_literal(before)}{self.pattern}{escape_literal(after)}$")
            for before, after in itertools.product(_CONTEXT_SAMPLES, repeat=2)
        )
        matched = [pc.match_substring_regex(text.make_scalar(row), p).as_py() for row, p in probes]
        return np.reshape(matched, (len(_CONTEXT_SAMPLES), -1))

    def _is_followed_by_empty_match(
        self, strings: Array, offsets: Ints, starts: Ints, stops: Ints
    ) -> Mask:
        """Flag matches directly followed by an empty match, which RE2 skips but SQL reports."""
        bounds, data = text.get_buffers(strings)
        if not len(data):
            return np.zeros(len(starts), np.bool_)
        at_end = stops == np.repeat(bounds[1:], np.diff(offsets))
        before = _CONTEXT_BY_BYTE[data[stops - 1]]
        after = _CONTEXT_BY_BYTE[data.take(stops, mode="clip")] * ~at_end
        adjoins_next = (np.append(starts[1:], -1) == stops) & ~at_end
        followed: Mask = (stops > starts) & ~adjoins_next & self._empty_match_table[before, after]
        return followed
