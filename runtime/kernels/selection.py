"""Kernels that select among the rows of each group, without fully sorting them.

A row's key is `words[row]` or, when `words` is empty, its bytes in `offsets` and `data`.
"""

from typing import Any

import numpy as np

from mrql.runtime.kernels.array_types import Bytes, Floats, Ints, Numbers, Words
from mrql.runtime.kernels.jit import inline, kernel
from mrql.runtime.kernels.primitives import (
    count_trailing_zeros,
    load_prefix,
    mix_hash,
    swap_bytes,
    to_index,
)

_INT64_MAX = 0x7FFFFFFFFFFFFFFF
_MAX_RANK_BIT = np.uint64(1 << 48)


@kernel
def encode_sortable_floats(values: Floats, bits: Ints, out: Ints) -> None:
    """Encode floats as order-preserving integers, NaN as the maximum. `bits` views `values`."""
    for row in range(len(values)):
        word = bits[row] ^ ((bits[row] >> 63) & _INT64_MAX)
        out[row] = word if values[row] == values[row] else _INT64_MAX


@inline
def _is_key_less(words: Ints, offsets: Ints, data: Bytes, row: int, other: int) -> Any:
    if len(words):
        return words[to_index(row)] < words[to_index(other)]
    start, other_start = offsets[to_index(row)], offsets[to_index(other)]
    size, other_size = (
        offsets[to_index(row + 1)] - start,
        offsets[to_index(other + 1)] - other_start,
    )
    common_size = min(size, other_size)
    for offset in range(0, common_size, 8):
        word = load_prefix(data, start + offset, common_size - offset)
        other_word = load_prefix(data, other_start + offset, common_size - offset)
        if word != other_word:
            return swap_bytes(word) < swap_bytes(other_word)
    return size < other_size


@kernel
def select_first_rows(
    words: Ints, offsets: Ints, data: Bytes, ids: Ints, last: bool, out: Ints
) -> None:
    """The row that a stable sort would put first, or last, in each group. `out` starts at -1."""
    for row in range(len(ids)):
        best = out[to_index(ids[row])]
        if best < 0 or _is_key_less(words, offsets, data, row, best) != last:
            out[to_index(ids[row])] = row


@kernel
def partial_sort_groups(
    words: Ints, offsets: Ints, data: Bytes, bounds: Ints, rows: Ints, count: int, move_budget: int
) -> bool:
    """Insertion-sort the lowest `count` of each group's `rows` to its front.

    This is fast for few or nearly sorted rows. Returns False after `move_budget` moves.
    """
    for group in range(len(bounds) - 1):
        start, stop = bounds[group], bounds[group + 1]
        for position in range(start + 1, stop):
            row, slot = rows[to_index(position)], min(position, start + count)
            displaced = rows[to_index(slot - 1)]
            if not _is_key_less(words, offsets, data, row, displaced):
                continue
            rows[to_index(position)] = displaced
            slot -= 1
            while slot > start and _is_key_less(
                words, offsets, data, row, rows[to_index(slot - 1)]
            ):
                rows[to_index(slot)] = rows[to_index(slot - 1)]
                slot -= 1
                move_budget -= 1
            rows[to_index(slot)] = row
            if move_budget < 0:
                return False
    return True


@kernel
def search_sorted(
    words: Ints, offsets: Ints, data: Bytes, lows: Ints, highs: Ints, after: bool, out: Ints
) -> None:
    """Find each of the last len(out) keys' insertion point in the sorted rows `lows` to `highs`.

    It is before equal keys, or `after` them. The first probes are near the previous result.
    """
    first_target = (len(words) or len(offsets) - 1) - len(out)
    previous_result = 0
    for query in range(len(out)):
        low, high, target = lows[query], highs[query], first_target + query
        probe_count = 0
        while low < high:
            middle = previous_result - 1 + probe_count if probe_count < 4 else (low + high) >> 1
            middle = min(max(middle, low), high - 1)
            probe_count += 1
            left, right = (target, middle) if after else (middle, target)
            if _is_key_less(words, offsets, data, left, right) != after:
                low = middle + 1
            else:
                high = middle
        out[query] = previous_result = low


@inline
def _partition_words(words: Ints, start: int, stop: int, pivot: int) -> Any:
    """Move the words below `pivot` to the front, without branching, and return their end."""
    for position in range(start, stop):
        word = words[to_index(position)]
        words[to_index(position)] = words[to_index(start)]
        words[to_index(start)] = word
        start += word < pivot
    return start


@kernel
def select_ranks(words: Ints, bounds: Ints, ranks: Ints, out: Ints) -> None:
    """out[g, j] is the word of group g that has rank ranks[g, j]. Reorders `words`."""
    rng_state = np.uint64(1)
    for group in range(len(bounds) - 1):
        partitioned_end = bounds[group]  # No word before it is larger than any from it on.
        for column in range(ranks.shape[1] if bounds[group + 1] > partitioned_end else 0):
            target = bounds[group] + ranks[group, column]
            start, stop = (
                partitioned_end if partitioned_end <= target else bounds[group],
                bounds[group + 1],
            )
            while stop - start > 1:
                rng_state = rng_state * np.uint64(6364136223846793005) + np.uint64(1)
                pivot = words[
                    to_index(start + np.int64(rng_state >> np.uint64(32)) % (stop - start))
                ]
                middle = _partition_words(words, start, stop, pivot)
                if middle == start:
                    middle = (
                        stop
                        if pivot == _INT64_MAX
                        else _partition_words(words, start, stop, pivot + 1)
                    )
                    if target < middle:
                        break
                start, stop = (start, middle) if target < middle else (middle, stop)
            out[group, column] = words[to_index(target)]
            partitioned_end = target


@kernel
def scatter_by_group(values: Numbers, ids: Ints, cursors: Ints, out: Numbers) -> None:
    """Write each value at its group's cursor, and advance it."""
    for row in range(len(ids)):
        group = to_index(ids[row])
        out[to_index(cursors[group])] = values[row]
        cursors[group] += 1


@kernel
def compute_register_codes(hashes: Words, register_bits: int, out: Ints) -> None:
    """Encode each hash's HyperLogLog register index and, in the low six bits, its rank."""
    for row in range(len(hashes)):
        word = mix_hash(0, mix_hash(0, hashes[row]))  # Consecutive keys hash too evenly otherwise.
        register = word >> np.uint64(64 - register_bits)
        out[row] = (np.int64(register) << 6) | (count_trailing_zeros(word | _MAX_RANK_BIT) + 1)


@kernel
def update_registers(codes: Ints, ids: Ints, register_bits: int, registers: Bytes) -> None:
    for row in range(len(codes)):
        register = to_index((ids[row] << register_bits) | (codes[row] >> 6))
        registers[register] = max(registers[register], codes[row] & 63)
