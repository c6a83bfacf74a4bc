"""MD5, SHA-1 and SHA-256. Calling hashlib for each short row takes several times as long."""

import math
from typing import Any

import numpy as np

from mrql.runtime.kernels.array_types import Bytes, Ints, Numbers
from mrql.runtime.kernels.jit import inline, kernel
from mrql.runtime.kernels.primitives import load_prefix, swap_bytes, to_index

LANES = 32  # Rows hashed in parallel, so that each step compiles to SIMD instructions.
SCHEDULE_WORDS = 80  # The length of the longest message schedule, SHA-1's.


def _compute_root_fractions(root: Any, count: int) -> Numbers:
    """Return the first 32 fractional bits of `root` of each of the first `count` primes."""
    primes = [n for n in range(2, 312) if all(n % d for d in range(2, math.isqrt(n) + 1))]
    return np.array(root(primes[:count]) % 1 * 2**32, np.uint32)


_MD5_INITIAL_STATE = [0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476]
INITIAL_STATES = {
    "md5": np.array(_MD5_INITIAL_STATE, np.uint32),
    "sha1": np.array([*_MD5_INITIAL_STATE, 0xC3D2E1F0], np.uint32),
    "sha256": _compute_root_fractions(np.sqrt, 8),
}
_STEPS = np.arange(64)
_MD5_CONSTANTS = (np.abs(np.sin(_STEPS + 1)) * 2**32).astype(np.uint32)
_MD5_ROTATIONS = np.array(
    [[7, 12, 17, 22], [5, 9, 14, 20], [4, 11, 16, 23], [6, 10, 15, 21]], np.uint32
)
_MD5_WORD_ORDER = np.choose(_STEPS // 16, [_STEPS, 5 * _STEPS + 1, 3 * _STEPS + 5, 7 * _STEPS]) % 16
_SHA1_CONSTANTS = (np.sqrt([2, 3, 5, 10]) * 2**30).astype(np.uint32)
_SHA256_CONSTANTS = _compute_root_fractions(np.cbrt, 64)


@inline
def _rotate_left(word: Any, rotation: Any) -> Any:
    word = np.uint32(word)
    return np.uint32(word << np.uint32(rotation) | word >> np.uint32(32 - rotation))


@kernel
def _load_block(
    data: Bytes, start: int, size: int, block: int, big_endian: bool, words: Numbers, lane: int
) -> None:
    """Load one block of the padded message: the text, a set bit, zeros, and its length in bits."""
    for pair in range(8):
        remaining = size - 64 * block - 8 * pair
        word = (
            load_prefix(data, start + size - remaining, remaining)
            if remaining > 0
            else np.uint64(0)
        )
        if 0 <= remaining < 8:
            word |= np.uint64(0x80) << np.uint64(8 * remaining)
        word = swap_bytes(word) if big_endian else word
        if pair == 7 and remaining < 0:
            word = np.uint64(8 * size)
        words[to_index(2 * pair + big_endian), to_index(lane)] = word
        words[to_index(2 * pair + 1 - big_endian), to_index(lane)] = word >> np.uint64(32)


@kernel
def _compress_md5(state: Numbers, words: Numbers, lane_count: int) -> None:
    for step in range(64):
        a, b, c, d = -step & 3, 1 - step & 3, 2 - step & 3, 3 - step & 3
        round_index, sine, word = step >> 4, _MD5_CONSTANTS[step], _MD5_WORD_ORDER[step]
        rotation = _MD5_ROTATIONS[round_index, step & 3]
        for lane in range(lane_count):
            x, y, z = state[b, lane], state[c, lane], state[d, lane]
            if round_index < 2:
                mixed = z ^ x & (y ^ z) if round_index == 0 else y ^ z & (x ^ y)
            else:
                mixed = x ^ y ^ z if round_index == 2 else y ^ (x | ~z)
            state[a, lane] = x + _rotate_left(
                state[a, lane] + mixed + sine + words[word, lane], rotation
            )


@kernel
def _compress_sha1(state: Numbers, words: Numbers, lane_count: int) -> None:
    for step in range(16, 80):
        for lane in range(lane_count):
            earlier = words[step - 3, lane] ^ words[step - 8, lane] ^ words[step - 14, lane]
            words[step, lane] = _rotate_left(earlier ^ words[step - 16, lane], 1)
    for step in range(80):
        a, b, c = to_index(-step % 5), to_index((1 - step) % 5), to_index((2 - step) % 5)
        d, e, round_index = to_index((3 - step) % 5), to_index((4 - step) % 5), step // 20
        for lane in range(lane_count):
            x, y, z = state[b, lane], state[c, lane], state[d, lane]
            mixed = (
                x ^ y ^ z
                if round_index & 1
                else x & y | z & (x | y)
                if round_index
                else z ^ x & (y ^ z)
            )
            total = (
                _rotate_left(state[a, lane], 5)
                + mixed
                + _SHA1_CONSTANTS[round_index]
                + words[step, lane]
            )
            state[e, lane] += total
            state[b, lane] = _rotate_left(x, 30)


@kernel
def _compress_sha256(state: Numbers, words: Numbers, lane_count: int) -> None:
    for step in range(16, 64):
        for lane in range(lane_count):
            w15, w2 = words[step - 15, lane], words[step - 2, lane]
            total = words[step - 16, lane] + words[step - 7, lane]
            total += _rotate_left(w15, 25) ^ _rotate_left(w15, 14) ^ np.uint32(w15 >> np.uint32(3))
            total += _rotate_left(w2, 15) ^ _rotate_left(w2, 13) ^ np.uint32(w2 >> np.uint32(10))
            words[step, lane] = total
    for step in range(64):
        a, b, c, d = -step & 7, 1 - step & 7, 2 - step & 7, 3 - step & 7
        e, f, g, h = 4 - step & 7, 5 - step & 7, 6 - step & 7, 7 - step & 7
        constant = _SHA256_CONSTANTS[step]
        for lane in range(lane_count):
            x, y, z = state[e, lane], state[f, lane], state[g, lane]
            total = state[h, lane] + (
                _rotate_left(x, 26) ^ _rotate_left(x, 21) ^ _rotate_left(x, 7)
            )
            state[h, lane] = total + (z ^ x & (y ^ z)) + constant + words[step, lane]
        for lane in range(lane_count):
            state[d, lane] += state[h, lane]
        for lane in range(lane_count):
            x, y, z = state[a, lane], state[b, lane], state[c, lane]
            state[h, lane] += (_rotate_left(x, 30) ^ _rotate_left(x, 19) ^ _rotate_left(x, 10)) + (
                x & y | z & (x | y)
            )


@kernel
def compute_digests(
    offsets: Ints, data: Bytes, state: Numbers, words: Numbers, digests: Numbers
) -> None:
    """`digests` has a row for each text, initialised from `INITIAL_STATES`.

    The state's size selects the algorithm. `state` and `words` are scratch arrays of LANES columns,
    with a row for each state word and SCHEDULE_WORDS rows respectively.
    """
    state_size = len(state)
    for first in range(0, len(digests), LANES):
        lane_count, block = min(LANES, len(digests) - first), 0
        while lane_count:
            for lane in range(lane_count):
                row = first + lane
                size = offsets[row + 1] - offsets[row]
                _load_block(data, offsets[row], size, block, state_size > 4, words, lane)
                for i in range(state_size):
                    state[i, lane] = digests[to_index(row), i]
            if state_size == 4:
                _compress_md5(state, words, lane_count)
            elif state_size == 5:
                _compress_sha1(state, words, lane_count)
            else:
                _compress_sha256(state, words, lane_count)
            active_lanes = 0
            for lane in range(lane_count):
                row = first + lane
                last_block = offsets[row + 1] - offsets[row] + 8 >> 6
                for i in range(state_size if block <= last_block else 0):
                    digests[to_index(row), i] += state[i, lane]
                if block < last_block:
                    active_lanes = lane + 1
            lane_count, block = active_lanes, block + 1
