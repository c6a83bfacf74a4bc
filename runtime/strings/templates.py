"""Render text from literals, numbers and per-row choices, for dates, intervals and decimals."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mrql.runtime.columnar import arrays
from mrql.runtime.columnar.arrays import Array
from mrql.runtime.kernels import templates
from mrql.runtime.kernels.array_types import Mask, Numbers
from mrql.runtime.kernels.templates import ABSENT, CHOICE, FRACTION, NUMBER, WORD

_PADDING_BYTES = 8


class NumberField(NamedTuple):
    """A number zero-padded to `width` digits, emitted only in the rows that `mask` selects.

    If `is_fraction`, trailing zeros are removed.
    """

    values: Numbers
    width: int = 1
    is_fraction: bool = False
    mask: Mask | None = None


class ChoiceField(NamedTuple):
    indices: Numbers
    words: Sequence[str]


type Segment = str | NumberField | ChoiceField


def emit_if(condition: Mask, word: str) -> ChoiceField:
    return ChoiceField(condition, ("", word))


def render_template(segments: Iterable[Segment], length: int, valid: Mask | None) -> Array:
    steps, max_row_bytes = [], 0
    words: list[bytes] = []
    fields: list[Numbers] = []
    for segment in segments:
        if isinstance(segment, NumberField):
            opcode = FRACTION if segment.is_fraction else NUMBER
            steps.append((opcode, len(fields), segment.width))
            extremes = (segment.values.min(), segment.values.max())
            max_row_bytes += max(segment.width + 1, *(len(str(value)) for value in extremes))
            mask = segment.mask
            fields.append(
                segment.values if mask is None else np.where(mask, segment.values, ABSENT)
            )
            continue
        is_literal = isinstance(segment, str)
        steps.append((WORD if is_literal else CHOICE, len(fields), len(words)))
        encoded = [
            word.encode() for word in ([segment] if isinstance(segment, str) else segment.words)
        ]
        words += encoded
        max_row_bytes += max(map(len, encoded))
        if not isinstance(segment, str):
            fields.append(segment.indices)
    ends, out = (
        np.zeros(length + 1, np.int64),
        np.empty(length * max_row_bytes + _PADDING_BYTES, np.uint8),
    )
    templates.render_template(
        np.array(steps, np.int64).reshape(-1, 3),
        np.array(fields, np.int64).reshape(-1, length),
        arrays.to_offsets(np.array([len(word) for word in words], np.int64)),
        np.frombuffer(bytearray().join([*words, bytes(_PADDING_BYTES)]), np.uint8),
        ends,
        out,
    )
    return arrays.from_text_parts(ends, out[: ends[-1]], valid)
