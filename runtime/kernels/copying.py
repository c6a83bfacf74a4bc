"""Kernels that gather values from buffers. `arrays` depends on them, so they do not import it."""

from typing import Any

import numpy as np

from mrql.runtime.kernels.array_types import Bytes, Ints, Mask, Numbers
from mrql.runtime.kernels.jit import intrinsic, kernel
from mrql.runtime.kernels.primitives import prefetch, to_index

PADDING_BYTES = 32  # Allocated after a buffer, so that wide loads and stores may overrun it.
_PREFETCH_DISTANCE = 12


@intrinsic
def copy_16_bytes(typing: Any, source: Any, target: Any) -> Any:
    """Copy sixteen bytes between two addresses."""
    from llvmlite import ir
    from numba import types

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = ir.VectorType(ir.IntType(8), 16).as_pointer()
        source_pointer, target_pointer = (
            builder.inttoptr(address, pointer) for address in arguments
        )
        builder.store(builder.load(source_pointer, align=1), target_pointer, align=1)

    return types.void(types.int64, types.int64), emit_code


@kernel
def gather(source: Numbers, rows: Numbers, target: Numbers) -> None:
    for i in range(len(rows)):
        target[i] = source[to_index(rows[i])]


@kernel
def gather_bits(bitmap: Bytes, offset: int, rows: Numbers, target: Mask) -> None:
    for i in range(len(rows)):
        bit = offset + rows[i]
        target[i] = bitmap[to_index(bit >> 3)] >> (bit & 7) & 1


@kernel
def find_spans(offsets: Numbers, rows: Numbers, starts: Ints, new_offsets: Ints) -> None:
    """Write the start of each row's span, and its offset once the spans are concatenated."""
    total = new_offsets[0] = 0
    for i in range(len(rows)):
        starts[i] = offsets[to_index(rows[i])]
        total += offsets[to_index(rows[i] + 1)] - starts[i]
        new_offsets[i + 1] = total


@kernel
def copy_short_strings(
    offsets: Ints, data: Bytes, rows: Numbers, ends: Numbers, target: Bytes
) -> None:
    """Concatenate strings of up to 16 bytes in one pass. Both buffers need `PADDING_BYTES`."""
    source_address, target_address = np.int64(data.ctypes.data), np.int64(target.ctypes.data)
    total = ends[0] = 0
    for i in range(len(rows)):
        start = offsets[to_index(rows[i])]
        copy_16_bytes(source_address + start, target_address + total)
        total += offsets[to_index(rows[i] + 1)] - start
        ends[i + 1] = total


@kernel
def copy_spans(data: Bytes, starts: Ints, offsets: Ints, width: int, target: Bytes) -> None:
    """Concatenate spans of `width`-byte items at `offsets`. `target` needs `PADDING_BYTES`."""
    source_address, target_address = np.int64(data.ctypes.data), np.int64(target.ctypes.data)
    for row in range(len(starts)):
        prefetch_position = starts[to_index(min(row + _PREFETCH_DISTANCE, len(starts) - 1))] * width
        prefetch(data, prefetch_position)
        start, position = starts[row] * width, offsets[row] * width
        size = offsets[row + 1] * width - position
        if start + size + PADDING_BYTES > len(data):
            for step in range(size):
                target[to_index(position + step)] = data[to_index(start + step)]
            continue
        copy_16_bytes(source_address + start, target_address + position)
        if size > 16:
            prefetch(data, prefetch_position + size)
            for step in range(16, size, 16):
                copy_16_bytes(source_address + start + step, target_address + position + step)
