"""Find and copy the lines of a block of text."""

import numpy as np

from mrql.runtime.kernels.array_types import Bytes, Ints
from mrql.runtime.kernels.jit import kernel
from mrql.runtime.kernels.primitives import copy_bytes, count_trailing_zeros, to_index
from mrql.runtime.kernels.simd_search import BLOCK, match_block_range

_LF, _CR = b"\n\r"


@kernel
def find_lines(data: Bytes, size: int, starts: Ints) -> int:
    """Count the lines that end before `size`, and write each next line's start, up to capacity."""
    line_count = 0
    for base in range(0, size, BLOCK):
        newlines = match_block_range(data, base, _LF, _LF)
        while newlines:
            position = base + count_trailing_zeros(newlines)
            line_count += position < size
            if position < size and line_count < len(starts):
                starts[to_index(line_count)] = position + 1
            newlines &= newlines - np.uint64(1)
    return line_count


@kernel
def copy_lines(data: Bytes, starts: Ints, offsets: Ints, text: Bytes) -> None:
    """Concatenate the lines in `text`, without their LF or CRLF."""
    size = 0
    offsets[0] = 0
    for line in range(len(starts) - 1):
        start, stop = starts[line], starts[line + 1] - 1
        if stop > start and data[to_index(stop - 1)] == _CR:
            stop -= 1
        copy_bytes(data, start, text, size, stop - start)
        size += stop - start
        offsets[line + 1] = size
