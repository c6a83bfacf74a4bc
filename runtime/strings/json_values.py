"""Columns of JSON values, represented as byte spans of the source text instead of as objects."""

import itertools
from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.columnar.lists import Lists, zero_nulls
from mrql.runtime.columnar.physical_types import TEXT
from mrql.runtime.kernels import json as kernels
from mrql.runtime.kernels.array_types import Bytes, Ints, Mask
from mrql.runtime.strings import text

_UNMATCHABLE_KEY = b"\xff"  # Invalid UTF-8, so it equals no key.
_MAX_ESCAPE_BYTES = 6


def is_well_formed(documents: Array) -> Mask:
    offsets, data = text.get_buffers(documents)
    is_valid = np.empty(len(documents), np.bool_)
    stack = np.empty(np.diff(offsets).max(initial=0) + 1, np.uint8)
    kernels.validate_values(offsets, data, stack, is_valid)
    return is_valid


def quote_strings(strings: Array) -> Array:
    """Encode each string as a JSON string literal."""
    offsets, data = text.get_buffers(strings)
    control_count = np.count_nonzero(data < ord(" "))
    output = np.empty(2 * (len(data) + len(strings)) + _MAX_ESCAPE_BYTES * control_count, np.uint8)
    ends = np.zeros(len(offsets), np.int64)
    kernels.quote_strings(offsets, data, ends, output)
    return arrays.from_text_parts(ends, output[: ends[-1]], arrays.get_validity(strings))


def unescape_strings(data: Bytes, starts: Ints, stops: Ints, valid: Mask | None = None) -> Array:
    """Decode JSON string literals. The spans `starts` to `stops` exclude the quotes."""
    starts, stops = zero_nulls(starts, valid), zero_nulls(np.maximum(starts, stops), valid)
    offsets, output = (
        np.zeros(len(starts) + 1, np.int64),
        np.empty((stops - starts).sum(), np.uint8),
    )
    kernels.unescape_strings(data, starts, stops, offsets, output)
    return arrays.from_text_parts(offsets, output, valid)


def format_doubles(doubles: Array) -> Array:
    """Format with the fewest digits: with a decimal point in [1e-6, 1e21), else an exponent."""
    magnitudes = zero_nulls(np.abs(arrays.get_values(doubles)), arrays.get_validity(doubles))

    def format_positional(numbers: Array) -> Array:
        digits = map(format, map(Decimal, numbers.to_pylist()), itertools.repeat("f"))
        return text.from_bytes(map(str.encode, digits))

    formatted = text.transform_where(
        (magnitudes >= 1e10) & (magnitudes < 1e21), doubles.cast(TEXT), format_positional
    )
    formatted = text.transform_where(
        (magnitudes == np.floor(magnitudes)) & (magnitudes < 1e21),
        formatted,
        lambda integers: text.concatenate_rows([integers, ".0"]),
    )
    formatted = text.transform_where(
        magnitudes >= 1e21,
        formatted,
        lambda large: _replace_substrings(large, {"+": "", "inf": "Infinity"}),
    )
    return text.transform_where(
        np.isnan(magnitudes),
        formatted,
        lambda nan: _replace_substrings(nan, {"-": "", "nan": "NaN"}),
    )


def _replace_substrings(strings: Array, replacements: dict[str, str]) -> Array:
    for old, new in replacements.items():
        strings = pc.replace_substring(strings, old, new)
    return strings


def _normalize_strings(tokens: Array) -> Array:
    return quote_strings(JsonValues.from_array(tokens).to_strings())


def _normalize_numbers(tokens: Array) -> Array:
    doubles = tokens.cast(pa.float64())
    normalized = pc.if_else(pc.is_finite(doubles), format_doubles(doubles), tokens)
    return pc.if_else(pc.equal(tokens, text.make_scalar("-0")), text.make_scalar("0"), normalized)


class JsonEntries(NamedTuple):
    """The items of arrays and the members of objects. Row i has offsets[i] to offsets[i + 1]."""

    offsets: Ints
    values: JsonValues
    key_spans: JsonValues  # Without their quotes.

    def decode_keys(self) -> Array:
        return unescape_strings(*self.key_spans)


class JsonValues(NamedTuple):
    """Byte spans of `data`. `starts` is -1 for a missing value or SQL NULL."""

    data: Bytes
    starts: Ints
    stops: Ints

    @classmethod
    def from_array(cls, documents: Array) -> JsonValues:
        values = get_untrimmed_spans(documents)
        kernels.trim_whitespace(*values)
        return values

    @property
    def present(self) -> Mask:
        return self.starts >= 0

    def starts_with_any(self, first_bytes: bytes) -> Mask:
        if not len(self.data):
            return np.zeros(len(self.starts), np.bool_)
        table = np.zeros(256, np.bool_)
        table[list(first_bytes)] = True
        return table.take(self.data.take(self.starts)) & self.present

    @property
    def is_null(self) -> Mask:
        """The mask of JSON nulls. The length check excludes `nan`, which also starts with n."""
        has_null_length: Mask = self.stops - self.starts == len("null")
        return (
            has_null_length & self.starts_with_any(b"n")
            if has_null_length.any()
            else has_null_length
        )

    def apply_mask(self, mask: Mask | None) -> JsonValues:
        return self if mask is None else self._replace(starts=np.where(mask, self.starts, -1))

    def mask_nulls(self) -> JsonValues:
        return self.apply_mask(~nulls) if (nulls := self.is_null).any() else self

    def take(self, indices: Ints) -> JsonValues:
        """Return the values at `indices`. Index -1 selects a missing value."""
        return JsonValues(
            self.data, np.append(self.starts, -1)[indices], np.append(self.stops, -1)[indices]
        )

    def get_child(self, name: str | None, index: int | None = None) -> JsonValues:
        """Select object member `name` or array item `index`, counted from the end if negative."""
        if index is not None and index < 0:
            offsets, items, _ = self.apply_mask(self.starts_with_any(b"[")).list_entries()
            indices = offsets[1:] + max(index, -(1 << 62))
            return items.take(np.where(indices >= offsets[:-1], indices, -1))
        key = np.frombuffer(
            bytearray(_UNMATCHABLE_KEY if name is None else name.encode()), np.uint8
        )
        children = JsonValues(self.data, self.starts.copy(), self.stops.copy())
        scratch = np.empty(_MAX_ESCAPE_BYTES * len(key), np.uint8)
        kernels.select_members(
            *children, key, -1 if index is None else min(index, 1 << 62), scratch
        )
        return children

    def _collect_spans(self, kernel: Callable[..., None], width: int) -> tuple[Ints, Ints]:
        offsets = np.zeros(len(self.starts) + 1, np.int64)
        capacity = len(self.starts) + ((self.stops - self.starts) * self.present).sum() // 8
        while True:
            spans = np.empty((width, capacity), np.int64)
            kernel(*self, offsets, spans)
            if (capacity := offsets[-1]) <= spans.shape[1]:
                return offsets, spans[:, :capacity]

    def list_entries(self) -> JsonEntries:
        offsets, (key_starts, key_stops, starts, stops) = self._collect_spans(
            kernels.list_entries, 4
        )
        keys = JsonValues(self.data, key_starts, key_stops)
        return JsonEntries(offsets, JsonValues(self.data, starts, stops), keys)

    def to_raw_text(self) -> Array:
        """Return the source text of each value, unchanged."""
        return text.extract_spans(*self, self.present)

    def to_compact_json(self) -> Array:
        """Serialize the values as compact JSON, with numbers and strings in canonical form."""
        offsets, (starts, stops, flags) = self._collect_spans(kernels.list_runs, 3)
        runs = JsonValues(self.data, starts, stops)
        needs_normalizing, quoted = flags > 0, runs.starts_with_any(b'"')
        segments = text.transform_where(
            needs_normalizing & quoted, runs.to_raw_text(), _normalize_strings
        )
        segments = text.transform_where(needs_normalizing & ~quoted, segments, _normalize_numbers)
        return text.join_lists(Lists(offsets, segments, self.present))

    def parse_doubles(self) -> Array:
        """Parse the numbers that are not integer literals as doubles. Other values become NULL."""
        numbers = self.apply_mask(~self.starts_with_any(b'"[{tf')).mask_nulls().to_raw_text()
        is_double = arrays.get_true_mask(
            pc.invert(pc.ascii_is_decimal(pc.ascii_ltrim(numbers, "-")))
        )
        return arrays.from_text_parts(*arrays.get_text_parts(numbers), is_double).cast(pa.float64())

    def to_strings(self) -> Array:
        """Return strings unescaped, JSON null as NULL, and any other value as compact JSON."""
        quoted = self.starts_with_any(b'"')
        strings = unescape_strings(self.data, self.starts + 1, self.stops - 1, quoted)
        others = self.apply_mask(~quoted).mask_nulls()
        return pc.coalesce(strings, others.to_compact_json()) if others.present.any() else strings


def get_untrimmed_spans(documents: Array) -> JsonValues:
    """Return the span of each document, including leading and trailing whitespace."""
    offsets, data = text.get_buffers(documents)
    return JsonValues(data, offsets[:-1].copy(), offsets[1:].copy()).apply_mask(
        arrays.get_validity(documents)
    )
