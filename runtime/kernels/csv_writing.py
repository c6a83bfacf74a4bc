"""Join columns of text into CSV rows."""

from mrql.runtime.kernels.array_types import Bytes, Ints, Mask
from mrql.runtime.kernels.jit import kernel
from mrql.runtime.kernels.primitives import are_bytes_equal, copy_bytes, to_index

_SPACE, _NEWLINE = b" \n"


@kernel
def join_cells(
    offsets: Ints,
    data: Bytes,
    valid: Mask,
    quote_if_needed: Mask,
    force_quote: Mask,
    is_special: Mask,
    delimiter: Bytes,
    null_text: Bytes,
    quote: int,
    escape: int,
    out: Bytes,
) -> int:
    """Write rows from cells in column-major order, and return the size of the output.

    Cells of `force_quote` columns are always quoted. Those of `quote_if_needed` columns are quoted
    if they contain an `is_special` byte, start or end with a space, or would be read as NULL.
    """
    row_count = len(valid) // len(quote_if_needed)
    size = 0
    for row in range(row_count):
        for column in range(len(quote_if_needed)):
            cell = to_index(column * row_count + row)
            start = offsets[cell]
            length = offsets[cell + to_index(1)] - start
            quoted = force_quote[column]
            if quote_if_needed[column] and not quoted:
                for position in range(start, start + length):
                    quoted |= is_special[data[to_index(position)]]
                if length and (
                    data[to_index(start)] == _SPACE or data[to_index(start + length - 1)] == _SPACE
                ):
                    quoted = True
                if not length or (
                    length == len(null_text) and are_bytes_equal(data, start, null_text, 0, length)
                ):
                    quoted = True
            if not valid[cell]:
                copy_bytes(null_text, 0, out, size, len(null_text))
                size += len(null_text)
            elif quoted:
                out[to_index(size)] = quote
                size += 1
                for position in range(start, start + length):
                    byte = data[to_index(position)]
                    out[to_index(size)] = escape
                    size += (byte == quote) | (byte == escape)
                    out[to_index(size)] = byte
                    size += 1
                out[to_index(size)] = quote
                size += 1
            else:
                copy_bytes(data, start, out, size, length)
                size += length
            for byte in delimiter:
                out[to_index(size)] = byte
                size += 1
        size += 1 - len(delimiter)
        out[to_index(size - 1)] = _NEWLINE
    return size
