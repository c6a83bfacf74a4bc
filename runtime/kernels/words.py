"""Assign codes to the words that `simd_search.mark_words` found, and pair neighbouring words.

A table slot is two uint64: twelve bytes of key, then the code plus one. A word of up to twelve
bytes is its own key, in lower case; a longer one is keyed by its hash and compared with the text.
"""

from typing import Any

import numpy as np

from mrql.runtime.kernels.array_types import Bytes, Ints, Numbers, Words
from mrql.runtime.kernels.jit import inline, kernel
from mrql.runtime.kernels.primitives import (
    are_bytes_equal,
    count_trailing_zeros,
    hash_bytes,
    load_prefix,
    load_word,
    mix_hash,
    prefetch,
    to_index,
)

# Keys are computed for a group of words before any lookup, so that cache misses overlap.
GROUP_SIZE = 256
MAX_GROUP_SIZE = GROUP_SIZE + 64

_INLINE_BYTES = 12
_ONE, _HALF = np.uint64(1), np.uint64(32)
_KEY_BITS = np.uint64(0xFFFFFFFF)  # All set, which is invalid UTF-8, in a hashed key.
_HIGH_BITS = np.uint64(0x8080808080808080)
_LOW_MASKS = np.array([(1 << 8 * min(size, 8)) - 1 for size in range(13)], np.uint64)
_HIGH_MASKS = np.array([(1 << 8 * max(size - 8, 0)) - 1 for size in range(13)], np.uint64)


@inline
def _lower_ascii(word: Any) -> Any:
    """Set the lower-case bit of each ASCII byte. Digits already have it."""
    return word | (~word & _HIGH_BITS) >> np.uint64(2)


@inline
def _get_initial_slot(table: Words, low: Any, high: Any) -> Any:
    return np.int64(mix_hash(low, high << np.uint64(29)) & np.uint64(len(table) - 2))


@inline
def _measure_word(ends: Bytes, start: int) -> Any:
    position = start + 1
    while True:
        bits = load_word(ends, position >> 3) >> np.uint64(position & 7)
        if bits:
            return position + count_trailing_zeros(bits) - start
        position += 56


@kernel
def intern_words(
    data: Bytes,
    begins: Words,
    ends: Bytes,
    block: int,
    distinct_count: int,
    table: Words,
    starts: Ints,
    stops: Ints,
    codes: Numbers,
    scratch: Ints,
) -> tuple[int, int, int]:
    """Encode the words from `block` on, and stop early if `starts` may overflow.

    `begins` has a bit for each word's first byte, and `ends` for the byte after each word. Returns
    the next block, the new `distinct_count`, and the number of codes written.
    """
    written = 0
    while block < len(begins) and distinct_count + MAX_GROUP_SIZE <= len(starts):
        group_size = 0
        while block < len(begins) and group_size < GROUP_SIZE:
            bits = begins[to_index(block)]
            while bits:
                scratch[to_index(4 * group_size)] = 64 * block + count_trailing_zeros(bits)
                bits &= bits - _ONE
                group_size += 1
            block += 1
        for entry in range(0, 4 * group_size, 4):
            start = scratch[to_index(entry)]
            size = _measure_word(ends, start)
            if size <= _INLINE_BYTES:
                low = _lower_ascii(load_prefix(data, start, 8 if start + 8 <= len(data) else size))
                high = _lower_ascii(
                    load_prefix(data, start + 8, 8 if start + 16 <= len(data) else size - 8)
                )
                low, high = low & _LOW_MASKS[to_index(size)], high & _HIGH_MASKS[to_index(size)]
            else:
                low, high = hash_bytes(data, start, start + size), _KEY_BITS
            initial_slot = _get_initial_slot(table, low, high)
            prefetch(table, initial_slot)
            scratch[to_index(entry + 1)], scratch[to_index(entry + 2)] = low, high
            scratch[to_index(entry + 3)] = initial_slot
        for entry in range(0, 4 * group_size, 4):
            low, high = (
                np.uint64(scratch[to_index(entry + 1)]),
                np.uint64(scratch[to_index(entry + 2)]),
            )
            slot = scratch[to_index(entry + 3)]
            while True:
                occupant = table[to_index(slot + 1)]
                code: Any = np.int64(occupant >> _HALF) - 1
                if table[to_index(slot)] == low and occupant & _KEY_BITS == high:
                    if high != _KEY_BITS:
                        break
                    start, known_start = scratch[to_index(entry)], starts[to_index(code)]
                    size = _measure_word(ends, start)
                    if size == stops[to_index(code)] - known_start and are_bytes_equal(
                        data, start, data, known_start, size
                    ):
                        break
                if not occupant:
                    code, start = distinct_count, scratch[to_index(entry)]
                    starts[to_index(code)], stops[to_index(code)] = (
                        start,
                        start + _measure_word(ends, start),
                    )
                    distinct_count += 1
                    table[to_index(slot)], table[to_index(slot + 1)] = (
                        low,
                        np.uint64(distinct_count) << _HALF | high,
                    )
                    break
                slot = (slot + 2) & (len(table) - 1)
            codes[to_index(written)] = code
            written += 1
    return block, distinct_count, written


@kernel
def rehash_table(old_table: Words, table: Words) -> None:
    for entry in range(0, len(old_table), 2):
        if old_table[entry + 1]:
            slot = _get_initial_slot(table, old_table[entry], old_table[entry + 1] & _KEY_BITS)
            while table[to_index(slot + 1)]:
                slot = (slot + 2) & (len(table) - 1)
            table[to_index(slot)], table[to_index(slot + 1)] = (
                old_table[entry],
                old_table[entry + 1],
            )


@kernel
def pair_neighbors(
    offsets: Ints, codes: Numbers, window_sizes: Ints, words: Numbers, neighbors: Numbers
) -> None:
    """Write every ordered pair of a list's codes that are at most `window_sizes[row]` apart."""
    pair_count = 0
    for row in range(len(window_sizes)):
        start, stop, width = offsets[row], offsets[row + 1], window_sizes[row]
        for centre in range(start, stop):
            word = codes[to_index(centre)]
            first, last = max(centre - width, start), min(centre + width, stop - 1)
            # A while loop, since vectorising so short a run costs more than it saves.
            while first < last:
                words[to_index(pair_count)], neighbors[to_index(pair_count)] = (
                    word,
                    codes[to_index(first + (first >= centre))],
                )
                first += 1
                pair_count += 1
