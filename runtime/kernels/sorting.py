"""Sorting kernels. All are stable."""

import numpy as np

from mrql.runtime.kernels.array_types import Bytes, Ints, Mask, Numbers, Words
from mrql.runtime.kernels.jit import inline, kernel
from mrql.runtime.kernels.primitives import load_prefix, swap_bytes, to_index

_INSERTION_SORT_SIZE = 12


@kernel
def counting_sort(ids: Ints, offsets: Ints, rows: Ints) -> None:
    """`offsets` is zeroed, and two longer than the number of groups; its last item is scratch."""
    for row in range(len(ids)):
        offsets[to_index(ids[row] + 2)] += 1
    for group in range(2, len(offsets)):
        offsets[group] += offsets[group - 1]
    for row in range(len(ids)):
        cursor = to_index(ids[row] + 1)
        rows[to_index(offsets[cursor])] = row
        offsets[cursor] += 1


@kernel
def append_bits(
    packed: Words, component: Numbers, low: int, flip: int, dropped_bits: int, width: int
) -> None:
    """Append `width` bits to each row: `component - low`, without its low `dropped_bits`."""
    mask = (np.uint64(1) << np.uint64(width)) - np.uint64(1)
    for row in range(len(packed)):
        distance = (np.uint64(np.int64(component[row])) - np.uint64(low)) >> np.uint64(dropped_bits)
        packed[row] = (packed[row] << np.uint64(width)) | ((distance ^ np.uint64(flip)) & mask)


@kernel
def append_row_numbers(packed: Words, width: int) -> bool:
    """Append each row's number in `width` bits. Return whether `packed` was already sorted."""
    last, ordered = np.uint64(0), True
    for row in range(len(packed)):
        word = packed[row]
        ordered &= word >= last
        last = word
        packed[row] = (word << np.uint64(width)) | np.uint64(row)
    return ordered


@kernel
def split_row_numbers(packed: Words, width: int, starts: Mask) -> None:
    """Reduce `packed` to row numbers, and mark in `starts` where each run of equal keys starts."""
    mask = (np.uint64(1) << np.uint64(width)) - np.uint64(1)
    last = ~np.uint64(0)
    for i in range(len(packed)):
        key = packed[i] >> np.uint64(width)
        starts[i] = key != last
        last = key
        packed[i] &= mask


@inline
def _load_chunk(offsets: Ints, data: Bytes, row: int, depth: int) -> np.uint64:
    """Return an order-preserving key: 7 bytes from `depth`, then the remaining length, up to 8."""
    start = offsets[to_index(row)] + depth
    remaining = max(offsets[to_index(row + 1)] - start, 0)
    return np.uint64(
        swap_bytes(load_prefix(data, start, min(remaining, 7))) | to_index(min(remaining, 8))
    )


@kernel
def load_leading_chunks(offsets: Ints, data: Bytes, chunks: Ints) -> None:
    """Write each text's first chunk after the common prefix, shifted right to be non-negative."""
    prefix_size = offsets[1] - offsets[0]
    for row in range(1, len(chunks)):
        start = offsets[row]
        prefix_size = min(prefix_size, offsets[row + 1] - start)
        for i in range(prefix_size):
            if data[to_index(start + i)] != data[to_index(offsets[0] + i)]:
                prefix_size = i
                break
        if prefix_size == 0:
            break
    for row in range(len(chunks)):
        chunks[row] = _load_chunk(offsets, data, row, prefix_size) >> np.uint64(1)


@kernel
def _sort_run(keys: Words, rows: Ints, scratch: Words, low: int, high: int) -> None:
    """Merge sort `keys[low:high]` together with `rows`. `scratch` must be twice as long."""
    for block in range(low, high, _INSERTION_SORT_SIZE):
        for i in range(block + 1, min(block + _INSERTION_SORT_SIZE, high)):
            key, row, slot = keys[to_index(i)], rows[to_index(i)], i
            while slot > block and keys[to_index(slot - 1)] > key:
                keys[to_index(slot)], rows[to_index(slot)] = (
                    keys[to_index(slot - 1)],
                    rows[to_index(slot - 1)],
                )
                slot -= 1
            keys[to_index(slot)], rows[to_index(slot)] = key, row
    width = _INSERTION_SORT_SIZE
    while width < high - low:
        for first in range(low, high - width, 2 * width):
            middle, end = first + width, min(first + 2 * width, high)
            if keys[to_index(middle - 1)] <= keys[to_index(middle)]:
                continue
            for i in range(width):
                scratch[to_index(2 * i)] = keys[to_index(first + i)]
                scratch[to_index(2 * i + 1)] = rows[to_index(first + i)]
            left, right, target = 0, middle, first
            while left < width and right < end:
                left_key, right_key = scratch[to_index(2 * left)], keys[to_index(right)]
                left_row, right_row = (
                    np.int64(scratch[to_index(2 * left + 1)]),
                    rows[to_index(right)],
                )
                take_right = right_key < left_key
                keys[to_index(target)] = right_key if take_right else left_key
                rows[to_index(target)] = right_row if take_right else left_row
                right += take_right
                left += 1 - take_right
                target += 1
            for i in range(left, width):
                keys[to_index(target + i - left)] = scratch[to_index(2 * i)]
                rows[to_index(target + i - left)] = scratch[to_index(2 * i + 1)]
        width *= 2


@inline
def _find_run_end(starts: Mask, low: int) -> int:
    high = low + 1
    while high < len(starts) and not starts[to_index(high)]:
        high += 1
    return high


@kernel
def refine_by_numbers(
    component: Ints, flip: int, rows: Ints, starts: Mask, keys: Words, scratch: Words
) -> None:
    """Sort and split each run of tied rows by `component`. `flip` is -1 if descending, else 0."""
    low = 0
    while low < len(rows):
        high = _find_run_end(starts, low)
        if high - low > 1:
            for i in range(low, high):
                keys[i] = np.uint64(component[to_index(rows[i])] ^ flip) ^ np.uint64(1 << 63)
            _sort_run(keys, rows, scratch, low, high)
            for i in range(low + 1, high):
                starts[i] = keys[i] != keys[i - 1]
        low = high


@kernel
def refine_by_text(
    offsets: Ints,
    data: Bytes,
    flip: int,
    rows: Ints,
    starts: Mask,
    keys: Words,
    scratch: Words,
    depths: Ints,
) -> None:
    """Like `refine_by_numbers`, by chunks of text. `depths`, zeroed, has each run's byte offset."""
    low = 0
    while low < len(rows):
        high = _find_run_end(starts, low)
        depth = depths[low]
        if high - low == 1 or depth < 0:
            low = high
            continue
        for i in range(low, high):
            keys[i] = _load_chunk(offsets, data, rows[i], depth) ^ np.uint64(flip)
        _sort_run(keys, rows, scratch, low, high)
        for i in range(low, high):
            if i == low or keys[i] != keys[i - 1]:
                starts[i] = True
                has_more_bytes = (keys[i] ^ np.uint64(flip)) & np.uint64(8)
                depths[i] = depth + 7 if has_more_bytes else -1


@kernel
def measure_escaped(offsets: Ints, data: Bytes, lengths: Ints) -> None:
    for row in range(len(lengths)):
        length = offsets[row + 1] - offsets[row] + 1
        for i in range(offsets[row], offsets[row + 1]):
            length += data[to_index(i)] < 2
        lengths[row] += length


@kernel
def write_escaped(offsets: Ints, data: Bytes, flip: int, cursors: Ints, target: Bytes) -> None:
    """Append each text and a zero. Bytes 0 and 1 are escaped, so the encoding is prefix-free."""
    for row in range(len(cursors)):
        cursor = cursors[row]
        for i in range(offsets[row], offsets[row + 1]):
            byte = np.int64(data[to_index(i)])
            if byte < 2:
                target[to_index(cursor)] = 1 ^ flip
                cursor += 1
                byte += 1
            target[to_index(cursor)] = byte ^ flip
            cursor += 1
        target[to_index(cursor)] = flip
        cursors[row] = cursor + 1


@kernel
def write_big_endian(component: Ints, width: int, flip: int, cursors: Ints, target: Bytes) -> None:
    sign = 1 << (8 * width - 1)
    for row in range(len(cursors)):
        word = component[row] ^ sign ^ flip
        for i in range(width):
            target[to_index(cursors[row] + i)] = word >> (8 * (width - 1 - i))
        cursors[row] += width


@kernel
def count_not_above(
    offsets: Ints, data: Bytes, point_offsets: Ints, point_data: Bytes, points: Words, counts: Ints
) -> None:
    """For each text, count the sorted point texts that are at most it. `points` is scratch."""
    for point in range(len(points)):
        points[point] = _load_chunk(point_offsets, point_data, point, 0)
    for row in range(len(counts)):
        first = _load_chunk(offsets, data, row, 0)
        low, size = 0, len(points)
        while size > 0:
            half = size >> 1
            chunk, point_chunk, depth = first, points[to_index(low + half)], 0
            while chunk == point_chunk and chunk & np.uint64(8):
                depth += 7
                chunk = _load_chunk(offsets, data, row, depth)
                point_chunk = _load_chunk(point_offsets, point_data, low + half, depth)
            low += (size - half) * (point_chunk <= chunk)
            size = half
        counts[row] = low


@kernel
def filter_top_k(ids: Ints, component: Ints, k: int, top_values: Ints, selected: Mask) -> None:
    """Mark the rows that are among their group's `k` lowest so far, ties included.

    `top_values` holds each group's lowest values in order, and is initialised to the int64 maximum.
    """
    for row in range(len(ids)):
        first, value = ids[row] * k, component[row]
        slot = first + k - 1
        selected[row] = value <= top_values[to_index(slot)]
        if selected[row]:
            while slot > first and top_values[to_index(slot - 1)] > value:
                top_values[to_index(slot)] = top_values[to_index(slot - 1)]
                slot -= 1
            top_values[to_index(slot)] = value
