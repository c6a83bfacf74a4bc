r"""BLOB casts to and from text. Backslashes, quotes and unprintable bytes are escaped as \xAB."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrql.planner import types
from mrql.runtime.columnar import arrays, literals
from mrql.runtime.columnar.arrays import Array

_BYTE_STRINGS = [
    chr(byte) if 32 <= byte < 127 and chr(byte) not in "\\'\"" else f"\\x{byte:02X}"
    for byte in range(256)
]
_BLOB_PATTERN = r"^([\x00-\x5B\x5D-\x7F]|\\x[0-9a-fA-F]{2})*$"


def format_blobs(blobs: Array) -> Array:
    offsets, data = arrays.get_text_parts(blobs)
    byte_strings = literals.to_array(_BYTE_STRINGS, types.VARCHAR)
    escaped = arrays.take(byte_strings, data[offsets[0] : offsets[-1]].astype(np.int64))
    ends, text = arrays.get_text_parts(escaped)
    return arrays.from_text_parts(ends[offsets - offsets[0]], text, arrays.get_validity(blobs))


def parse_blobs(text: Array) -> Array:
    valid = arrays.get_true_mask(pc.match_substring_regex(text, _BLOB_PATTERN))
    offsets, data = arrays.get_text_parts(arrays.take(text, np.arange(len(text)), valid))
    data = data[: offsets[-1]].copy()
    escapes = np.flatnonzero(data == ord("\\"))
    high, low = (
        (digit & 15) + 9 * (digit >> 6) for digit in (data[escapes + 2], data[escapes + 3])
    )
    data[escapes] = high << 4 | low
    unescaped = np.delete(data, (escapes[:, None] + np.arange(1, 4)).ravel())
    ends = offsets - 3 * np.searchsorted(escapes, offsets)
    return arrays.from_text_parts(ends, unescaped, valid, pa.large_binary())
