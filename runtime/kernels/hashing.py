"""Kernels that hash keys and assign them dense ids. In every table, a slot holds an id plus one."""

import numpy as np

from mrql.runtime.kernels.array_types import Bytes, Ints, Mask, Numbers, Words
from mrql.runtime.kernels.jit import kernel
from mrql.runtime.kernels.primitives import (
    are_bytes_equal,
    copy_bytes,
    hash_bytes,
    mix_hash,
    prefetch,
    to_index,
    to_signed,
)

_PREFETCH_DISTANCE = 24
_CACHED_TEXTS = 1 << 12
_LOW_HALF = np.uint64(0xFFFFFFFF)


@kernel
def mix_numbers(hashes: Words, component: Numbers) -> None:
    for row in range(len(hashes)):
        hashes[row] = mix_hash(hashes[row], np.int64(component[row]))


@kernel
def hash_texts(offsets: Ints, data: Bytes, hashes: Ints) -> None:
    for row in range(len(hashes)):
        hashes[row] = hash_bytes(data, offsets[row], offsets[row + 1])


@kernel
def scale_hashes(hashes: Words, salt: int, bucket_count: int, buckets: Ints) -> None:
    multiplier = mix_hash(mix_hash(0, salt), 0) | np.uint64(1)
    for row in range(len(hashes)):
        high = (hashes[row] * multiplier) >> np.uint64(32)
        buckets[row] = (high * np.uint64(bucket_count)) >> np.uint64(32)


@kernel
def pack_component(
    words: Words, component: Numbers, base: int, shift: int, limit: np.uint64, is_first: bool
) -> bool:
    """Pack `component - base` into `words` at `shift`. Return False if any exceeds `limit`."""
    combined_bits = np.uint64(0)
    for row in range(len(words)):
        distance = np.uint64(np.int64(component[row])) - np.uint64(base)
        combined_bits |= distance
        field = (distance & limit) << np.uint64(shift)
        words[row] = field if is_first else words[row] | field
    return bool(combined_bits <= limit)


@kernel
def insert_direct(slots: Numbers, words: Words, key_count: int, ids: Ints, new_rows: Ints) -> int:
    """Assign ids to the keys, whose `words` index `slots`. Return the number of new keys."""
    added = 0
    for row in range(len(ids)):
        slot = slots[words[row]]
        if slot == 0:
            new_rows[to_index(added)] = row
            added += 1
            slot = key_count + added
            slots[words[row]] = slot
        ids[row] = slot - 1
    return added


@kernel
def lookup_direct(slots: Numbers, words: Words, ids: Ints) -> None:
    for row in range(len(ids)):
        ids[row] = slots[words[row]] - 1


@kernel
def probe_hashed(
    slots: Words, capacity: int, words: Words, key_count: int, ids: Ints, new_rows: Ints
) -> int:
    """Find the keys by linear probing, and insert missing ones unless `key_count` is negative.

    `words` has a row for each word of the keys; a slot is followed by its key's words.
    """
    width, row_count = words.shape
    stride, size = width + 1, capacity * (width + 1)
    for row in range(row_count):
        state = np.uint64(0)
        for word in range(width):
            state = mix_hash(state, words[word, row])
        ids[row] = np.int64(state & np.uint64(capacity - 1)) * stride
    added = 0
    for row in range(row_count):
        prefetch(slots, ids[to_index(min(row + _PREFETCH_DISTANCE, row_count - 1))])
        index, first = ids[row], words[0, row]
        while slots[to_index(index)] != 0:
            is_match = slots[to_index(index + 1)] == first
            for word in range(1, width):
                is_match &= slots[to_index(index + 1 + word)] == words[word, row]
            if is_match:
                break
            index = index + stride if index + stride < size else 0
        if slots[to_index(index)] == 0 and key_count >= 0:
            new_rows[to_index(added)] = row
            added += 1
            slots[to_index(index)] = key_count + added
            for word in range(width):
                slots[to_index(index + 1 + word)] = words[word, row]
        ids[row] = np.int64(slots[to_index(index)]) - 1
    return added


@kernel
def intern_texts(
    slots: Words,
    known_offsets: Ints,
    known: Bytes,
    known_count: int,
    insert_missing: bool,
    offsets: Ints,
    data: Bytes,
    ids: Ints,
) -> int:
    """Replace the hashes in `ids` with ids, or -1, and return the new `known_count`.

    The high half of a slot is the low half of the hash, which also gives the initial probe index.
    """
    mask, row_count = np.uint64(len(slots) - 1), len(ids)
    for row in range(row_count):
        if row + _PREFETCH_DISTANCE < row_count and known_count > _CACHED_TEXTS:
            # Reaching a text takes three dependent loads, so prefetch each for a different row.
            prefetch(slots, np.int64(np.uint64(ids[to_index(row + _PREFETCH_DISTANCE)]) & mask))
            slot = slots[np.uint64(ids[to_index(row + _PREFETCH_DISTANCE // 2)]) & mask]
            prefetch(known_offsets, np.int64(slot & _LOW_HALF))
            slot = slots[np.uint64(ids[to_index(row + _PREFETCH_DISTANCE // 4)]) & mask]
            prefetch(known, known_offsets[to_index(max(np.int64(slot & _LOW_HALF) - 1, 0))])
        tag = np.uint64(ids[row]) & _LOW_HALF
        start, length = offsets[row], offsets[row + 1] - offsets[row]
        index, text_id = tag & mask, -1
        while slots[index] != 0:
            if slots[index] >> np.uint64(32) == tag:
                candidate_id = to_signed(slots[index] & _LOW_HALF) - 1
                first = known_offsets[to_index(candidate_id)]
                if known_offsets[to_index(candidate_id + 1)] - first == length and are_bytes_equal(
                    known, first, data, start, length
                ):
                    text_id = candidate_id
                    break
            index = (index + np.uint64(1)) & mask
        if text_id < 0 and insert_missing:
            copy_bytes(data, start, known, known_offsets[to_index(known_count)], length)
            known_offsets[to_index(known_count + 1)] = known_offsets[to_index(known_count)] + length
            text_id, known_count = known_count, known_count + 1
            slots[index] = (tag << np.uint64(32)) | np.uint64(known_count)
        ids[row] = text_id
    return known_count


@kernel
def move_text_slots(old_slots: Words, new_slots: Words) -> None:
    mask = np.uint64(len(new_slots) - 1)
    for slot in old_slots:
        if slot != 0:
            index = (slot >> np.uint64(32)) & mask
            while new_slots[index] != 0:
                index = (index + np.uint64(1)) & mask
            new_slots[index] = slot


@kernel
def collect_unseen_codes(codes: Numbers, seen: Mask, unseen: Ints) -> int:
    count = 0
    for code in codes:
        if not seen[to_index(code)]:
            seen[to_index(code)] = True
            unseen[to_index(count)] = code
            count += 1
    return count


@kernel
def set_bits(bits: Words, component: Numbers, base: int, mask: np.uint64) -> None:
    for value in component:
        bit = (np.uint64(np.int64(value)) - np.uint64(base)) & mask
        bits[bit >> np.uint64(6)] |= np.uint64(1) << (bit & np.uint64(63))


@kernel
def select_rows_with_bit(
    bits: Words, component: Numbers, base: int, mask: np.uint64, last: np.uint64, rows: Ints
) -> int:
    """Write the rows whose bit is set. Out-of-range values test bit `last`, which is never set."""
    count = 0
    for row in range(len(component)):
        bit = min((np.uint64(np.int64(component[row])) - np.uint64(base)) & mask, last)
        rows[to_index(count)] = row
        count += to_signed((bits[bit >> np.uint64(6)] >> (bit & np.uint64(63))) & np.uint64(1))
    return count


@kernel
def select_matches(ids: Ints, rows: Ints, matched_ids: Ints) -> int:
    """Write the rows whose id is not -1, and those ids. Return their count."""
    count = 0
    for row in range(len(ids)):
        rows[to_index(count)], matched_ids[to_index(count)] = row, ids[row]
        count += ids[row] >= 0
    return count


@kernel
def pair_rows(
    ids: Ints, offsets: Ints, members: Ints, row: int, emitted: int, left: Ints, right: Ints
) -> tuple[int, int, int]:
    """Pair each row with the members of its group, until `left` is full.

    Resumes at `row`, after its first `emitted` pairs. Returns their new values and the pair count.
    """
    pair_count = 0
    while row < len(ids):
        group = ids[to_index(row)]
        if group >= 0:
            first = offsets[to_index(group)] + emitted
            remaining = offsets[to_index(group + 1)] - first
            take_count = min(remaining, len(left) - pair_count)
            for step in range(take_count):
                left[to_index(pair_count + step)] = row
                right[to_index(pair_count + step)] = members[to_index(first + step)]
            pair_count += take_count
            if take_count < remaining:
                return row, emitted + take_count, pair_count
        row, emitted = row + 1, 0
    return row, 0, pair_count
