"""Loops over a bitmap of integers, where a number's rank is the count of set bits before its own.

In `table`, each word of bits is followed by the count before it. The last bit is never set.
"""

import numpy as np

from mrql.runtime.kernels.array_types import Ints, Numbers, Words
from mrql.runtime.kernels.jit import kernel
from mrql.runtime.kernels.primitives import count_ones, to_index, to_signed

_ONE, _SIX, _LOW = np.uint64(1), np.uint64(6), np.uint64(63)


@kernel
def add_numbers(table: Words, numbers: Numbers, base: int) -> tuple[int, bool]:
    """Fill an empty `table`. Return the count of distinct numbers, and whether they ascend."""
    is_ascending = True
    for row in range(len(numbers)):
        bit = np.uint64(to_signed(numbers[row])) - np.uint64(base)
        table[to_index(2 * to_signed(bit >> _SIX))] |= _ONE << (bit & _LOW)
        is_ascending &= numbers[row] >= numbers[to_index(max(row - 1, 0))]
    count = 0
    for word in range(0, len(table), 2):
        table[word + 1] = count
        count += count_ones(table[word])
    return count, is_ascending


@kernel
def find_ranks(table: Words, numbers: Numbers, base: int, ranks: Ints) -> None:
    """A number that is not in `table` gets rank -1."""
    last = np.uint64(32 * len(table) - 1)
    for row in range(len(numbers)):
        bit = min(np.uint64(to_signed(numbers[row])) - np.uint64(base), last)
        word = 2 * to_signed(bit >> _SIX)
        shifted = table[to_index(word)] << (~bit & _LOW)  # Shifts `bit` to the sign bit.
        ranks[row] = (
            (to_signed(table[to_index(word + 1)]) + count_ones(shifted))
            & (to_signed(shifted) >> 63)
        ) - 1
