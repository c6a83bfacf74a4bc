"""Split a block of JSON into values: newline-delimited, concatenated, or the items of an array."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from mrql.planner.types import VARCHAR
from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.literals import to_array
from mrql.runtime.filesystem.files import File, detect_format
from mrql.runtime.formats.text.blocks import Block
from mrql.runtime.formats.text.decoding import TextDecoder
from mrql.runtime.formats.text.errors import check_row_lengths, check_utf8, make_line_error
from mrql.runtime.formats.text.lines import consume_lines
from mrql.runtime.kernels import json, json_reading
from mrql.runtime.kernels.array_types import Bytes, Ints
from mrql.runtime.strings.json_values import JsonValues

Framing = Literal["newline_delimited", "unstructured", "array"]
_SAMPLE_BYTES = 1 << 16


class Members(NamedTuple):
    """Selected members of each value, valid only where `parse_status` denotes an object."""

    columns: list[JsonValues]
    parse_status: Bytes

    @classmethod
    def from_values(
        cls, values: JsonValues, keys: Sequence[str] = (), key_indices: Sequence[int] = ()
    ) -> Members:
        row_count = len(values.starts)
        slots = np.full(len(keys), -1)
        slots[list(key_indices)] = np.arange(len(key_indices))
        max_length = (values.stops - values.starts).max(initial=0, where=values.present)
        bracket_stack, scratch = np.zeros((2, max_length + json_reading.MAX_DEPTH + 8), np.uint8)
        spans, parse_status = (
            np.full((len(key_indices), 2, row_count), -1),
            np.empty(row_count, np.uint8),
        )
        names = arrays.get_text_parts(to_array(keys, VARCHAR))
        json_reading.scatter_members(
            *values, *names, slots, bracket_stack, scratch, spans, parse_status
        )
        return cls([JsonValues(values.data, *column) for column in spans], parse_status)


def find_framing(file: File, decoder: TextDecoder, trust_extension: bool) -> Framing:
    has_jsonl_extension = detect_format(file.path) == "jsonl"
    if has_jsonl_extension and trust_extension:
        return "newline_delimited"
    first_line, _, rest = (
        decoder.read_prefix(file, _SAMPLE_BYTES).lstrip(b"\xef\xbb\xbf \t\r\n").partition(b"\n")
    )
    is_balanced = first_line.count(b"{") + first_line.count(b"[") == first_line.count(
        b"}"
    ) + first_line.count(b"]")
    if is_balanced and rest.strip():
        return "newline_delimited"
    if first_line.startswith(b"[") and not (
        has_jsonl_extension and file.size > _SAMPLE_BYTES and not rest
    ):
        return "array"
    return "newline_delimited" if has_jsonl_extension else "unstructured"


class Splitter:
    """Splits consecutive blocks of a file, retaining the parser state between them."""

    def __init__(self, decoder: TextDecoder, framing: Framing) -> None:
        self._decoder, self._framing = decoder, framing
        self._initial_state = (
            json_reading.OUTSIDE_ARRAY if framing == "array" else json_reading.TOP_LEVEL
        )
        self._state = self._initial_state

    def split_block(self, block: Block) -> JsonValues:
        """Return the top-level values of `block`, without validating their syntax."""
        if self._framing == "newline_delimited":
            bounds = consume_lines(block, self._decoder)
            values = JsonValues(block.data, bounds[:-1].copy(), bounds[1:].copy())
            json.trim_whitespace(*values)
            return values if values.present.all() else values.take(np.flatnonzero(values.present))
        bounds = self._find_value_bounds(block)
        check_row_lengths(self._decoder, block, bounds[:-1:2], int(bounds[-1]))
        check_utf8(self._decoder, block, block.consumed)
        return JsonValues(block.data, bounds[:-1:2].copy(), bounds[1::2].copy())

    def _find_value_bounds(self, block: Block) -> Ints:
        bounds = np.empty(2 * block.bounds[-1] + 1, np.int64)
        count = 0
        for start, stop in zip(block.bounds[:-1].tolist(), block.bounds[1:].tolist(), strict=True):
            count, block.consumed, self._state = json_reading.find_values(
                block.data, start, stop, self._state, bounds, count
            )
            is_malformed = self._state == json_reading.SYNTAX_ERROR
            if is_malformed or (
                block.is_final and (block.consumed < stop or self._state != self._initial_state)
            ):
                file_range, position = block.locate_position(min(block.consumed, stop - 1))
                cause = "malformed JSON" if is_malformed else "the JSON is truncated"
                raise make_line_error(self._decoder, file_range.file, position, cause)
        return bounds[:count] if count else np.zeros(1, np.int64)
