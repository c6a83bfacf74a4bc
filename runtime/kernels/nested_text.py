"""Split the text of a list, struct or map into its items."""

from mrql.runtime.kernels.array_types import Bytes, Ints, Mask
from mrql.runtime.kernels.jit import inline, kernel
from mrql.runtime.kernels.scanners import is_whitespace

_COMMA, _BACKSLASH, _QUOTE, _DOUBLE_QUOTE = b",\\'\""
_OPEN_LIST, _CLOSE_LIST, _OPEN_STRUCT, _CLOSE_STRUCT, _OPEN_ROW, _CLOSE_ROW = b"[]{}()"


@inline
def _read_item(
    data: Bytes, position: int, stop: int, separator: int, out: Bytes, size: int
) -> tuple[int, int, bool, bool]:
    """Copy the item before `separator` to `out`, without surrounding spaces and quotes.

    Returns the new `position` and `size`, whether it was quoted, and whether it was well formed.
    """
    while position < stop and is_whitespace(data[position]):
        position += 1
    depth, quote, quoted, trimmed_size = 0, 0, False, size
    while position < stop and (quote or depth or data[position] != separator):
        byte = data[position]
        position += 1
        is_quote = (byte == _QUOTE) | (byte == _DOUBLE_QUOTE)
        next_byte = data[position] if position < stop else 0
        before_quote = (next_byte == _QUOTE) | (next_byte == _DOUBLE_QUOTE)
        if byte == _BACKSLASH and position < stop and (quote or before_quote):
            out[size] = byte
            size, byte, position = size + (depth > 0), next_byte, position + 1
        elif byte == quote != 0 or (is_quote and not quote):
            quote = 0 if quote else byte
            if not depth:
                quoted, trimmed_size = True, size
                continue
        elif not quote:
            depth += (byte == _OPEN_LIST) | (byte == _OPEN_STRUCT) | (byte == _OPEN_ROW)
            depth -= depth > 0 and (byte == _CLOSE_LIST) | (byte == _CLOSE_STRUCT) | (
                byte == _CLOSE_ROW
            )
        out[size] = byte
        size += 1
        if quote or not is_whitespace(byte):
            trimmed_size = size
    return position, trimmed_size, quoted, not (quote or depth)


@kernel
def split_items(
    offsets: Ints,
    data: Bytes,
    delimiters: Bytes,
    counts: Ints,
    is_valid: Mask,
    ends: Ints,
    quoted: Mask,
    out: Bytes,
) -> None:
    """`delimiters` are the two brackets, then the key separator, or a comma if keys are absent."""
    item_count = 0
    for row in range(len(counts)):
        start, stop, first = offsets[row], offsets[row + 1], item_count
        is_valid[row] &= (
            stop - start > 1 and data[start] == delimiters[0] and data[stop - 1] == delimiters[1]
        )
        position, stop = start + 1, stop - 1
        while position < stop and is_whitespace(data[position]):
            position += 1
        has_more = position < stop
        while is_valid[row] and has_more:
            separator = _COMMA if (item_count - first) % 2 else delimiters[2]
            position, size, quoted[item_count], is_valid[row] = _read_item(
                data, position, stop, separator, out, ends[item_count]
            )
            item_count += 1
            ends[item_count] = size
            has_more, position = position < stop, position + 1
        is_valid[row] &= delimiters[2] == _COMMA or (item_count - first) % 2 == 0
        item_count = item_count if is_valid[row] else first
        counts[row] = item_count - first
